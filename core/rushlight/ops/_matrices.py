"""What the factorizations share: checks of operands and of outcomes, layouts and diagonals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import CONSTANT, Wirtinger
from rushlight.dispatch.operator import operators
from rushlight.ops._declare import composite
from rushlight.ops.creation import eye
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_FACTORED = (dtypes.float32, dtypes.float64, *dtypes.COMPLEX)


class LinAlgError(RuntimeError):
    """A matrix lacks what a factorization needs: it is singular, say, or not finite."""

    __module__ = "rushlight.linalg"


def check_shape(name: str, A: Tensor, square: bool = False) -> None:
    shape = A._impl.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {shape}")
    if square and shape[-2] != shape[-1]:
        raise RuntimeError(f"{name}: expected square matrices, got shape {shape}")


def check_matrices(name: str, A: Tensor, *others: Tensor, square: bool = False) -> None:
    """``A`` must hold matrices of a dtype that LAPACK has, and the others must share that dtype."""
    check_shape(name, A, square)
    if A.dtype not in _FACTORED:
        raise NotImplementedError(
            f"{name}: expected float32, float64, complex64 or complex128, got {A.dtype}"
        )
    for other in others:
        if other.dtype is not A.dtype:
            raise RuntimeError(f"{name}: expected one dtype, got {A.dtype} and {other.dtype}")


def matrices(like: Tensor, rows: int, columns: int, dtype: Any = None) -> TensorImpl:
    """A result for each matrix of ``like``, stored by columns, as LAPACK writes it."""
    batch = like._impl.shape[:-2]
    order = (*range(len(batch)), len(batch) + 1, len(batch))
    return TensorImpl.dense((*batch, rows, columns), dtype or like.dtype, like.device, order)


def vectors(like: Tensor, shape: Shape, dtype: dtypes.dtype) -> TensorImpl:
    """A vector, or a single number, for each matrix of ``like``."""
    return TensorImpl.dense(like._impl.shape[:-2] + shape, dtype, like.device)


def by_columns(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def with_diagonal(x: Tensor, values: Tensor | float) -> Tensor:
    """``x`` with another diagonal."""
    is_on = eye(*x.shape[-2:], dtype=dtypes.bool_, device=x.device)
    return x.where(~is_on, values.unsqueeze(-2) if isinstance(values, Tensor) else values)


def holds_data(x: Tensor) -> bool:
    return device_types[x.device.type].runtime.holds_data


def without_gradient(name: str, **others: Callable[..., Tensor]) -> Wirtinger:
    """A derivative that can be recorded, and fails only if the gradient for ``self`` is wanted."""

    def refuse(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"{name}: the derivative is not implemented")

    return Wirtinger(None, None, self=refuse, **others)


def _check_whole_batch(args: list[Any], batched: list[bool]) -> None:
    operators["aten._linalg_check"].apply(args)


@composite(
    "_linalg_check(Tensor info, str name, str problem) -> ()",
    derivative=CONSTANT,
    batching=_check_whole_batch,
)
def check_info(info: Tensor, name: str, problem: str) -> None:
    """Raise ``LinAlgError`` unless all of ``info`` is zero. ``problem`` is formatted with it."""
    if holds_data(info) and (info.any() if info._impl.shape else info).item():
        flat = info.flatten().tolist()
        first = next(at for at, code in enumerate(flat) if code)
        which = f"(Batch element {first}): " if info._impl.shape else ""
        raise LinAlgError(f"{name}: {which}{problem.format(flat[first])}")


check_info.raises = True
