"""Untyped bytes on a device."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rushlight.tensors import devices, dtypes, mapping
from rushlight.tensors.devices import CPU
from rushlight.tensors.runtime import OutOfMemoryError, Runtime, device_types, resolve

PIECE_BYTES = 1 << 24  # the most that is held on the host on the way to or from a device


class UntypedStorage:
    """The memory that a tensor and its views share: so many unset bytes, or a sequence of them."""

    __slots__ = ("__weakref__", "_nbytes", "buffer", "device")
    __module__ = "rushlight.storage"

    buffer: Any  # the device's own object
    device: devices.device
    is_sparse = False

    def __init__(self, size: Any = 0, /, *, device: Any = None) -> None:
        if hasattr(self, "buffer"):  # tensors trust it not to shrink
            raise RuntimeError("a storage cannot be initialised twice")
        data = None if isinstance(size, (int, np.integer)) else bytes(list(size))
        nbytes = int(size) if data is None else len(data)
        if not 0 <= nbytes < 1 << 63:
            raise RuntimeError(f"a storage cannot have {nbytes} bytes")
        self.device, self._nbytes = resolve(devices.device(device or CPU)), nbytes
        try:
            self.buffer = self._runtime.allocate(nbytes, self.device._index or 0)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"out of memory: {self.device} cannot allocate a storage of {nbytes:,} bytes"
            ) from error
        if data:
            self._write(0, data)

    @staticmethod
    def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first ``nbytes`` of a file, mapped. Writes reach the file only if it is shared."""
        if operator.index(nbytes) < 0:
            raise RuntimeError(f"from_file: nbytes must not be negative, got {nbytes}")
        try:
            buffer = mapping.of_path(os.fsdecode(filename), nbytes, shared)
        except OSError as error:
            raise RuntimeError(f"from_file: cannot map {filename}: {error.strerror}") from error
        return _borrow_shared(buffer) if shared else borrow(buffer)

    @property
    def _runtime(self) -> Runtime:
        return device_types[self.device._type].runtime

    def _settle(self) -> None:
        """Let a compiled function that has deferred work on this memory do it first."""

    def _pieces(self) -> Iterator[NDArray[np.uint8]]:
        """The bytes in order, on the host: the memory itself on the CPU, and else copies."""
        for start in range(0, self._nbytes, PIECE_BYTES):
            yield self._read(start, min(PIECE_BYTES, self._nbytes - start))

    def _read(self, start: int, count: int) -> NDArray[np.uint8]:
        if self.device is CPU:
            return np.frombuffer(self.buffer, np.uint8, count, start)
        data = np.empty(count, np.uint8)
        self._runtime.download(self.buffer, start, data)
        return data

    def _write(self, start: int, data: Any) -> None:
        if len(data):
            self._runtime.upload(self.buffer, start, np.frombuffer(data, np.uint8))

    def nbytes(self) -> int:
        return self._nbytes

    size = __len__ = nbytes

    def element_size(self) -> int:
        return 1

    def data_ptr(self) -> int:
        return device_types[self.device._type].runtime.address(self.buffer)

    def untyped(self) -> Self:
        return self

    def _range(self, index: Any) -> range:
        """The bytes that an integer or a slice picks."""
        if not isinstance(index, slice):
            if not -self._nbytes <= operator.index(index) < self._nbytes:
                raise IndexError(f"index {index} is out of range for {self._nbytes} bytes")
            index = slice(index, index + 1 or None)
        if index.step not in (None, 1):
            raise RuntimeError(f"the step of a storage's slice must be 1, got {index.step}")
        return range(*index.indices(self._nbytes))

    def __getitem__(self, index: int | slice) -> Any:
        """A byte; or a storage over some of the same memory, which only the CPU can give."""
        part = self._range(index)
        if not isinstance(index, slice):
            return int(self._read(part.start, 1)[0])
        if self.device is CPU:
            return borrow(self._read(part.start, len(part)).data)
        if self._runtime.holds_data:
            raise NotImplementedError(f"a storage on {self.device} has no slices; slice a tensor")
        return UntypedStorage(len(part), device=self.device)

    def __setitem__(self, index: int | slice, value: int) -> None:
        part, byte = self._range(index), bytes([value])
        for start in part[::PIECE_BYTES] if self._runtime.holds_data else ():
            self._write(start, byte * min(PIECE_BYTES, part.stop - start))

    def __iter__(self) -> Iterator[int]:
        for piece in self._pieces():
            yield from piece.tolist()

    def tolist(self) -> list[int]:
        return list(self)

    def fill_(self, value: int) -> Self:
        self[:] = value
        return self

    def copy_(self, source: UntypedStorage, non_blocking: bool | None = None) -> Self:
        """Overwrite with the bytes of a storage of the same size, on any device."""
        if source.nbytes() != self._nbytes:
            raise RuntimeError(f"copy_: cannot copy {source.nbytes()} bytes to {self._nbytes}")
        return self._begin_with(source.untyped())

    def _begin_with(self, source: UntypedStorage) -> Self:
        if self.device is source.device is CPU:  # at once, since the two may overlap
            self._write(0, source._read(0, source._nbytes))
        elif self._runtime.holds_data:
            for number, piece in enumerate(source._pieces()):
                self._write(number * PIECE_BYTES, piece)
        return self

    def byteswap(self, dtype: dtypes.dtype) -> None:
        """Reverse the bytes of each number of that dtype."""
        word = f"u{dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize}"
        for number, piece in enumerate(self._pieces()):
            self._write(number * PIECE_BYTES, piece.view(word).byteswap())

    def clone(self) -> UntypedStorage:
        return UntypedStorage(self._nbytes, device=self.device).copy_(self)

    def new(self) -> UntypedStorage:
        return UntypedStorage(device=self.device)

    def to(self, *, device: Any, non_blocking: bool = False) -> UntypedStorage:
        """This storage if it is on that device, and else a copy that is."""
        if resolve(devices.device(device)) is self.device:
            return self
        return UntypedStorage(self._nbytes, device=device).copy_(self)

    def cpu(self) -> UntypedStorage:
        return self.to(device=CPU)

    def cuda(self, device: Any = None, non_blocking: bool = False) -> UntypedStorage:
        numbered = device is None or isinstance(device, int)
        return self.to(device=devices.device("cuda", device) if numbered else device)

    def resizable(self) -> bool:
        # Beyond this storage's own reference and the argument, an array or a slice has the buffer.
        is_lent = self.device is CPU and sys.getrefcount(self.buffer) > 2
        return not is_lent and not isinstance(self, BorrowedStorage)

    def resize_(self, size: int) -> Self:
        """Grow, keeping the bytes. It never shrinks, which would leave tensors beyond its end."""
        if size != self._nbytes:
            if size < self._nbytes or not self.resizable():
                raise RuntimeError(
                    f"resize_: cannot take {self._nbytes} bytes to {size}: a storage can only "
                    "grow, and only if its memory is its own"
                )
            larger = UntypedStorage(size, device=self.device)._begin_with(self)
            self.buffer, self._nbytes = larger.buffer, larger._nbytes
        return self

    def _shared_source(self) -> str | int | None:
        found = mapping.behind(self.buffer) if self.device is CPU else None
        return None if found is None else found.source

    @property
    def filename(self) -> str | None:
        """The file that writes reach, if there is one."""
        source = self._shared_source()
        return source if isinstance(source, str) else None

    def is_shared(self) -> bool:
        return self._shared_source() is not None

    def share_memory_(self) -> Self:
        """Move to memory that a forked process sees too, as does one that it is sent to."""
        if self.device is not CPU:
            raise RuntimeError(f"share_memory_: only CPU memory can be shared, not {self.device}")
        if not self.is_shared():
            shared = _borrow_shared(mapping.of_descriptor(mapping.nameless_file(), self._nbytes))
            self.buffer = shared.copy_(self).buffer
            self.__class__ = BorrowedStorage  # type: ignore[assignment]
        return self

    def __copy__(self) -> UntypedStorage:
        return self.clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        data = bytearray(self._read(0, self._nbytes).data) if self._holds_bytes() else None
        return _rebuild_v1, (data, self._nbytes, self.device)

    def _holds_bytes(self) -> bool:
        return self._runtime.holds_data and self._nbytes > 0

    def _listing(self, label: str, values: Any) -> str:
        lines = [f" {value}" for value in values] if self._runtime.holds_data else ["..."]
        return "\n".join([*lines, f"[torch.storage.{label} of size {len(values)}]"])

    def __repr__(self) -> str:
        return self._listing(f"UntypedStorage(device={self.device})", self)


