"""The kernel for a few rows, which reads the weight once, where it lies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from rushlight_cpu_llvm import launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.int8.blocks import EXACT_PAIRS, Block, paired_products
from rushlight_cpu_llvm.values import F32, I16, Pointer, Value

TILE = 8  # sums
LINE, AHEAD = 64, 1024  # prefetching each line so many bytes early gains a tenth over the hardware


def emit(height: int, task: launcher.Task) -> None:
    """A tile has ``height`` rows. One that overhangs an edge takes the last row or column again."""
    block, width = Block(task), TILE // height
    b = block.builder
    # As in the float kernel, a tile's columns are far apart, so that each begins a long run.
    spacing = (block.right - block.left + (width - 1)) // width
    with b.loop(block.left, block.left + spacing) as first, b.loop(0, block.rows, height) as top:
        rows = [b.minimum(top + at, block.rows - 1) for at in range(height)]
        columns = [b.minimum(first + at * spacing, block.right - 1) for at in range(width)]
        sums = _dot_products(block, [*map(block.input, rows)], [*map(block.weight, columns)])
        for at in range(TILE):
            block.out(rows[at // width], columns[at % width]).store(sums.lane(at))
    whole = block.right - (block.right - block.left) % TILE
    with b.loop(0, block.rows) as row:
        for lanes, start, stop in (TILE, block.left, whole), (1, whole, block.right):
            with b.loop(start, stop, lanes) as column:
                block.store(row, column, block.out(row, column).load(lanes))


def _dot_products(block: Block, inputs: list[Pointer], weights: list[Pointer]) -> Value:
    """Of each input with each weight, as a vector of floats in row-major order."""
    b, lanes, length = block.builder, block.lanes, block.sizes.padded

    def products(at: Value, source: Value) -> Iterator[Value]:
        """Each is emitted only when the last has been added, or LLVM runs out of registers."""
        rows = functools.cache(lambda input: (input + at).load(lanes))
        factors = functools.cache(lambda weight: (weight + source).load(lanes).to(I16))
        for input in inputs:
            for weight in weights:
                yield paired_products(rows(input), factors(weight))

    totals = Variable(b.constant(0, F32.vector(TILE)))
    with b.loop(0, length, EXACT_PAIRS * lanes) as start:
        last = b.minimum(start + EXACT_PAIRS * lanes, length) - lanes
        sums = [Variable(each) for each in products(last, block.source(last))]
        whole = last & -LINE
        for first, stop, step in (start, whole, LINE), (whole, last, lanes):
            with b.loop(first, stop, step) as at:
                for weight in weights:
                    (weight + (at + AHEAD)).prefetch()
                for place in [at + offset for offset in range(0, step, lanes)]:
                    for total, product in zip(sums, products(place, place), strict=True):
                        total.set(total.get() + product)
        totals.set(totals.get() + _sum_each([total.get().to(F32) for total in sums]))
    return totals.get()


def _sum_each(vectors: list[Value]) -> Value:
    """One vector, with the sum of each of these eight as a lane."""

    def neighbours(x: Value, y: Value) -> Value:
        """x86's horizontal addition, which stays within runs of four lanes."""
        count = x.type.lanes
        even = [run + at for run in range(0, count, 4) for at in (0, 2, count, count + 2)]
        return x.shuffle(even, y) + x.shuffle([lane + 1 for lane in even], y)

    fours = []
    for at in range(0, len(vectors), 4):
        runs = neighbours(neighbours(*vectors[at : at + 2]), neighbours(*vectors[at + 2 : at + 4]))
        parts = [runs.shuffle(list(range(run, run + 4))) for run in range(0, runs.type.lanes, 4)]
        fours.append(functools.reduce(operator.add, parts))
    return fours[0].shuffle(list(range(TILE)), fours[1])
