"""Choosing a kernel for a product's sizes and strides, and cutting it into blocks and tasks.

This runs for every new shape, so it packs plain tuples, and looks up all its code in one step.
"""

from __future__ import annotations

import functools
import math

from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.allocator import allocator
from rushlight_cpu_llvm.gemm import dots, tiled
from rushlight_cpu_llvm.gemm.blocks import OPERANDS
from rushlight_cpu_llvm.gemm.epilogue import Epilogue
from rushlight_cpu_llvm.gemm.matrix import panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import Layout, layout_of, load_pack
from rushlight_cpu_llvm.gemm.tile import load_product
from rushlight_cpu_llvm.launcher import Launch
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import Type

TASK_WORK = 1 << 17  # multiply-adds that repay another thread: about 3 microseconds of them
LONG_WORK = 1 << 22  # and that repay releasing the GIL
PACKED_BYTES = 256 << 10  # of B, which stay in the second-level cache
SHORT = 128  # so few rows of A are cheap to read again, and half that much of B is faster
BLOCK_DEPTH = 512  # a tile's rows of A stay in the first-level cache
STRIP_DEPTH = 128  # and so does a whole strip, where A is packed
STAGE_ROWS = 240
PACK_A_COLUMNS = 48  # so many repay packing an A whose rows are not contiguous
THIN = 12  # so few rows of A do not repay transposing B, if k is long
STREAMED_ROWS = 20  # nor do so few repay packing it
CACHED_ROWS = 64  # nor these, if B is small enough to be read a panel at a time
CACHED_BYTES = 1 << 20
# The hardware prefetches a few long runs at once, and best if they are far apart. So the fewest
# rows take that many rows of B from all over k, and each run goes on into the next row.
SPREAD_ROWS, RUNS = 5, 8

