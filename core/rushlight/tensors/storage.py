"""Untyped bytes on a device."""

from __future__ import annotations

from typing import Any

from rushlight.tensors.devices import device
from rushlight.tensors.runtime import device_types


class Storage:
    """The memory that a tensor and its views share. ``buffer`` is the device's own object."""

    __slots__ = ("__weakref__", "_nbytes", "buffer", "device")

    def __init__(self, buffer: Any, nbytes: int, device: device) -> None:
        self.buffer, self._nbytes, self.device = buffer, nbytes, device

    def nbytes(self) -> int:
        return self._nbytes

    size = __len__ = nbytes

    def data_ptr(self) -> int:
        return device_types[self.device._type].runtime.address(self.buffer)

    def __repr__(self) -> str:
        return f"<Storage of {self._nbytes} bytes on {self.device}>"


class BorrowedStorage(Storage):
    """Memory that something else owns, such as a NumPy array. It cannot grow."""

    __slots__ = ()
