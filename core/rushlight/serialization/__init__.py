"""``save`` and ``load``, in PyTorch's own formats."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from rushlight._utils import _loading
from rushlight.serialization import _archive, _files, _legacy, _names, _pickling, _restricted
from rushlight.serialization._reading import Request as _Request
from rushlight.serialization._reading import default_restore_location
from rushlight.serialization._restricted import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from rushlight.tensors.devices import device

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2
_TRUE = ("1", "y", "yes", "true")


def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write an object to a path or a binary file. Tensors that share memory will do so again.

    A file at the path is replaced only once the new one is whole.
    """
    if not _files.is_path(f) and not hasattr(f, "write"):
        raise AttributeError(
            f"save: expected a path or a file with write() after the object, got {type(f).__name__}"
        )
    _files.check_binary("save", f)
    if _files.is_path(f) and not os.fspath(f):
        raise RuntimeError("save: the path is empty")
    if _files.is_path(f) and not os.path.exists(folder := os.path.dirname(f) or "."):
        raise RuntimeError(f"save: the folder {os.fsdecode(folder)} does not exist")
    protocol = pickle.HIGHEST_PROTOCOL if pickle_protocol < 0 else pickle_protocol
    if protocol < 2:
        raise ValueError(f"save: pickle_protocol must be at least 2, got {protocol}")
    id_suffix = () if _use_new_zipfile_serialization else _legacy.ID_SUFFIX
    pickled, records = _pickling.dumps(obj, pickle_module or pickle, protocol, id_suffix)
    with _files.replacing(f) if _files.is_path(f) else contextlib.nullcontext(f) as file:
        if _use_new_zipfile_serialization:
            _archive.write(_files.Sink(file), pickled, records, not _disable_byteorder_record)
        else:
            _legacy.write(_files.Sink(file), pickled, records, protocol)


@contextlib.contextmanager
def _opened(f: Any) -> Iterator[tuple[_files.Source, _archive.Archive | None]]:
    """The file, and its archive unless it has the older format."""
    _files.check_binary("load", f)
    with open(f, "rb") if _files.is_path(f) else contextlib.nullcontext(f) as file:
        source = _files.Source(file, os.fsdecode(f) if _files.is_path(f) else "the file")
        head = source.read(512)
        source.seek(0)
        if not head:
            raise EOFError(f"load: {source.name} is empty, or has been read to its end")
        if head.startswith(_archive.MAGIC):
            yield source, _archive.Archive(source)
        elif head.startswith(_legacy.STARTS):
            yield source, None
        elif any(start.startswith(head) for start in (_archive.MAGIC, *_legacy.STARTS)):
            raise source.damaged(f"it has only {len(head)} bytes")
        else:
            is_pickle = head[:1] == pickle.PROTO and head[1:2] in b"\2\3\4\5"
            other = "a plain pickle; read it with pickle.load" if is_pickle else None
            kind = (
                _files.foreign_kind(head) or other or f"of no known kind, and begins {head[:16]!r}"
            )
            raise pickle.UnpicklingError(f"load: {source.name} is not a checkpoint: it is {kind}")


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what ``save``, or PyTorch's, wrote to a path or a binary file.

    ``map_location`` is a device, a dictionary from saved devices' names to others, or a function of
    a storage and its saved device's name. With ``mmap``, CPU tensors are views of the file, to
    which no write goes back. Unless ``weights_only`` is false, the file can run no code, and may
    hold only tensors, plain data and what ``add_safe_globals`` allows.
    """
    is_forced = os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "").lower() in _TRUE
    if weights_only is None or weights_only or is_forced:
        if pickle_module is not None:
            raise RuntimeError("load: a pickle_module can run any code; pass weights_only=False")
    elif pickle_module is None:
        pickle_module = pickle
    is_named = map_location is None or isinstance(map_location, (str, device, Mapping))
    if not is_named and not callable(map_location):
        raise TypeError(
            "load: map_location must be a device, its name, a dictionary or a function, "
            f"got {type(map_location).__name__}"
        )
    if mmap and not _files.is_path(f):
        raise ValueError("load: mmap needs a path, not a file object")
    request = _Request(map_location, pickle_module, {"encoding": "utf-8"} | pickle_load_args)
    with _opened(f) as (source, archive), _loading():
        if archive is not None:
            return archive.load(request, bool(mmap))
        if mmap:
            raise RuntimeError(f"load: mmap needs the zip format; save {source.name} again")
        return _legacy.load(source, request)


def get_unsafe_globals_in_checkpoint(f: Any) -> list[str]:
    """The classes and functions that a checkpoint names and ``load`` would refuse. None is run."""
    with _opened(f) as (source, archive):
        if archive is None:
            _legacy.skip_header(source)
        named = _names.in_pickle(
            source if archive is None else io.BytesIO(archive.read("data.pkl"))
        )
    return sorted(name for name in named if not _restricted.is_allowed(name))
