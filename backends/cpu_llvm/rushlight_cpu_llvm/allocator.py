"""Host memory, with a bounded cache of large blocks.

Fresh pages cost a fault each, which is several times the cost of filling them. A training step asks
for the same sizes again and again, so freed blocks are kept for it. One size keeps at most half of
``CACHE_BYTES``, and the whole cache is cut back to ``CACHE_BYTES`` before any new block is made.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

SMALL_BYTES = 8192  # up to here a bytearray is quicker, though it is zeroed
CACHE_BYTES = 1 << 30
_ALIGNMENT = 64


class _Ticket(weakref.ref[Any]):
    """Owns a block's memory, and is handed to its bin when the block dies.

    No Python runs on that path, as it would in ``__del__``, where a Ctrl-C would be lost.
    """

    __slots__ = ("memory",)
    memory: tuple[Any, int]  # an array, and the first aligned address in it


class _Bin:
    """The free blocks of one size. Each step on a deque is atomic, so there is no lock."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: collections.deque[_Ticket] = collections.deque(maxlen=CACHE_BYTES // 2 // size)
        self._release = self.free.append
        # A ctypes array is a buffer that NumPy arrays and memoryviews keep alive.
        members = {
            "__slots__": ("__weakref__", "ticket"),
            "_type_": ctypes.c_ubyte,
            "_length_": size,
        }
        block: Any = type("Block", (ctypes.Array,), members)
        self._block_at = block.from_address

    def allocate(self) -> Any:
        try:
            memory = self.free.pop().memory
        except IndexError:
            memory = _grow(self.size)
        block = self._block_at(memory[1])
        block.ticket = ticket = _Ticket(block, self._release)
        ticket.memory = memory
        return block


_bins: dict[int, _Bin] = {}


def cached_bytes() -> int:
    return sum([each.size * len(each.free) for each in list(_bins.values())])


def trim(keep: int) -> None:
    """Give the system back all but ``keep`` bytes of the cache, largest blocks first."""
    excess = cached_bytes() - keep
    for size in sorted(_bins, reverse=True) if excess > 0 else ():
        with contextlib.suppress(IndexError):
            while excess > 0:
                _bins[size].free.popleft()
                excess -= size


def _grow(size: int) -> tuple[Any, int]:
    trim(max(CACHE_BYTES - size, 0))
    try:
        array = np.empty(size + _ALIGNMENT, np.uint8)  # NumPy asks for huge pages where they pay
    except MemoryError:
        trim(0)
        array = np.empty(size + _ALIGNMENT, np.uint8)
    start = array.ctypes.data
    return array, start + -start % _ALIGNMENT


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
