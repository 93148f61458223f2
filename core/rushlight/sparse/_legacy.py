"""The old constructors, such as ``sparse.FloatTensor(indices, values, size)``."""

from __future__ import annotations

from typing import Any

from rushlight.ops.legacy import _TYPES, _TensorType
from rushlight.sparse._creation import sparse_coo_tensor
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Size
from rushlight.tensors.tensor import Tensor


def construct(args: tuple[Any, ...], dtype: dtypes.dtype, device: Any) -> Tensor:
    """A COO tensor from sizes, or from indices, values and perhaps a size."""
    if len(args) in (2, 3) and isinstance(args[0], Tensor) and isinstance(args[1], Tensor):
        if args[1].dtype is not dtype:
            raise TypeError(f"expected values of {dtype}, got {args[1].dtype}; convert them")
        return sparse_coo_tensor(*args, device=device)
    size = args[0] if len(args) == 1 and isinstance(args[0], Size) else args or (0,)
    return sparse_coo_tensor(size=size, dtype=dtype, device=device)


class _SparseType(_TensorType):
    _is_sparse = True

    def __call__(cls, *args: Any) -> Tensor:
        return construct(args, cls.dtype, cls._place)


def _sparse_type(dtype: dtypes.dtype) -> _SparseType:
    members = {"dtype": dtype, "__module__": "rushlight.sparse"}
    return _SparseType(_TYPES[dtype].__name__, (), members)


ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = map(
    _sparse_type, (dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
)
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = map(
    _sparse_type, (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)
)
