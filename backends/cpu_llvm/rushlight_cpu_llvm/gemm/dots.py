"""The kernel for thin products in which both operands are contiguous along k.

Each element of such a product is a dot product of two runs of memory. Where one operand has too
few rows or columns to repay packing the other, reading both where they lie is faster.
"""

from __future__ import annotations

import functools
import operator

from rushlight_cpu_llvm import elements, jit, launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm import blocks
from rushlight_cpu_llvm.gemm.matrix import first_lanes, sum_vector, widen
from rushlight_cpu_llvm.values import Pointer, Value

SUM_BLOCK = 4096  # terms that are summed apart from the total, to keep rounding errors small


@functools.cache
def load(dtype: str, height: int, width: int) -> int:
    generate = launcher.task_function(functools.partial(emit, dtype, height, width))
    return jit.load(f"gemm dots {dtype} {height} {width}", generate)


def emit(dtype: str, height: int, width: int, task: launcher.Task) -> None:
    """Compute ``height`` by ``width`` elements at a time. The output may have any strides."""
    b = task.builder
    totals = b.array(sum_vector(dtype, b.target).vector(1), height * width)
    with (
        blocks.each_block(task, dtype, height, width) as block,
        b.loop(0, block.columns, width) as column,
        b.loop(0, block.rows, height) as row,
    ):
        # A tile that overhangs the edge reads the last row or column again.
        a_rows = [block.a.at(b.minimum(row + at, block.rows - 1), 0) for at in range(height)]
        b_columns = [
            block.b.at(0, b.minimum(column + at, block.columns - 1)) for at in range(width)
        ]
        for at, total in enumerate(dot_products(a_rows, b_columns, block.depth, dtype)):
            totals[at] = total
        with (
            b.loop(row, b.minimum(row + height, block.rows)) as i,
            b.loop(column, b.minimum(column + width, block.columns)) as j,
        ):
            result = Variable(totals[(i - row) * width + (j - column)])
            with b.when(block.has_bias):
                result.set(result.get() + widen(block.bias.at(i, j).load(), dtype))
            block.out.at(i, j).store(elements.encode(result.get(), dtype))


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
