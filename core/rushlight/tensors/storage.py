"""Untyped bytes on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors.devices import device
from rushlight.tensors.runtime import device_types, resolve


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

    def __reduce__(self) -> tuple[Any, ...]:
        runtime, data = device_types[self.device._type].runtime, None
        if runtime.holds_data:
            data = bytearray(self._nbytes)
            if data:
                runtime.download(self.buffer, 0, np.frombuffer(data, np.uint8))
        return _rebuild_v1, (data, self._nbytes, self.device)

    def __repr__(self) -> str:
        return f"<Storage of {self._nbytes} bytes on {self.device}>"


class BorrowedStorage(Storage):
    """Memory that something else owns, such as a NumPy array. It cannot grow."""

    __slots__ = ()


def _rebuild_v1(data: bytearray | None, nbytes: int, where: device) -> Storage:
    """Pickles name this function, so it must stay here, and keep reading what they hold."""
    where = resolve(where)
    runtime = device_types[where._type].runtime
    if runtime.holds_data and (data is None or len(data) != nbytes):
        raise RuntimeError(f"a pickled storage of {nbytes} bytes has {len(data or b'')}")
    storage = Storage(runtime.allocate(nbytes, where.index or 0), nbytes, where)
    if data:
        runtime.upload(storage.buffer, 0, np.frombuffer(data, np.uint8))
    return storage
