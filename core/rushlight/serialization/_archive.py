"""The zip format: a pickle, and one aligned, uncompressed record for each storage."""

from __future__ import annotations

import contextlib
import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from rushlight.serialization import _reading
from rushlight.serialization._files import Sink, Source
from rushlight.serialization._pickling import Records
from rushlight.storage import TypedStorage
from rushlight.tensors import mapping
from rushlight.tensors.storage import Storage, borrow

MAGIC = b"PK\x03\x04"
_ALIGNMENT = 64
_HEADER = struct.Struct("<4s22xHH")  # of a record: the magic, and the lengths of name and extra
_WIDE_FROM, _WIDE_EXTRA = 1 << 30, 20  # a record with 64-bit sizes, and the bytes that those take
_BEST_DEFLATION = 1032
_MALFORMED = zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, NotImplementedError


def write(sink: Sink, pickled: bytes, records: Records, with_byte_order: bool) -> None:
    # The sink cannot seek, so a pipe and a file are given the same bytes.
    archive = zipfile.ZipFile(sink, "w")  # type: ignore[call-overload]

    def add(name: str, nbytes: int, pieces: Iterable[Any]) -> None:
        info, is_wide = zipfile.ZipInfo(f"archive/{name}"), nbytes >= _WIDE_FROM
        start = sink.tell() + _HEADER.size + len(info.filename) + 4 + is_wide * _WIDE_EXTRA
        padding = -start % _ALIGNMENT
        info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
        with archive.open(info, "w", force_zip64=is_wide) as record:
            for piece in pieces:
                record.write(piece)
        info.extra = b""  # the directory needs no padding

    try:
        add("data.pkl", len(pickled), [pickled])
        if with_byte_order:
            add("byteorder", 0, [sys.byteorder.encode()])
        for storage, (key, _) in records.items():
            add(f"data/{key}", storage.nbytes(), (piece.data for piece in storage._pieces()))
        add("version", 0, [b"3\n"])
    except BaseException:
        sink.abandon()
        raise
    finally:
        archive.close()


class Archive:
    """A zip checkpoint whose directory has been checked against the size of the file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        with self._decoding():
            self._zip = zipfile.ZipFile(source)
        listed = self._zip.infolist()
        self._records = {info.filename.partition("/")[2]: info for info in listed}
        if "constants.pkl" in self._records:
            raise RuntimeError(
                f"load: {source.name} is a TorchScript program, which rushlight cannot run; "
                "in PyTorch, save its state_dict()"
            )
        if "data.pkl" not in self._records:
            is_numpy = listed and all(info.filename.endswith(".npy") for info in listed)
            kind = "a NumPy archive; read it with numpy.load" if is_numpy else "some other zip file"
            if "program.json" in self._zip.namelist():
                kind = "a saved program; read it with jit.load or export.load"
            raise RuntimeError(f"load: {source.name} is not a checkpoint: it is {kind}")
        if min(info.header_offset for info in listed) != 0:
            raise source.damaged("its directory is not that of the archive that it begins with")
        if sum(info.compress_size for info in listed) > source.size:
            raise source.damaged("its records claim more bytes than it has")

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            how = "its end is missing" if "not a zip" in str(error) else str(error)
            raise self._source.damaged(how) from error

    def _record(self, name: str) -> zipfile.ZipInfo:
        info = self._records.get(name)
        if info is None:
            raise self._source.damaged(f"it has no record {name}")
        most = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _BEST_DEFLATION}
        if info.file_size > info.compress_size * most.get(info.compress_type, 0):
            raise self._source.damaged(f"the record {name} claims more than its bytes can hold")
        return info

    def _seek_to(self, info: zipfile.ZipInfo) -> int:
        source = self._source
        source.seek(min(info.header_offset, source.size))
        magic, *lengths = _HEADER.unpack(source.read(_HEADER.size))
        start: int = source.tell() + sum(lengths)
        if magic != MAGIC or start + info.file_size > source.size:
            raise source.damaged(f"the record {info.filename} is not where it should be")
        return source.seek(start)

    def _fill(self, storage: Storage, info: zipfile.ZipInfo) -> Storage:
        with self._decoding():
            if info.compress_type != zipfile.ZIP_STORED:
                with self._zip.open(info) as record:
                    _reading.fill(storage, record, self._source)
                return storage
            self._seek_to(info)
            # PyTorch can be told to write no checksums, and then writes zero.
            if _reading.fill(storage, self._source, self._source) != info.CRC != 0:
                raise self._source.damaged(f"the record {info.filename} fails its checksum")
        return storage

    def read(self, name: str) -> bytes:
        info = self._record(name)
        return self._fill(Storage(info.file_size), info)._read(0, info.file_size).tobytes()

    def load(self, request: _reading.Request, mmap: bool) -> Any:
        source, loaded = self._source, dict[str, Storage]()
        order = self.read("byteorder") if "byteorder" in self._records else b"little"
        if order not in (b"little", b"big"):
            raise source.damaged("its byte order is neither little nor big")
        mapped = None
        if mmap:
            mapped = mapping.Mapping(source.file.fileno(), source.size, shared=False).buffer()

        def read_storage(info: zipfile.ZipInfo, location: str) -> Storage:
            if mapped is not None and info.compress_type == zipfile.ZIP_STORED:
                with self._decoding():
                    return borrow(mapped[self._seek_to(info) :][: info.file_size])
            storage = Storage(info.file_size, device=request.device_for(location))
            return self._fill(storage, info) if storage._holds_bytes() else storage

        def persistent_load(saved: Any) -> TypedStorage:
            dtype, key, location, nbytes = _reading.storage_id(source, saved)
            info = self._record(f"data/{key}")
            if nbytes > info.file_size:
                raise source.damaged(f"a storage claims {nbytes:,} bytes of {info.file_size:,}")
            if key not in loaded:
                storage = read_storage(info, location)
                if order.decode() != sys.byteorder and storage._holds_bytes():
                    storage.byteswap(dtype)
                loaded[key] = request.restored(storage, location)
            return TypedStorage(wrap_storage=loaded[key], dtype=dtype)

        pickled = self.read("data.pkl")
        try:
            return request.unpickle(io.BytesIO(pickled), len(pickled), persistent_load)
        finally:
            loaded.clear()