Strides = tuple[int, ...]
#: An address, the blocks of rows, of columns and of k, its own parameters, and its scratch bytes.
_Kernel = tuple[int, int, int, int, tuple[int, ...], int]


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
    *,
    epilogue: Epilogue | None = None,
) -> Launch:
    """Plan ``out[..., m, n] = a[..., m, k] @ b[..., k, n] + bias[..., m, n]``.

    Each operand is given by its strides in elements, and ``out`` has contiguous rows. The launch
    takes a buffer and an offset for each of them, in this order, and then the arguments of the
    epilogue's kernel. It returns that kernel's status.
    """
    has_bias, bias = bias is not None, bias or out
    if epilogue is not None:
        epilogue.check(len(batch) + 2)
    if batch:
        batch, m = _fold_batch(batch, m, b, (out, a, bias, *(epilogue[1] if epilogue else ())))

    thin = m if m < n else n
    by_dots = thin <= THIN and a[-1] == b[-2] == 1 and k >= 16 * thin and "float" in dtype
    # Both kernels stream B past a few rows of A, so few columns are computed as the transpose.
    swapped = n < m and (by_dots or n == out[-2] == 1)
    signature = _signature(dtype, has_bias)
    finish = 0
    last: list[int] = []
    if epilogue is not None:
        finish, arguments, last = epilogue.plan(batch, m, n, swapped, len(signature))
        signature += arguments
    if swapped:
        m, n = n, m
        out, a, b, bias = [(*x[:-2], x[-1], x[-2]) for x in (out, b, a, bias)]

    count = 1
    dimensions: list[int] = []
    for at, size in enumerate(batch):
        if size > 1:
            dimensions[:0] = size, out[at], a[at], b[at], bias[at]
            count *= size
    out, a, b, bias = out[-2:], a[-2:], b[-2:], bias[-2:]

    # A thin product is bound by memory, so each element counts as a few multiply-adds.
    work = count * (m + 4) * (n + 4) * (k + 4)
    threads = parts = 1
    if work >= 2 * TASK_WORK:
        threads = min(launcher.thread_count(), work // TASK_WORK)
        parts = threads // math.gcd(threads, count) if count < 4 * threads else 1
    if by_dots:
        kernel = _plan_dots(dtype, m, n, k, parts)
    else:
        kernel = _plan_tiled(dtype, m, n, k, a, b, bias if has_bias else None, parts)

    address, row_blocks, column_blocks, depth_blocks, own, scratch_bytes = kernel
    blocks = count * row_blocks * column_blocks * depth_blocks
    tasks = min(blocks, 8 * threads) if threads > 1 else 1
    counters_argument = partial_size = 0
    if depth_blocks > 1:
        counters_argument, signature = len(signature), signature + _WORKSPACE
        partial_size = _largest_block(dtype, m, n, row_blocks, column_blocks)
    parameters = (  # a ``Grid``, and what follows it
        m, n, k, has_bias, swapped, len(dimensions) // (1 + OPERANDS),
        row_blocks, column_blocks, depth_blocks, blocks, tasks,
        finish, counters_argument, partial_size,
        *out, *a, *b, *bias, *own, *dimensions, *last,
    )  # fmt: skip
    launch = launcher.bind(address, signature, parameters, tasks, scratch_bytes, work > LONG_WORK)
    if depth_blocks == 1:
        return launch
    workspace = allocator(blocks * partial_size * sums_of(dtype)[0].size)
    return lambda *args: launch(*args, bytearray(8 * blocks // depth_blocks), 0, workspace(), 0)


_WORKSPACE = (launcher.array_code(1, written=True),) * 2


def _fold_batch(
    batch: tuple[int, ...], m: int, b: Strides, others: tuple[Strides, ...]
) -> tuple[tuple[int, ...], int]:
    """Batch dimensions that share one B and continue the rows are more rows, packing B once."""
    for at in range(len(batch) - 1, -1, -1):
        if batch[at] > 1:
            for x in others:
                if b[at] or x[at] != m * x[-2]:
                    return batch[: at + 1], m
            m *= batch[at]
    return (), m


def _plan_dots(dtype: str, m: int, n: int, k: int, parts: int) -> _Kernel:
    height, width = (1, 1) if n == 1 else (m, 4) if m <= 2 else (4, 3)
    cuts = _split(m, n, k, height, width, parts) if parts > 1 else (1, 1, 1)
    return dots.load(dtype, height, width, cuts[2] > 1), *cuts, (), 0


def _plan_tiled(
    dtype: str, m: int, n: int, k: int, a: Strides, b: Strides, bias: Strides | None, parts: int
) -> _Kernel:
    lanes, width, size, widened = _dimensions_of(dtype)
    panels, b_bytes = -(-n // width), k * n * size
    # Rows that are a multiple of a KiB apart would evict one another from the cache.
    is_cached = SPREAD_ROWS < m <= CACHED_ROWS and b_bytes <= CACHED_BYTES and b[0] * size % 1024
    by_panel = b[1] == 1 and is_cached and not widened
    streams = b[1] == 1 and m <= STREAMED_ROWS and not by_panel
    spreads = streams and m <= SPREAD_ROWS and n >= 256
    packs_a = widened or (a[1] != 1 and n >= PACK_A_COLUMNS and not by_panel)

    row_blocks = column_blocks = depth_blocks = 1
    if parts > 1:
        row_blocks, column_blocks, depth_blocks = _split(
            m, n, k, tiled.ROW_UNIT, width, parts, streams, spreads
        )
    # Threads that stream update their sums so often that they must not keep them side by side.
    staged = depth_blocks == 1 and (
        widened or (bias is not None and bias[1] != 1 and n > 1) or (streams and parts > 1)
    )

    deepest = STRIP_DEPTH if packs_a else BLOCK_DEPTH
    if streams:
        deepest = RUNS if spreads else min(deepest, max(2 * RUNS, 4096 // n))
    depth = k + -k % 8 or 8
    if depth > deepest:
        depth = ceiling(k, ceiling(k, deepest) * 8) * 8
    if by_panel:
        column_blocks = panels if b_bytes > PACKED_BYTES // 16 else min(panels, column_blocks)
    else:
        kept = max(m, 8) if streams else max(depth, 32)  # rows of sums, or of packed B
        most_panels = PACKED_BYTES // (kept * width * size * (2 if m <= SHORT else 1)) or 1
        column_blocks = min(panels, column_blocks * -(-panels // (column_blocks * most_panels)))

    # Scratch memory holds packed B, a strip of A and the stage, each starting on a whole vector.
    in_place, columns = by_panel or streams, -(-panels // column_blocks) * width
    strip_offset, strip_stride = depth * (width if in_place else columns), depth + -depth % lanes
    scratch = stage_offset = strip_offset + packs_a * tiled.STRIP_ROWS * strip_stride
    if staged:
        row_blocks *= ceiling(m, row_blocks * STAGE_ROWS)
        scratch += _largest_block(dtype, m, n, row_blocks, column_blocks)
    address, functions = _load_tiled(
        dtype,
        n >= width,
        -(-(n % width) // lanes),
        (Layout.NOTHING if spreads else layout_of(*a)) if packs_a else None,
        layout_of(*b),
        layout_of(*bias) if staged and bias else None,
        in_place and widened,
        staged,
        depth_blocks > 1,
    )
    recipe = *functions, in_place, depth, spreads, strip_offset, strip_stride, stage_offset
    return address, row_blocks, column_blocks, depth_blocks, recipe, scratch * size


@functools.cache
def _load_tiled(
    dtype: str,
    has_panels: bool,
    edge_vectors: int,
    a: Layout | None,
    b: Layout,
    bias: Layout | None,
    widens_b: bool,
    staged: bool,
    cuts_depth: bool,
) -> tuple[int, tuple[int, ...]]:
    """The kernel, and the functions that its ``Recipe`` begins with."""
    vector, width, _ = sums_of(dtype)
    stored = dtype if widens_b else None
    return tiled.load(dtype, staged, cuts_depth), (
        load_product(vector, width // vector.lanes, False, stored) if has_panels else 0,
        load_product(vector, edge_vectors, True) if edge_vectors else 0,
        *[0 if layout is None else load_pack(dtype, layout) for layout in (a, b, bias)],
    )


def _split(
    m: int,
    n: int,
    k: int,
    height: int,
    width: int,
    parts: int,
    streams: bool = False,
    spreads: bool = False,
) -> tuple[int, int, int]:
    """How many blocks of rows, of columns and of k make about ``parts`` of whole tiles."""
    row_blocks = column_blocks = depth_blocks = 1
    for factor in _small_factors(parts):
        rows, columns, depth = m // row_blocks, n // column_blocks, k // depth_blocks
        # A cut across k reads nothing twice and keeps B's rows whole, but leaves sums to add up.
        if depth // factor >= (64 * rows if spreads else max(256, 4 * (rows + columns))):
            depth_blocks *= factor
        # A cut across the rows packs B twice. A cut between columns reads A twice, and leaves
        # threads writing side by side in every row.
        elif columns < width * factor or (
            not streams and depth * columns <= rows * (depth + columns // 4)
        ):
            row_blocks = min(ceiling(m, height), row_blocks * factor)
        else:
            column_blocks *= factor
    return row_blocks, column_blocks, depth_blocks


def _largest_block(dtype: str, m: int, n: int, row_blocks: int, column_blocks: int) -> int:
    """A bound on the sums in a block, with its rows padded to whole panels."""
    width = sums_of(dtype)[1]
    return (m // row_blocks + 8) * (ceiling(n, column_blocks * width) + 1) * width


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
def _dimensions_of(dtype: str) -> tuple[int, int, int, bool]:
    """The same in plain numbers: the lanes of a vector, the width, and the bytes of a sum."""
    vector, width, widened = sums_of(dtype)
    return vector.lanes, width, vector.size, widened


@functools.cache
def _signature(dtype: str, has_bias: bool) -> tuple[int, ...]:
    size = elements.STORED[dtype].size
    return tuple(launcher.array_code(size, written=at == 0) for at in range(3 + has_bias))
