"""Between tensors and NumPy arrays: shared memory on the CPU, and copies for other devices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.tensors import dtypes, strides
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import borrow
from rushlight.tensors.tensor import Tensor, allocator, assemble
from rushlight.tensors.wrappers import innermost, is_batched


def dtype_of(array: NDArray[Any]) -> dtypes.dtype:
    if not array.dtype.isnative:
        raise ValueError(
            f"cannot convert an array of foreign byte order ({array.dtype}): "
            "use array.astype(array.dtype.newbyteorder('='))"
        )
    return _dtype_like(array.dtype)


@functools.lru_cache(maxsize=64)
def _dtype_like(theirs: np.dtype[Any]) -> dtypes.dtype:
    if theirs.name not in dtypes.BY_NAME:
        known = ", ".join([each._name for each in (*dtypes.REAL, *dtypes.COMPLEX)])
        raise TypeError(f"cannot convert an array of {theirs}; the dtypes are {known}")
    return dtypes.BY_NAME[theirs.name]


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A CPU tensor that shares the array's memory. A read-only array cannot be written through."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(array).__name__}")
    dtype, shape = dtype_of(array), array.shape
    if dtype not in device_types["cpu"].dtypes:
        raise TypeError(f"from_numpy: the cpu device does not support {dtype}")
    if array.flags.c_contiguous:
        steps, flat = strides.dense_strides(shape), np.asarray(array).reshape(-1)
    elif any(step < 0 or step % dtype.itemsize for step in array.strides):
        raise ValueError(
            f"from_numpy: strides must be non-negative multiples of the item size, "
            f"got {array.strides}; pass array.copy()"
        )
    else:
        steps = tuple([step // dtype.itemsize for step in array.strides])
        length = strides.span(shape, steps)
        flat = np.lib.stride_tricks.as_strided(array, (length,), (dtype.itemsize,))
    storage = borrow(flat.view(np.uint8).data)
    return assemble(TensorImpl.of(shape, steps, dtype, CPU, device_types["cpu"].keys), storage)


def _array_over(buffer: Any, offset: int, impl: TensorImpl) -> NDArray[Any]:
    size = impl.dtype.itemsize
    if not impl.numel:
        return np.empty(impl.shape, impl.dtype._numpy)
    steps = [stride * size for stride in impl.strides]
    return np.ndarray(impl.shape, impl.dtype._numpy, buffer, offset * size, steps)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """The tensor's elements on the host: its very memory if it is on the CPU, else a copy."""
    if tensor._impl.level:
        if is_batched(tensor):
            raise RuntimeError(
                "vmap: the elements of one sample cannot be read, as tolist() and numpy() would; "
                "return the tensor, or use stack() to join tensors"
            )
        tensor = innermost(tensor)
    impl, storage = tensor._impl, tensor.untyped_storage()
    if impl.device is CPU:
        return _array_over(storage.buffer, tensor._offset, impl)
    runtime, size = device_types[impl.device._type].runtime, impl.dtype.itemsize
    if not runtime.holds_data:
        raise NotImplementedError(f"cannot read a tensor on {impl.device}, which holds no data")
    data = np.empty(impl.span * size, np.uint8)
    if data.size:
        runtime.download(storage.buffer, tensor._offset * size, data)
    return _array_over(data, 0, impl)


def from_array(array: NDArray[Any], target: device) -> Tensor:
    """A new contiguous tensor on the device, holding a copy of the array."""
    tensor = allocator(TensorImpl.dense(array.shape, dtype_of(array), target))()
    if array.size:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        device_types[target._type].runtime.upload(tensor._storage.buffer, 0, data)
    return tensor
