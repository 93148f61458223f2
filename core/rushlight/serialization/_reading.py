"""What both formats share in loading: unpickling, and getting bytes to the right device."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rushlight import _utils
from rushlight.serialization import _names, _restricted
from rushlight.serialization._files import Source
from rushlight.storage import _StorageType
from rushlight.tensors import devices, dtypes
from rushlight.tensors.runtime import resolve
from rushlight.tensors.storage import PIECE_BYTES, Storage


def _available(location: Any) -> devices.device:
    try:
        return resolve(devices.device(location))
    except RuntimeError as error:
        raise RuntimeError(
            f"load: cannot put tensors on {location}: {error}. "
            "To load them on the CPU, pass map_location='cpu'"
        ) from error


def default_restore_location(storage: Storage, location: Any) -> Storage:
    """The storage on the device of that name."""
    return storage.to(device=_available(location))


@dataclass
class Request:
    """The arguments of ``load`` that are the same for both formats."""

    map_location: Any
    pickle_module: Any  # None for the restricted unpickler
    options: dict[str, Any]

    def device_for(self, location: str) -> devices.device:
        """Where to read a storage to. A function is given it on the CPU, and has the last word."""
        wanted = self.map_location
        if callable(wanted):
            return devices.CPU
        if isinstance(wanted, Mapping):
            wanted = wanted.get(location)
        return _available(location if wanted is None else wanted)

    def restored(self, storage: Storage, location: str) -> Storage:
        if not callable(self.map_location):
            return storage.to(device=self.device_for(location))
        moved = self.map_location(storage, location)
        if moved is None:
            return default_restore_location(storage, location)
        if not hasattr(moved, "untyped") or moved.nbytes() != storage.nbytes():
            raise TypeError("load: map_location must return None, or a storage of the same size")
        untyped: Storage = moved.untyped()
        return untyped

    def unpickle(
        self, file: Any, nbytes: int, persistent_load: Callable[[Any], Any] | None = None
    ) -> Any:
        unpickler: Any
        if self.pickle_module is None:
            unpickler = _restricted.Unpickler(file, nbytes, **self.options)
        else:
            kind = type("Unpickler", (_Renaming, self.pickle_module.Unpickler), {})
            unpickler = kind(file, **self.options)
        if persistent_load is not None:
            unpickler.persistent_load = persistent_load
        token = _utils._relocate.set(lambda where: self.restored(Storage(), where).device)
        try:
            return unpickler.load()
        except (pickle.UnpicklingError, EOFError, RuntimeError, OSError, MemoryError):
            raise
        except Exception as error:
            if self.pickle_module is not None:  # then it may well come from the user's code
                raise
            raise pickle.UnpicklingError(
                f"load: cannot rebuild what the file holds: {type(error).__name__}: {error}"
            ) from error
        finally:
            _utils._relocate.reset(token)
            unpickler.memo.clear()  # it is in a cycle, which must not keep the tensors alive


class _Renaming:
    def find_class(self, module: str, name: str) -> Any:
        if _names.is_pytorchs(module):
            return _names.find(module, name)
        return super().find_class(module, name)  # type: ignore[misc]


def storage_id(source: Source, saved: Any) -> tuple[dtypes.dtype, str, str, int]:
    """The dtype, key, location and size in bytes that a storage's persistent id claims."""
    if type(saved) is tuple and len(saved) >= 5:
        tag, kind, key, location, count = (text(part) for part in saved[:5])
        is_known = kind is Storage or isinstance(kind, _StorageType)
        is_sound = type(key) in (str, int) and type(location) is str and type(count) is int
        if type(tag) is str and tag == "storage" and is_known and is_sound and count >= 0:
            dtype = getattr(kind, "dtype", dtypes.uint8)
            return dtype, str(key), location, count * dtype.itemsize
    raise source.damaged("it refers to something that is not a storage")


def text(value: Any) -> Any:
    """Python 2 wrote its strings as bytes."""
    return value.decode("ascii") if type(value) is bytes else value


def fill(storage: Storage, file: Any, source: Source) -> int:
    """Read the bytes of a storage, straight into it if it is on the CPU. Returns their CRC-32."""
    checksum, in_place = 0, storage.device is devices.CPU
    for start in range(0, storage.nbytes(), PIECE_BYTES):
        count = min(PIECE_BYTES, storage.nbytes() - start)
        piece = rest = (
            storage._read(start, count).data if in_place else memoryview(bytearray(count))
        )
        while rest:
            if not (done := file.readinto(rest)):
                raise source.damaged("it ends in the middle of a tensor")
            rest = rest[done:]
        checksum = zlib.crc32(piece, checksum)
        if not in_place:
            storage._write(start, piece)
    return checksum
