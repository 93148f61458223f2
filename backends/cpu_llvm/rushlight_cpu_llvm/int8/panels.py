"""The kernel for many rows: the float kernel's register tile, with a pair of int16 for a float."""

from __future__ import annotations

from rushlight_cpu_llvm import launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.int8.blocks import EXACT_PAIRS, Block, paired_products, panel_width
from rushlight_cpu_llvm.renderer.tiles import transposed
from rushlight_cpu_llvm.values import F32, I16, I32, Pointer, Type, Value

HEIGHT = 6


def emit(task: launcher.Task) -> None:
    """The last panel is moved left to fit, and a tile that overhangs takes the last row again."""
    block = Block(task)
    b, panel = block.builder, block.spare.cast(I32)
    width, lanes = panel_width(b.target), block.lanes // 2
    totals = b.array(F32, HEIGHT * width)
    with b.loop(block.left, block.right, width) as place:
        first = b.minimum(place, block.right - width)
        _pack(block, first, panel)
        with b.loop(0, block.rows, HEIGHT) as top:
            rows = [block.input(b.minimum(top + at, block.rows - 1)) for at in range(HEIGHT)]
            _multiply(block, [row.cast(I32) for row in rows], panel, totals)
            with b.loop(top, b.minimum(top + HEIGHT, block.rows)) as row:
                sums = (totals + (row - top) * width).load(2 * lanes)
                block.store(row, first, sums)


def _pack(block: Block, first: Value, panel: Pointer) -> None:
    """Widen the weights of a panel's columns, and give each pair of them along k a row."""
    b, lanes = block.builder, block.lanes // 2
    width = panel_width(b.target)
    with b.loop(0, width, lanes) as column, b.loop(0, block.sizes.padded, block.lanes) as at:
        runs = [block.weight(first + column + each) + block.source(at) for each in range(lanes)]
        for run in runs:
            (run + width * block.sizes.k).prefetch()
        pairs = [_as(run.load(block.lanes).to(I16), I32) for run in runs]
        for number, vector in enumerate(transposed(pairs)):
            (panel + (((at >> 1) + number) * width + column)).store(vector)


def _multiply(block: Block, rows: list[Pointer], panel: Pointer, totals: Pointer) -> None:
    b, lanes, depth = block.builder, block.lanes // 2, block.sizes.padded >> 1
    places = [totals + at * lanes for at in range(2 * HEIGHT)]
    for place in places:
        place.store(b.constant(0, F32.vector(lanes)))
    with b.loop(0, depth, EXACT_PAIRS) as start:
        sums = [Variable(b.constant(0, I32.vector(lanes))) for _ in places]
        with b.loop(start, b.minimum(start + EXACT_PAIRS, depth)) as step:
            factors = [_as((panel + (2 * step + at) * lanes).load(lanes), I16) for at in range(2)]
            for at, row in enumerate(rows):
                pair = _as(row[step].splat(lanes), I16)
                for factor, total in zip(factors, sums[2 * at :], strict=False):
                    total.set(total.get() + paired_products(pair, factor))
        for place, total in zip(places, sums, strict=True):
            place.store(place.load(lanes) + total.get().to(F32))


def _as(vector: Value, lane: Type) -> Value:
    """The same bits, in lanes of another size."""
    type = lane.vector(vector.type.lanes * vector.type.bits // lane.bits)
    return Value(vector.builder, vector.builder.ir.bitcast(vector.ir, type.llvm), type)
