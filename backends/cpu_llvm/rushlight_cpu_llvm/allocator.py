"""Host memory, with a bounded cache of large blocks.

Fresh pages cost a fault each, which is several times the cost of filling them. A training step asks
for the same sizes again and again, so freed blocks are kept for it.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

SMALL_BYTES = 8192  # up to here a bytearray is quicker, though it is zeroed
CACHE_BYTES = 1 << 30
_ALIGNMENT = 64
_HUGE_PAGE_BYTES = 2 << 20

_libc = ctypes.PyDLL(None)  # keeps the GIL: these calls are short
_libc.malloc.restype = ctypes.c_void_p
_libc.malloc.argtypes = [ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class _Bin:
    """The free blocks of one size. Each step on a deque is atomic, so no lock is needed, which a
    finalizer could not safely take.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: collections.deque[int] = collections.deque()
        release = self.free.append

        def __del__(block: Any) -> None:
            release(block.origin)

        # A ctypes array is a buffer that NumPy arrays and memoryviews keep alive.
        members = {"__slots__": ("origin",), "__del__": __del__}
        self._block_at = type("Block", (ctypes.c_ubyte * size,), members).from_address  # type: ignore[attr-defined]

    def allocate(self) -> Any:
        try:
            origin = self.free.pop()
        except IndexError:
            origin = _grow(self.size)
        block = self._block_at(origin + -origin % _ALIGNMENT)
        block.origin = origin
        return block


_bins: dict[int, _Bin] = {}


def cached_bytes() -> int:
    return sum([each.size * len(each.free) for each in list(_bins.values())])


def trim(keep: int) -> None:
    """Give the system back all but ``keep`` bytes of the cache, largest blocks first."""
    excess = cached_bytes() - keep
    for size in sorted(_bins, reverse=True) if excess > 0 else ():
        while excess > 0:
            try:
                _libc.free(_bins[size].free.popleft())
            except IndexError:
                break
            excess -= size


def _grow(size: int) -> int:
    # Only growing can raise the footprint, so this is where the cache is held to its bound.
    trim(max(CACHE_BYTES - size, 0))
    origin = _libc.malloc(size + _ALIGNMENT)
    if origin is None:
        trim(0)
        origin = _libc.malloc(size + _ALIGNMENT)
    if origin is None:
        raise MemoryError
    if size >= 2 * _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        _libc.madvise(origin + -origin % mmap.PAGESIZE, size - mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return origin  # type: ignore[no-any-return]


def _refuse() -> None:
    raise MemoryError


def allocator(nbytes: int) -> Callable[[], Any]:
    """A function that gives writable buffers of at least that size."""
    if nbytes <= SMALL_BYTES:
        return functools.partial(bytearray, nbytes)
    if nbytes >= 1 << 56:
        return _refuse
    step = 1 << nbytes.bit_length() - 4  # eight sizes to each doubling
    size = -(-nbytes // step) * step
    return (_bins.get(size) or _bins.setdefault(size, _Bin(size))).allocate
