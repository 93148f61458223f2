"""The product of a CSR matrix and a dense one.

A row of the result is summed in registers, a panel of columns at a time. The time goes in waiting
for the dense rows that the indices name, so those are fetched some entries ahead.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight import Tensor
from rushlight.plugin import memory
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.elements import STORED, decode, encode, name_of
from rushlight_cpu_llvm.gemm.matrix import sum_vector
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import I64, U64, Pointer, Value

_DTYPES = ("float16", "bfloat16", "float32", "float64")
_MOST_VECTORS = 8  # in a panel
_AHEAD = 32  # entries
_LINE_BYTES, _NEAR_BYTES = 64, 1 << 20  # of a dense matrix that stays in a core's own cache
_LONG_ROW = 32  # entries
_SUM_BLOCK = 512  # terms that are summed apart from the total, to keep rounding errors small
_WORK_PER_TASK, _MOST_TASKS = 1 << 14, 1024
_BAD_STARTS, _BAD_INDEX = 1, 2


class _Variant(NamedTuple):
    dtype: str
    index_dtype: str
    lanes: int
    vectors: int
    chains: int  # sums that take a row's entries in turn, to hide the latency of an addition
    prefetches: bool


def _first_row(starts: Pointer, rows: Value, work: Value) -> Value:
    """The first row with so much work before it, where a row and an entry each count as one."""
    b = rows.builder
    low, high = Variable(b.constant(0, I64)), Variable(rows)
    with b.repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        is_early = starts[middle].to(I64) + middle < work
        low.set(b.select(is_early, middle + 1, low.get()))
        high.set(b.select(is_early, high.get(), middle))
    return low.get()


def _emit(variant: _Variant, task: launcher.Task) -> None:
    """Each index is read once and checked before it is followed, so that none can do harm."""
    b, (dtype, index_dtype, lanes, vectors, chains, prefetches) = task.builder, variant
    rows, count, depth, width, stride, share, tasks = (task.parameters[i] for i in range(7))
    out, values, dense = (task.array(position, STORED[dtype]) for position in (0, 3, 4))
    starts, indices = (task.array(position, STORED[index_dtype]) for position in (1, 2))
    width = b.constant(1, I64) if lanes == 1 else width  # so that the loop over panels folds away
    zero = b.constant(0, sum_vector(dtype, b.target).vector(lanes))
    panel_bytes = vectors * lanes * STORED[dtype].size

    def add_term(entry: Value, columns: list[Value], sums: list[Variable]) -> None:
        if prefetches:
            soon = dense + (indices[b.minimum(entry + _AHEAD, count - 1)].to(I64) * stride)
            for byte in range(0, panel_bytes, _LINE_BYTES):
                (soon + columns[0] + byte // STORED[dtype].size).prefetch()
        index = indices[entry].to(I64)
        with b.when(index.bitcast(U64) >= depth.bitcast(U64), likely=False):
            b.give(_BAD_INDEX)
        factor, source = decode(values[entry], dtype), dense + index * stride
        for total, column in zip(sums, columns, strict=True):
            term = decode((source + column).load(lanes), dtype)
            total.set(b.multiply_add(term, factor, total.get()))

    def add_terms(first: Value, stop: Value, columns: list[Value], totals: list[Variable]) -> None:
        sums = [[Variable(zero) for _ in columns] for _ in range(chains)]
        whole = stop - ((stop - first) & chains - 1)
        with b.loop(first, whole, chains) as entry:
            for chain in range(chains):
                add_term(entry + chain, columns, sums[chain])
        with b.loop(whole, stop) as entry:
            add_term(entry, columns, sums[0])
        for total, *parts in zip(totals, *sums, strict=True):
            total.set(total.get() + functools.reduce(operator.add, [x.get() for x in parts]))

    with b.when(starts[0].ne(0) | starts[rows].to(I64).ne(count), likely=False):
        b.give(_BAD_STARTS)
    top, bottom = (_first_row(starts, rows, (task.index + n) * share) for n in (0, 1))
    # Even if the starts do not rise, these bounds leave no row out, and so none unchecked.
    top, bottom = (
        b.select(task.index.eq(0), 0, top),
        b.select(task.index.eq(tasks - 1), rows, bottom),
    )
    with b.loop(top, bottom) as row:
        first, stop = starts[row].to(I64), starts[row + 1].to(I64)
        with b.when((first < 0) | (stop < first) | (stop > count), likely=False):
            b.give(_BAD_STARTS)
        with b.loop(0, width, vectors * lanes) as panel:
            # A vector that would overhang the edge moves back, and does some columns again.
            columns = [b.minimum(panel + at * lanes, width - lanes) for at in range(vectors)]
            totals = [Variable(zero) for _ in columns]
            with b.loop(first, stop, _SUM_BLOCK) as block:
                add_terms(block, b.minimum(block + _SUM_BLOCK, stop), columns, totals)
            for total, column in zip(totals, columns, strict=True):
                (out + (row * width + column)).store(encode(total.get(), dtype))


def plan_product(
    starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor
) -> Callable[..., Any] | None:
    dtype, (depth, width) = name_of(dense.dtype), dense.shape
    rows, count = len(starts) - 1, len(values)
    is_packed = all(x.is_contiguous() for x in (starts, indices, values))
    has_whole_rows = width == 1 or dense.stride(1) == 1
    if not (dtype in _DTYPES and is_packed and has_whole_rows and rows and width):
        return None
    lanes = min(sum_vector(dtype, host_target()).lanes, 1 << width.bit_length() - 1)
    needed = -(-width // lanes)
    panels = -(-needed // _MOST_VECTORS)
    chains = 4 if needed <= 2 and count >= _LONG_ROW * rows else 1
    is_far = dense.nbytes > _NEAR_BYTES
    variant = _Variant(dtype, name_of(starts.dtype), lanes, -(-needed // panels), chains, is_far)
    tasks = min(-(-(rows + count) * needed // _WORK_PER_TASK), _MOST_TASKS, rows)
    arrays = starts, indices, values, dense
    launch = launcher.bind(
        jit.load(f"sparse {variant}", launcher.task_function(functools.partial(_emit, variant))),
        [launcher.array_code(x.element_size(), not at) for at, x in enumerate((dense, *arrays))],
        [rows, count, depth, width, dense.stride(0), -(-(rows + count) // tasks), tasks],
        tasks=tasks,
    )

    def fill(out: Tensor, starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> None:
        status = launch(
            *memory(out), *memory(starts), *memory(indices), *memory(values), *memory(dense)
        )
        if status & _BAD_STARTS:
            raise RuntimeError(
                f"compressed indices must rise from 0 to the number of values, {count}"
            )
        if status:
            raise IndexError(f"a sparse matrix has an index that is out of range for size {depth}")

    return fill
