"""Memory that an accelerator works on while the program goes on: pinned, or on other streams."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight.tensors.devices import CPU
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import BorrowedStorage, borrow
from rushlight.tensors.tensor import Tensor, assemble, method, settle


class _PinnedStorage(BorrowedStorage):
    __slots__ = ()


def pinned_like(like: Tensor, device_type: str) -> Tensor:
    """An uninitialised CPU tensor, in memory that a device type has pinned."""
    storage = borrow(device_types[device_type].runtime.allocate_pinned(like.nbytes))
    storage.__class__ = _PinnedStorage
    return assemble(TensorImpl.dense(like._impl.shape, like.dtype, CPU, like._impl.order), storage)


@method
def is_pinned(self: Tensor) -> bool:
    """Whether the memory came from ``pin_memory``."""
    settle(self)  # meanwhile the storage is of another class
    return isinstance(self._storage, _PinnedStorage)


@method
def pin_memory(self: Tensor) -> Tensor:
    """This CPU tensor if it is pinned, and else a copy that is."""
    if not self.is_cpu:
        raise RuntimeError(f"pin_memory: only CPU tensors can be pinned, not one on {self.device}")
    if self.is_pinned():
        return self
    choice: Any = importlib.import_module("rushlight.accelerator._choice")
    return pinned_like(self, choice.required()).copy_(self)


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """Say that another stream uses this memory, so that it is not reused too soon once freed."""
    if stream.device is not self.device:
        raise ValueError(f"record_stream: the stream is on {stream.device}, not on {self.device}")
    stream._queue.hold(self.untyped_storage().buffer)
