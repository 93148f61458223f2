"""Files, and memory that processes share, mapped into this process."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

import numpy as np


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    place: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.munmap.argtypes, libc.mmap.restype = place, ctypes.c_ssize_t
    libc.mmap.argtypes = [*place, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    return libc


class Mapping:
    """The first bytes of a file, writable, for as long as a buffer over them lives.

    Python's ``mmap`` would keep a descriptor open for each, and a process has few of those.
    """

    #: How another process finds shared memory: a path, or a descriptor. None if it is private.
    source: str | int | None = None

    def __init__(self, descriptor: int, nbytes: int, shared: bool) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        self.address = _libc().mmap(None, nbytes, access, flags, descriptor, 0)
        if self.address == -1:
            code = ctypes.get_errno()
            raise OSError(code, f"cannot map {nbytes:,} bytes: {os.strerror(code)}")
        weakref.finalize(self, _libc().munmap, self.address, nbytes).atexit = False
        self.__array_interface__ = {
            "data": (self.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }

    def buffer(self) -> memoryview:
        return np.asarray(self).data


def behind(buffer: Any) -> Mapping | None:
    """The mapping that a CPU buffer is all or part of, if there is one."""
    owner = buffer
    while isinstance(owner, (memoryview, np.ndarray)):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, Mapping) else None


def of_path(path: str, nbytes: int, shared: bool) -> memoryview:
    """Writes reach the file only if it is shared, and then it is created or lengthened to fit."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
    try:
        if (size := os.fstat(descriptor).st_size) < nbytes:
            if not shared:
                raise RuntimeError(f"from_file: {path} has {size:,} bytes, not {nbytes:,}")
            os.ftruncate(descriptor, nbytes)
        mapping = Mapping(descriptor, nbytes or 1, shared)  # the system maps no empty range
    finally:
        os.close(descriptor)
    mapping.source = os.path.abspath(path) if shared else None
    return mapping.buffer()[:nbytes]


def of_descriptor(descriptor: int, nbytes: int) -> memoryview:
    """Shared memory, which keeps the descriptor so that it can be sent to another process."""
    try:
        if os.fstat(descriptor).st_size < nbytes:
            os.ftruncate(descriptor, nbytes)
        mapping = Mapping(descriptor, nbytes or 1, shared=True)
    except OSError:
        os.close(descriptor)
        raise
    mapping.source = descriptor
    weakref.finalize(mapping, os.close, descriptor).atexit = False
    return mapping.buffer()[:nbytes]


def nameless_file() -> int:
    """The descriptor of a file that goes when the last process lets go of it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("rushlight")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
