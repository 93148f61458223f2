"""Between tensors, on any device and with any strides, and the flat host arrays that MPI takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.dispatch import deferral, state
from rushlight.tensors import host
from rushlight.tensors.devices import CPU
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor, assemble

Array = NDArray[Any]


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Operators run at once, outside autograd, autocast and any compiled function."""
    deferral.flush()
    with state.using(state.DEFAULT.with_grad[False]):
        yield


def alias(tensor: Tensor) -> Tensor:
    """The same memory. As in PyTorch, autograd does not learn of what a collective writes."""
    storage, impl = tensor.untyped_storage(), tensor._impl
    return assemble(impl.with_keys(device_types[impl.device._type].keys), storage, tensor._offset)


def operands(name: str, tensors: Any, count: int, written: bool = False) -> list[Tensor]:
    """Aliases of a list of so many tensors of one dtype, once they are fit to be used."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}: expected a list of tensors, got {type(tensors).__name__}")
    if len(tensors) != count:
        raise ValueError(f"{name}: expected a tensor for each of {count} ranks, got {len(tensors)}")
    found = [operand(name, tensor, written) for tensor in tensors]
    check_dtypes(name, *found)
    return found


def operand(name: str, tensor: Any, written: bool = False) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(tensor).__name__}")
    deferral.flush()
    if tensor.is_meta:
        raise ValueError(f"{name}: a tensor on {tensor.device} holds no data")
    if written and tensor._impl.is_expanded and tensor.numel():
        raise ValueError(f"{name}: cannot write to a tensor whose elements share memory; clone it")
    found = alias(tensor)
    if written and found.device is CPU and not host.to_array(found).flags.writeable:
        raise ValueError(f"{name}: cannot write to a tensor over read-only memory; clone it")
    return found


def check_dtypes(name: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.dtype is not first.dtype:
            raise ValueError(f"{name}: the dtypes {first.dtype} and {other.dtype} must be equal")


def _is_direct(tensors: Sequence[Tensor]) -> bool:
    return len(tensors) == 1 and tensors[0].device is CPU and tensors[0]._impl.is_contiguous


def read(*tensors: Tensor) -> Array:
    """The elements, one tensor's after another's: the very memory, if that is possible."""
    flat = [np.ascontiguousarray(host.to_array(tensor)).reshape(-1) for tensor in tensors]
    return np.concatenate(flat) if flat[1:] else flat[0]


def room(*tensors: Tensor) -> Array:
    """As ``read``, for elements that are about to be overwritten."""
    if _is_direct(tensors):
        return read(*tensors)
    return np.empty(sum(tensor.numel() for tensor in tensors), tensors[0].dtype._numpy)


def write(array: Array, *tensors: Tensor) -> None:
    """The reverse of ``read``. It casts, and does nothing if the array is the tensor's memory."""
    start = 0
    for tensor in tensors:
        part = array[start : start + tensor.numel()].reshape(tensor.shape)
        start += part.size
        with np.errstate(all="ignore"):
            part = part.astype(tensor.dtype._numpy, copy=False)
        if tensor.device is CPU:
            host.to_array(tensor)[...] = part  # NumPy skips a copy onto itself
        elif tensor._impl.is_contiguous and part.size:
            storage, data = tensor.untyped_storage(), as_bytes(part.reshape(-1))
            storage._write(tensor._offset * tensor.itemsize, data)
        else:
            with plainly():
                tensor.copy_(host.from_array(part, tensor.device))


def as_bytes(array: Array) -> Array:
    return array.view(np.uint8)


def apart(source: Array, target: Array) -> Array:
    """The source, copied if it overlaps the target, which MPI forbids."""
    return source.copy() if np.may_share_memory(source, target) else source
