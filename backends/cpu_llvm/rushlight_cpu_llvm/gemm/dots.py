"""The kernel for thin products in which both operands are contiguous along k.

Each element of such a product is a dot product of two runs of memory. Where one operand has too
few rows or columns to repay packing the other, reading both where they lie is faster.
"""

from __future__ import annotations

import functools
import operator

from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.blocks import Blocks
from rushlight_cpu_llvm.gemm.matrix import first_lanes, sum_vector, widen
from rushlight_cpu_llvm.values import Pointer, Value

SUM_BLOCK = 4096  # terms that are summed apart from the total, to keep rounding errors small


@functools.cache
def load(dtype: str, height: int, width: int, cuts_depth: bool) -> int:
    generate = launcher.task_function(functools.partial(emit, dtype, height, width, cuts_depth))
    return jit.load(f"gemm dots {dtype} {height} {width} {cuts_depth}", generate)


def emit(dtype: str, height: int, width: int, cuts_depth: bool, task: launcher.Task) -> Value:
    """Compute ``height`` by ``width`` elements at a time. The output may have any strides."""
    b, blocks = task.builder, Blocks(task, dtype, cuts_depth)
    totals = b.array(sum_vector(dtype, b.target).vector(1), height * width)
    with blocks.each(height, width) as block:
        # A tile's columns are far apart, so that each is read as one long run with those that
        # follow it. The hardware prefetches that up to twice as fast.
        spacing = (block.columns + (width - 1)) // width
        with b.loop(0, spacing) as first, b.loop(0, block.rows, height) as row:
            # A tile that overhangs the edge reads the last row or column again.
            rows = [b.minimum(row + at, block.rows - 1) for at in range(height)]
            columns = [b.minimum(first + at * spacing, block.columns - 1) for at in range(width)]
            runs = [block.a.at(i, 0) for i in rows], [block.b.at(0, j) for j in columns]
            for at, total in enumerate(dot_products(*runs, block.depth, dtype)):
                totals[at] = total
            with (
                b.loop(row, b.minimum(row + height, block.rows)) as i,
                b.loop(0, width) as place,
                b.when((j := first + place * spacing) < block.columns),
            ):
                block.store(i, j, totals[(i - row) * width + place], dtype)
        block.finish(0, block.rows)
    return blocks.status.get()


def dot_products(
    lefts: list[Pointer], rights: list[Pointer], length: Value, dtype: str
) -> list[Value]:
    """The dot product of every left run with every right run, in row-major order."""
    b = length.builder
    vector = sum_vector(dtype, b.target)
    count, lanes = len(lefts) * len(rights), vector.lanes
    chains = max(1, 8 // count)  # eight sums in flight hide the latency of an FMA
    totals = [Variable(b.constant(0, vector.vector(1))) for _ in range(count)]

    def add_products(sums: list[Variable], step: Value, mask: Value | None = None) -> None:
        factors = [widen((right + step).load(lanes, mask), dtype) for right in rights]
        for index, left in enumerate(lefts):
            value = widen((left + step).load(lanes, mask), dtype)
            for factor, total in zip(factors, sums[index * len(rights) :], strict=False):
                total.set(b.multiply_add(value, factor, total.get()))

    with b.loop(0, length, SUM_BLOCK) as start:
        stop = b.minimum(start + SUM_BLOCK, length)
        whole = stop - (stop - start) % (chains * lanes)
        sums = [[Variable(b.constant(0, vector)) for _ in totals] for _ in range(chains)]
        with b.loop(start, whole, chains * lanes) as step:
            for chain in range(chains):
                add_products(sums[chain], step + chain * lanes)
        with b.loop(whole, stop, lanes) as step:
            add_products(sums[0], step, first_lanes(stop - step, vector))
        for total, *parts in zip(totals, *sums, strict=True):
            partial = functools.reduce(operator.add, (part.get() for part in parts))
            total.set(total.get() + partial.fold(operator.add))
    return [total.get() for total in totals]
