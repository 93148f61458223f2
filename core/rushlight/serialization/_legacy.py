"""The format before PyTorch 1.6: five pickles in a row, and then the bytes of the storages."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import Any

from rushlight.serialization import _reading
from rushlight.serialization._files import Sink, Source
from rushlight.serialization._pickling import Records
from rushlight.storage import TypedStorage
from rushlight.tensors import dtypes
from rushlight.tensors.storage import Storage

MAGIC_NUMBER, PROTOCOL_VERSION = 0x1950A86A20F9469CFC6C, 1001
ID_SUFFIX = (None,)  # of a storage's persistent id: it is no view of another
#: The ways that a file can begin. Its first pickle is known by its bytes, and is never run.
STARTS = tuple([pickle.dumps(MAGIC_NUMBER, n) for n in range(pickle.HIGHEST_PROTOCOL + 1)])


def write(sink: Sink, pickled: bytes, records: Records, protocol: int) -> None:
    system = {
        "protocol_version": PROTOCOL_VERSION,
        "little_endian": sys.byteorder == "little",
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    for part in (MAGIC_NUMBER, PROTOCOL_VERSION, system):
        sink.write(pickle.dumps(part, protocol))
    sink.write(pickled)
    sink.write(pickle.dumps([key for key, _ in records.values()], protocol))
    for storage, (_, dtype) in records.items():
        sink.write((storage.nbytes() // dtype.itemsize).to_bytes(8, "little"))
        if sys.byteorder != "little":
            storage = storage.clone()
            storage.byteswap(dtype)
        for piece in storage._pieces():
            sink.write(piece.data)
    sink.flush()


def skip_header(source: Source) -> None:
    """Move to the pickle of the object itself."""
    plain = _reading.Request(None, None, {"encoding": "utf-8"})
    _, version, _ = [plain.unpickle(source, source.size) for _ in range(3)]
    if version != PROTOCOL_VERSION:
        raise source.damaged(f"its version is not {PROTOCOL_VERSION}")


def load(source: Source, request: _reading.Request) -> Any:
    """The storages are made as the pickle names them, and filled when it has ended."""
    waiting: dict[str, tuple[Storage, dtypes.dtype]] = {}
    when_filled: list[Callable[[], None]] = []
    unclaimed = source.size

    def persistent_load(saved: Any) -> Any:
        nonlocal unclaimed
        if type(saved) is tuple and len(saved) == 4 and _reading.text(saved[0]) == "module":
            return saved[1]  # a class, followed by its source
        dtype, key, location, nbytes = _reading.storage_id(source, saved)
        if key not in waiting:
            if (unclaimed := unclaimed - nbytes) < 0:
                raise source.damaged("its storages claim more bytes than it has")
            empty = Storage(nbytes, device=request.device_for(location))
            waiting[key] = request.restored(empty, location), dtype
        storage: Any = waiting[key][0]
        if saved[5:] and saved[5] is not None:  # a part of it, as PyTorch 0.3 could save
            _, offset, count = saved[5]
            if type(offset) is not int or type(count) is not int:
                raise source.damaged("a view of a storage has no proper bounds")
            storage = storage[offset * dtype.itemsize : (offset + count) * dtype.itemsize]
        typed = TypedStorage(wrap_storage=storage, dtype=dtype)
        typed._when_filled = when_filled
        return typed

    try:
        skip_header(source)
        result = request.unpickle(source, source.size, persistent_load)
        keys = request.unpickle(source, source.size)
    except (EOFError, pickle.UnpicklingError) as error:
        if source.tell() < source.size:
            raise
        raise source.damaged("it ends in the middle of a pickle") from error
    names: list[Any] = [_reading.text(key) for key in keys] if type(keys) is list else [None]
    if any(type(name) is not str for name in names) or sorted(names) != sorted(waiting):
        raise source.damaged("the storages that it holds are not those that it uses")
    for name in names:
        storage, dtype = waiting.pop(name)
        count = int.from_bytes(source.read(8), "little")
        if count * dtype.itemsize != storage.nbytes():
            raise source.damaged("a storage is not of the size that its tensors were told")
        if source.tell() + storage.nbytes() > source.size:
            raise source.damaged("it ends in the middle of a tensor")
        if not storage._holds_bytes():
            source.seek(source.tell() + storage.nbytes())
            continue
        _reading.fill(storage, source, source)
        if sys.byteorder != "little":
            storage.byteswap(dtype)
    for finish in when_filled:
        finish()
    return result
