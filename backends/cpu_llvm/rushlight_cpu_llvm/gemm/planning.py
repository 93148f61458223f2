"""Choosing a kernel for a product's sizes and strides, and cutting it into blocks and tasks."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.gemm import dots, tiled
from rushlight_cpu_llvm.gemm.blocks import Grid
from rushlight_cpu_llvm.gemm.matrix import panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import Layout, load_pack
from rushlight_cpu_llvm.gemm.tile import load_product
from rushlight_cpu_llvm.launcher import Launch
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import Type

TASK_WORK = 1 << 17  # multiply-adds that repay another thread: about 3 microseconds
LONG_WORK = 1 << 22  # and that repay releasing the GIL
BLOCK_DEPTH = 256
PACKED_BYTES = 256 << 10  # a packed block of B stays in the second-level cache
STAGE_ROWS = 240
STREAMED_ROWS = 6
STREAMED_DEPTH = 8
PACK_A = 1 << 30

Strides = tuple[int, ...]


class _Kernel(NamedTuple):
    address: int
    row_blocks: int
    column_blocks: int
    parameters: tuple[int, ...] = ()
    scratch_bytes: int = 0


def plan_gemm(
    dtype: str,
    batch: tuple[int, ...],
    m: int,
    n: int,
    k: int,
    out: Strides,
    a: Strides,
    b: Strides,
    bias: Strides | None = None,
) -> Launch:
    """Plan ``out[..., m, n] = a[..., m, k] @ b[..., k, n] + bias[..., m, n]``.

    Each operand is given by its strides in elements, and ``out`` has contiguous rows. The launch
    takes a buffer and an offset for each of them, in this order.
    """
    has_bias = bias is not None
    bias = bias or out
    dimensions: list[int] = []
    count = 1
    for at in reversed(range(len(batch))):
        if batch[at] > 1:
            dimensions += batch[at], out[at], a[at], b[at], bias[at]
            count *= batch[at]
    out, a, b, bias = out[-2:], a[-2:], b[-2:], bias[-2:]

    # A thin product is bound by memory, so count each element read as a few multiply-adds.
    work = count * (m + 4) * (n + 4) * (k + 4)
    threads = max(1, min(launcher.thread_count(), work // TASK_WORK))
    parts = threads // math.gcd(threads, count) if count < 4 * threads else 1
    if _suits_dots(dtype, m, n, k, a, b):
        kernel = _plan_dots(dtype, m, n, parts)
    else:
        kernel = _plan_tiled(dtype, m, n, k, a, b, bias, parts)

    blocks = count * kernel.row_blocks * kernel.column_blocks
    tasks = min(blocks, 4 * threads) if threads > 1 else 1
    rank = len(dimensions) // 5
    grid = Grid(m, n, k, has_bias, rank, kernel.row_blocks, kernel.column_blocks, blocks, tasks)
    parameters = (*grid, *out, *a, *b, *bias, *kernel.parameters, *dimensions)
    signature = _signature(dtype, has_bias)
    return launcher.bind(
        kernel.address, signature, parameters, tasks, kernel.scratch_bytes, work > LONG_WORK
    )


def _suits_dots(dtype: str, m: int, n: int, k: int, a: Strides, b: Strides) -> bool:
    thin = min(m, n)
    return a[1] == b[0] == 1 and thin <= 12 and k >= 16 * thin and "float" in dtype


def _plan_dots(dtype: str, m: int, n: int, parts: int) -> _Kernel:
    height, width = (
        (1, 1)
        if m == n == 1
        else (1, 4)
        if m == 1
        else (4, 1)
        if n == 1
        else (2, 4)
        if m == 2
        else (4, 3)
    )
    blocks = _split(-(-m // height), -(-n // width), height, width, parts)
    return _Kernel(dots.load(dtype, height, width), *blocks)


def _plan_tiled(
    dtype: str, m: int, n: int, k: int, a: Strides, b: Strides, bias: Strides, parts: int
) -> _Kernel:
    vector, width, widened = _vector_of(dtype)
    staged = widened or (bias[1] != 1 and n > 1)
    b_in_place = b[1] == 1 and m <= STREAMED_ROWS and not widened
    packs_a = widened or (a[1] != 1 and n >= PACK_A)

    rounds = (
        -(-k // (min(BLOCK_DEPTH, max(STREAMED_DEPTH, 4096 // n)) if b_in_place else BLOCK_DEPTH))
        or 1
    )
    depth = -(-k // (rounds * vector.lanes)) * vector.lanes or 1
    pairs, panels = -(-m // 2), -(-n // width)
    row_blocks, column_blocks = _split(pairs, panels, 2, width, parts)
    most_panels = PACKED_BYTES // (max(depth, 64) * width * vector.size)
    column_blocks *= -(-panels // (column_blocks * most_panels))
    if staged:
        row_blocks *= -(-m // (row_blocks * STAGE_ROWS))

    columns = -(-panels // column_blocks) * width
    strip_offset = depth * (width if b_in_place else columns)
    stage_offset = strip_offset + packs_a * tiled.STRIP_ROWS * depth
    scratch = stage_offset + staged * -(-pairs // row_blocks) * 2 * columns
    recipe = tiled.Recipe(
        load_product(vector, width // vector.lanes, False) if n >= width else 0,
        load_product(vector, -(-(n % width) // vector.lanes), True) if n % width else 0,
        load_pack(dtype, _layout(a)) if packs_a else 0,
        load_pack(dtype, _layout(b)),
        load_pack(dtype, _layout(bias)) if staged else 0,
        b_in_place,
        depth,
        strip_offset,
        stage_offset,
    )
    address = tiled.load(dtype, staged)
    return _Kernel(address, row_blocks, column_blocks, recipe, scratch * vector.size)


def _split(rows: int, columns: int, height: int, width: int, parts: int) -> tuple[int, int]:
    """Cut a grid of tiles into blocks that are nearly square, to read each operand least."""
    row_blocks = column_blocks = 1
    for factor in _prime_factors(parts):
        taller = rows * height * column_blocks > columns * width * row_blocks
        if taller or columns < column_blocks * factor:
            row_blocks = min(rows, row_blocks * factor)
        else:
            column_blocks *= factor
    return row_blocks, column_blocks


def _layout(strides: Strides) -> Layout:
    return Layout.ROWS if strides[1] == 1 else Layout.COLUMNS if strides[0] == 1 else Layout.NOTHING


@functools.cache
def _prime_factors(number: int) -> tuple[int, ...]:
    """The largest first."""
    least = next((factor for factor in range(2, number + 1) if number % factor == 0), None)
    return (*_prime_factors(number // least), least) if least else ()


@functools.cache
def _vector_of(dtype: str) -> tuple[Type, int, bool]:
    """The vector of sums, the width of a panel, and whether elements are narrower than sums."""
    vector = sum_vector(dtype, host_target())
    return vector, panel_width(vector, host_target()), elements.STORED[dtype].bits < vector.bits


@functools.cache
def _signature(dtype: str, has_bias: bool) -> tuple[int, ...]:
    size = elements.STORED[dtype].size
    return tuple(launcher.array_code(size, written=at == 0) for at in range(3 + has_bias))
