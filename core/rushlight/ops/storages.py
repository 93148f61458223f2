"""A tensor's dealings with its storage: taking another, and sharing it between processes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from rushlight.dispatch.state import local
from rushlight.ops.views import _check_bounds
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import Storage
from rushlight.tensors.tensor import Tensor, assemble, method


def over(
    storage: Storage,
    dtype: dtypes.dtype,
    offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """A tensor over a storage: by default a vector of all of it. Nothing given here is trusted."""
    device, available = storage.device, storage.nbytes() // dtype.itemsize
    owner = device_types[device.type]
    owner.require(dtype)
    offset = operator.index(offset)
    shape = (available - offset,) if size is None else tuple(map(operator.index, size))
    steps = strides.dense_strides(shape) if stride is None else tuple(map(operator.index, stride))
    _check_bounds(assemble(TensorImpl.dense((0,), dtype, device), storage), shape, steps, offset)
    return assemble(TensorImpl.of(shape, steps, dtype, device, owner.keys), storage, offset)


@method
def set_(
    self: Tensor,
    source: Any = None,
    storage_offset: int | None = None,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Become a view of a storage, or of a tensor's; or empty. A storage grows to fit if it can."""
    if self.requires_grad and (local.state.grad_enabled or not self.is_leaf):
        raise RuntimeError("set_: a tensor that requires grad must be a leaf, and under no_grad")
    source = Storage(device=self.device) if source is None else source
    if not isinstance(source, Tensor) and not hasattr(source, "untyped"):
        raise TypeError(f"set_: expected a tensor or a storage, got {type(source).__name__}")
    dtype, offset = getattr(source, "dtype", self.dtype), storage_offset or 0
    if (dtype, source.device) != (self.dtype, self.device):
        raise RuntimeError(
            f"set_: a tensor of {self.dtype} on {self.device} cannot take memory "
            f"of {dtype} on {source.device}"
        )
    if isinstance(source, Tensor):
        if source.requires_grad and local.state.grad_enabled:
            raise RuntimeError("set_: has no derivative; detach() the source, or use no_grad")
        memory, offset = source.untyped_storage(), offset + source._offset
        if size is None:
            size, stride = source.shape, source.stride()
    else:
        memory = source.untyped()
    if size is not None:
        stride = stride or strides.dense_strides(tuple(size))
        if len(size) == len(stride) and (span := strides.span(tuple(size), tuple(stride))):
            memory.resize_(max(memory.nbytes(), (offset + span) * dtype.itemsize))
    self.data = over(memory, dtype, offset, size, stride)
    self._counter[0] += 1
    return self


@method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both have the same storage, offset, shape and strides."""
    ours, theirs = ((x.untyped_storage(), x._offset, x.shape, x.stride()) for x in (self, tensor))
    return ours == theirs


@method
def storage(self: Tensor) -> Any:
    """The storage, as a ``TypedStorage`` of this tensor's dtype."""
    from rushlight.storage import TypedStorage

    return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Move this CPU tensor's storage to memory that other processes can share."""
    self.untyped_storage().share_memory_()
    return self


@method
def is_shared(self: Tensor) -> bool:
    """Whether the storage is memory that other processes can share."""
    return self.untyped_storage().is_shared()
