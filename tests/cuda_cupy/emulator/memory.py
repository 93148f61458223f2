"""Device memory and pinned memory. A block ends at a page that cannot be touched."""

import bisect
import collections
import ctypes
import mmap
import weakref

from . import Fault

CAPACITY = 8 << 30
PINNED = "pinned"

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_starts, _blocks = [], {}
#: The freed blocks, by place (a device's index, or PINNED), stream and size.
_free = collections.defaultdict(list)
reserved = collections.Counter()


class Block:
    def __init__(self, size, place):
        if reserved[place] + size > CAPACITY:
            raise MemoryError(f"out of memory allocating {size:,} bytes")
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._mapping = mmap.mmap(-1, pages + mmap.PAGESIZE, mmap.MAP_PRIVATE)
        end = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping)) + pages
        _libc.mprotect(end, mmap.PAGESIZE, 0)
        self.address, self.size, self.place = end - size, size, place
        reserved[place] += size
        _blocks[self.address] = self
        bisect.insort(_starts, self.address)

    def spoil(self):
        """Fill it with NaNs, as far as is quick."""
        ctypes.memset(self.address, 0xFF, min(self.size, 1 << 20))


def take(nbytes, place, stream):
    """A block, and an array over it. When that is dropped, the stream has the block at once."""
    size = max(-(-nbytes // 16) * 16, 16)
    spare = _free[place, stream, size]
    block = spare.pop() if spare else Block(size, place)
    owner = (ctypes.c_char * size).from_address(block.address)
    weakref.finalize(owner, spare.append, block)
    if place == PINNED:  # the host could write it again at any moment
        weakref.finalize(owner, block.spoil)
    return block, owner


def release(place):
    for (where, _, _), spare in list(_free.items()):
        while where == place and spare:
            block = spare.pop()
            reserved[place] -= block.size
            _starts.remove(block.address)
            del _blocks[block.address]


def place_of(address, nbytes=0):
    """Where some bytes lie, or None for ordinary host memory. They must stay within their block."""
    block = _blocks[_starts[at - 1]] if (at := bisect.bisect(_starts, address)) else None
    if block is None or address >= block.address + block.size:
        return None
    if address + nbytes > block.address + block.size:
        raise Fault(f"{nbytes} bytes run past the end of their block")
    return block.place
