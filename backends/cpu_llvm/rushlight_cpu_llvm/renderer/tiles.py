"""Pointwise kernels whose operands lie in different orders, a tile of two dimensions at a time.

An operand that runs down the tile is first transposed, in registers, into a buffer that stays in
the cache. The body then reads it there like any other.
"""

from __future__ import annotations

from rushlight_cpu_llvm.renderer.access import Pattern
from rushlight_cpu_llvm.renderer.nest import Nest, Offsets
from rushlight_cpu_llvm.values import I64, Pointer, Value

SIDE = 64  # of a tile
BLOCK = 8  # the most that is transposed at once; both dimensions must be at least this long
_PITCH = SIDE + 2 * BLOCK  # a block at a ragged edge overlaps the tile before, into a margin


def count(parallel: tuple[int, ...], rows: int) -> int:
    """The number of tiles."""
    height, width = parallel[-2:]
    return rows // (height * width) * -(-height // SIDE) * -(-width // SIDE)


def transposed(rows: list[Value]) -> list[Value]:
    """A square of vectors, by swapping the off-diagonal quarters of ever smaller squares."""
    rows, size = rows.copy(), len(rows)
    for half in [size >> level for level in range(1, size.bit_length())]:
        upper = [lane - half + size if lane & half else lane for lane in range(size)]
        for row in [row for row in range(size) if not row & half]:
            first, second = rows[row], rows[row + half]
            rows[row] = first.shuffle(upper, second)
            rows[row + half] = first.shuffle([lane + half for lane in upper], second)
    return rows


class TiledNest(Nest):
    """A step is one tile of the last two dimensions."""

    def _steps(self, first: Value, last: Value) -> None:
        b, across, down = self.b, self.lane_dim, self.lane_dim - 1
        with b.loop(first, last) as rest:
            offsets, lengths = [b.constant(0, I64)] * len(self.strides), {}
            for dim in reversed(range(across + 1)):
                side = SIDE if dim >= down else 1
                tiles = (self.sizes[dim] + (side - 1)) // side
                start, rest = (rest % tiles if dim else rest) * side, rest // tiles
                offsets = self._moved(offsets, dim, start)
                lengths[dim] = b.minimum(self.sizes[dim] - start, side)
            for array, pattern in enumerate(self.variant.patterns):
                if pattern is Pattern.TRANSPOSED:
                    self._stage(array, offsets, lengths[down], lengths[across])
            with b.loop(0, lengths[down]) as row:
                line, width = self._moved(offsets, down, row), self.variant.width
                with b.loop(0, lengths[across], width) as index:
                    self._row(self._moved(line, across, index), width, lengths[across] - index)

    def _stage(self, array: int, offsets: Offsets, height: Value, width: Value) -> None:
        """Copy an array's tile into a buffer, and have the body read that instead."""
        b, source, step = self.b, self.arrays[array] + offsets[array], self.strides[array][-1]
        size = min(b.target.vector_bytes // source.element.size, BLOCK)
        space = b.array(source.element, (SIDE + BLOCK + 1) * _PITCH) + BLOCK * (_PITCH + 1)
        buffer = Pointer((space.to_integer() + 63) & -64, source.element)
        with b.loop(0, width, size) as column, b.loop(0, height, size) as row:
            left, top = b.minimum(column, width - size), b.minimum(row, height - size)
            corner, target = source + left * step + top, buffer + top * _PITCH + left
            columns = [(corner + step * index).load(size) for index in range(size)]
            for index, vector in enumerate(transposed(columns)):
                (target + index * _PITCH).store(vector)
        self.arrays[array], offsets[array] = buffer, b.constant(0, I64)
        self.strides[array][-2:] = b.constant(_PITCH, I64), b.constant(1, I64)
        self.patterns[array] = Pattern.UNIT
