"""Choosing a kernel for a product's sizes and strides, and cutting it into blocks and tasks."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.gemm import dots, tiled
from rushlight_cpu_llvm.gemm.blocks import OPERANDS, Grid
from rushlight_cpu_llvm.gemm.matrix import panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import layout_of, load_pack
from rushlight_cpu_llvm.gemm.tile import load_product
from rushlight_cpu_llvm.launcher import Launch
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import Type

TASK_WORK = 1 << 17  # multiply-adds that repay another thread: about 3 microseconds of them
LONG_WORK = 1 << 22  # and that repay releasing the GIL
PACKED_BYTES = 256 << 10  # of B, which stay in the second-level cache
BLOCK_DEPTH = 512  # a tile's rows of A stay in the first-level cache
STRIP_DEPTH = 128  # and so does a whole strip, where A is packed
STAGE_ROWS = 240
STREAMED_ROWS = 8  # so few rows of A do not repay packing B
THIN = 12  # nor do so few repay transposing it, if k is long
PACK_A_COLUMNS = 96  # so many repay packing an A whose rows are not contiguous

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
    has_bias, bias = bias is not None, bias or out
    outer = len(batch)
    # Batch dimensions that share one B and continue the rows are more rows, packing B only once.
    while outer and b[outer - 1] == 0 and all(x[outer - 1] == m * x[-2] for x in (out, a, bias)):
        outer -= 1
        m *= batch[outer]

    thin = min(m, n)
    by_dots = a[-1] == b[-2] == 1 and thin <= THIN and k >= 16 * thin and "float" in dtype
    # Both kernels stream B past a few rows of A, so few columns are computed as the transpose.
    swapped = n < m and (by_dots or n == out[-2] == 1)
    if swapped:
        m, n = n, m
        out, a, b, bias = ((*x[:-2], x[-1], x[-2]) for x in (out, b, a, bias))

    dimensions: list[int] = []
    for at in reversed(range(outer)):
        if batch[at] > 1:
            dimensions += batch[at], out[at], a[at], b[at], bias[at]
    count = math.prod(batch[:outer])
    out, a, b, bias = out[-2:], a[-2:], b[-2:], bias[-2:]

    # A thin product is bound by memory, so each element counts as a few multiply-adds.
    work = count * (m + 4) * (n + 4) * (k + 4)
    threads = min(launcher.thread_count(), work // TASK_WORK) or 1
    parts = threads // math.gcd(threads, count) if count < 4 * threads else 1
    if by_dots:
        kernel = _plan_dots(dtype, m, n, k, parts)
    else:
        kernel = _plan_tiled(dtype, m, n, k, a, b, bias if has_bias else None, parts)

    address, row_blocks, column_blocks, own, scratch_bytes = kernel
    rank, blocks = len(dimensions) // (1 + OPERANDS), count * row_blocks * column_blocks
    tasks = min(blocks, 8 * threads) if threads > 1 else 1
    grid = Grid(m, n, k, has_bias, swapped, rank, row_blocks, column_blocks, blocks, tasks)
    parameters = (*grid, *out, *a, *b, *bias, *own, *dimensions)
    signature = _signature(dtype, has_bias)
    return launcher.bind(address, signature, parameters, tasks, scratch_bytes, work > LONG_WORK)


def _plan_dots(dtype: str, m: int, n: int, k: int, parts: int) -> _Kernel:
    height, width = (1, 1) if n == 1 else (m, 4) if m <= 2 else (4, 3)
    return _Kernel(dots.load(dtype, height, width), *_split(m, n, k, height, width, parts))


def _plan_tiled(
    dtype: str, m: int, n: int, k: int, a: Strides, b: Strides, bias: Strides | None, parts: int
) -> _Kernel:
    vector, width, widened = sums_of(dtype)
    lanes, size = vector.lanes, vector.size
    streams_b = b[1] == 1 and m <= STREAMED_ROWS and not widened
    packs_a = widened or (a[1] != 1 and n >= PACK_A_COLUMNS)
    # Threads that stream update their sums so often that they must not keep them side by side.
    staged = widened or (bias is not None and bias[1] != 1 and n > 1) or (streams_b and parts > 1)

    deepest = STRIP_DEPTH if packs_a else BLOCK_DEPTH
    if streams_b:  # as few long rows at once as the hardware can prefetch
        deepest = min(deepest, max(8 if m < 4 else 16, 4096 // n))
    depth = ceiling(k, ceiling(k, deepest) * 8) * 8 if k else 8

    row_blocks, column_blocks = _split(m, n, k, tiled.ROW_UNIT, width, parts)
    panels, most_panels = ceiling(n, width), PACKED_BYTES // (max(depth, 32) * width * size)
    column_blocks = min(panels, column_blocks * ceiling(panels, column_blocks * most_panels))
    if staged:
        row_blocks *= ceiling(m, row_blocks * STAGE_ROWS)

    # Scratch memory holds packed B, a strip of A and the stage, each starting on a whole vector.
    columns = ceiling(panels, column_blocks) * width
    strip_offset = depth * (width if streams_b else columns)
    strip_stride = ceiling(depth, lanes) * lanes
    stage_offset = strip_offset + packs_a * tiled.STRIP_ROWS * strip_stride
    scratch = stage_offset + staged * (m // row_blocks + 2 * tiled.ROW_UNIT) * columns
    recipe = tiled.Recipe(
        load_product(vector, width // lanes, False) if n >= width else 0,
        load_product(vector, ceiling(n % width, lanes), True) if n % width else 0,
        load_pack(dtype, layout_of(*a)) if packs_a else 0,
        load_pack(dtype, layout_of(*b)),
        load_pack(dtype, layout_of(*bias)) if staged and bias else 0,
        streams_b,
        depth,
        strip_offset,
        strip_stride,
        stage_offset,
    )
    return _Kernel(tiled.load(dtype, staged), row_blocks, column_blocks, recipe, scratch * size)


def _split(m: int, n: int, k: int, height: int, width: int, parts: int) -> tuple[int, int]:
    """How many blocks of rows and of columns make about ``parts`` of whole tiles."""
    row_blocks = column_blocks = 1
    for factor in _small_factors(parts):
        rows, columns = m // row_blocks, n // column_blocks
        # A cut across the rows packs B twice. A cut between columns reads A twice, and leaves
        # threads writing side by side in every row.
        if k * columns <= rows * (k + columns // 4) or columns < width * factor:
            row_blocks = min(ceiling(m, height), row_blocks * factor)
        else:
            column_blocks *= factor
    return row_blocks, column_blocks


def ceiling(size: int, unit: int) -> int:
    return -(-size // unit)


@functools.cache
def _small_factors(parts: int) -> tuple[int, ...]:
    """Factors of at most ``parts``, largest first. A large prime would cut only slivers."""
    factors, rest = [], parts
    for prime in 7, 5, 3, 2:
        while rest % prime == 0:
            factors.append(prime)
            rest //= prime
    return tuple(factors) if rest == 1 else _small_factors(parts - 1)


@functools.cache
def sums_of(dtype: str) -> tuple[Type, int, bool]:
    """The vector of sums, the width of a panel, and whether elements are narrower than sums."""
    vector = sum_vector(dtype, host_target())
    return vector, panel_width(vector, host_target()), elements.STORED[dtype].bits < vector.bits


@functools.cache
def _signature(dtype: str, has_bias: bool) -> tuple[int, ...]:
    size = elements.STORED[dtype].size
    return tuple(launcher.array_code(size, written=at == 0) for at in range(3 + has_bias))