Storage = UntypedStorage


class BorrowedStorage(UntypedStorage):
    """Memory that something else owns, such as a NumPy array or a mapping. It cannot grow."""

    __slots__ = ()


def borrow(buffer: memoryview) -> Storage:
    """A CPU storage over contiguous bytes."""
    storage = object.__new__(BorrowedStorage)
    storage.buffer, storage._nbytes, storage.device = buffer, buffer.nbytes, CPU
    return storage


def _borrow_shared(buffer: memoryview) -> Storage:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(BorrowedStorage, _reduce_for_a_process)
    return borrow(buffer)


def _reduce_for_a_process(storage: Storage) -> tuple[Any, ...]:
    """Shared memory is sent as the way to find it, and all other memory as its bytes."""
    from multiprocessing.reduction import DupFd

    found = mapping.behind(storage.buffer)
    if found is None or found.source is None or not storage._nbytes:
        return storage.__reduce__()
    source = found.source if isinstance(found.source, str) else DupFd(found.source)
    start = storage.data_ptr() - found.address
    return _attach, (source, start, start + storage._nbytes)


def _attach(source: Any, start: int, stop: int) -> Storage:
    if isinstance(source, str):
        return _borrow_shared(mapping.of_path(source, stop, shared=True)[start:])
    return _borrow_shared(mapping.of_descriptor(source.detach(), stop)[start:])


def _rebuild_v1(data: bytearray | None, nbytes: int, where: devices.device) -> Storage:
    """Pickles name this function, so it must stay here, and keep reading what they hold."""
    if device_types[where._type].runtime.holds_data and len(data or b"") != nbytes:
        raise RuntimeError(f"a pickled storage of {nbytes} bytes has {len(data or b'')}")
    storage = Storage(nbytes, device=where)
    storage._write(0, data or b"")
    return storage
