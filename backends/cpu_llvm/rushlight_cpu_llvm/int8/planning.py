"""Choosing a kernel for the sizes, and cutting the result into tasks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from rushlight import Tensor, float32
from rushlight.plugin import memory
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.gemm.planning import LONG_WORK, TASK_WORK, ceiling
from rushlight_cpu_llvm.int8 import blocks, dots, panels
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import F32, I16

PACKING_ROWS = 5  # packing a weight costs as much as multiplying so many rows by it
ADDING_UP = 100  # and a dot product's lanes cost as much to add up as so many terms
BLOCK_ROWS = 40 * panels.HEIGHT  # so many repay packing the weight again
CACHED_BYTES = 16 << 10  # of the rows that ``dots`` reads for every column

_SIGNATURE = [
    launcher.array_code(1 if at == blocks.WEIGHT else F32.size, written=at == blocks.OUT)
    for at in blocks.ARRAYS
]


def plan_linear(
    input: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor | None, bias: Tensor | None
) -> Callable[..., None] | None:
    (n, k), m = weight.shape, math.prod(input.shape[:-1])
    operands = input, weight, scales, zero_points, bias
    is_dense = all(x is None or x.is_contiguous() for x in operands)
    is_too_small = k < blocks.short_lanes(host_target()) or not m * n
    if not is_dense or is_too_small or input.dtype is not float32:
        return None
    launch = _launch(m, n, k, zero_points is not None, bias is not None)

    def fill(out: Tensor, x: Tensor, weight: Tensor, scales: Tensor, zeros: Any, bias: Any) -> None:
        spare = memory(scales)  # stands in for what is absent, and is then never read
        launch(
            *memory(out),
            *memory(x),
            *memory(weight),
            *spare,
            *(spare if zeros is None else memory(zeros)),
            *(spare if bias is None else memory(bias)),
        )

    return fill


def _launch(m: int, n: int, k: int, has_zero_points: bool, has_bias: bool) -> launcher.Launch:
    lanes, width = blocks.short_lanes(host_target()), blocks.panel_width(host_target())
    padded, work = ceiling(k, lanes) * lanes, (m + 4) * (n + 16) * k // 2
    threads = max(1, min(launcher.thread_count(), work // TASK_WORK))
    if n >= width and m * (k // 8 + ADDING_UP) > PACKING_ROWS * k:
        height, most_rows = panels.HEIGHT, BLOCK_ROWS
    else:
        height = m if m <= 2 else 4
        most_rows = m if m < n else max(height, CACHED_BYTES // (padded * I16.size))
    row_blocks = ceiling(m, most_rows)
    if m > n or row_blocks >= threads:  # a cut between columns has the same rows rounded again
        row_blocks = ceiling(row_blocks, threads) * threads
    rows = ceiling(m, row_blocks * height) * height
    row_blocks = ceiling(m, rows)
    parts = threads // math.gcd(threads, row_blocks) if row_blocks < 4 * threads else 1
    columns = ceiling(n, parts * width) * width
    sizes = m, n, k, padded, rows, columns, has_zero_points, has_bias  # a ``Sizes``
    tasks = row_blocks * ceiling(n, columns)
    scratch = (width + rows) * padded * I16.size + 2 * rows * F32.size
    return launcher.bind(_load(height), _SIGNATURE, sizes, tasks, scratch, work > LONG_WORK)


def generator(height: int) -> jit.Generator:
    """The kernel whose tiles have so many rows."""
    is_packed = height == panels.HEIGHT
    return launcher.task_function(
        panels.emit if is_packed else functools.partial(dots.emit, height)
    )


@functools.cache
def _load(height: int) -> int:
    return jit.load(f"int8 linear {height}", generator(height))
