"""Host memory, with a bounded cache of large blocks.

Fresh pages cost a fault each, which is several times the cost of filling them. A training step asks
for the same sizes again and again, so freed blocks are kept for it. One size keeps at most half of
``CACHE_BYTES``. Before any new block is made, the whole cache is cut back to ``SPARE_BYTES`` more
than has ever been in use at once, and to ``CACHE_BYTES``.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

SMALL_BYTES = 8192  # up to here a bytearray is quicker, though it is zeroed
CACHE_BYTES = 1 << 30
SPARE_BYTES = 1 << 26
_ALIGNMENT = 64


class _Ticket(weakref.ref[Any]):
    """Owns a block's memory, and is handed to its bin when the block dies.

    No Python runs on that path, as it would in ``__del__``, where a Ctrl-C would be lost.
    """

    __slots__ = ("memory",)
    memory: tuple[Any, int]  # an array, and the first aligned address in it


class _Watch(weakref.ref[Any]):
    """Is in its bin's set for as long as a block's memory exists."""

    __slots__ = ()
    __hash__, __eq__ = object.__hash__, object.__eq__  # an array has neither to lend


class _Bin:
    """The free blocks of one size. Each step on a deque is atomic, so there is no lock."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: collections.deque[_Ticket] = collections.deque(maxlen=CACHE_BYTES // 2 // size)
        self.existing: set[_Watch] = set()  # free or in use
        self.last_grown = 0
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
            memory = _grow(self)
        block = self._block_at(memory[1])
        block.ticket = ticket = _Ticket(block, self._release)
        ticket.memory = memory
        return block


_bins: dict[int, _Bin] = {}
_clock = itertools.count(1)
_peak_bytes = 0  # the most that was in use when any block was made


def cached_bytes() -> int:
    return sum([each.size * len(each.free) for each in list(_bins.values())])


def trim(keep: int) -> None:
    """Give the system back all but ``keep`` bytes of the cache, the stalest sizes first."""
    excess = cached_bytes() - keep
    for each in sorted(_bins.values(), key=lambda each: each.last_grown) if excess > 0 else ():
        with contextlib.suppress(IndexError):
            while excess > 0:
                each.free.popleft()
                excess -= each.size


def _grow(owner: _Bin) -> tuple[Any, int]:
    global _peak_bytes
    size, owner.last_grown = owner.size, next(_clock)
    in_use = sum([x.size * (len(x.existing) - len(x.free)) for x in list(_bins.values())])
    peak = max(_peak_bytes, in_use + size)
    trim(max(min(peak + SPARE_BYTES, CACHE_BYTES) - size, 0))
    try:
        array = np.empty(size + _ALIGNMENT, np.uint8)  # NumPy asks for huge pages where they pay
    except MemoryError:
        trim(0)
        array = np.empty(size + _ALIGNMENT, np.uint8)
    _peak_bytes = peak
    owner.existing.add(_Watch(array, owner.existing.discard))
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
