"""Copying a block of any layout and dtype into the panels that the tile reads."""

from __future__ import annotations

import enum
import functools

from rushlight_cpu_llvm import elements, jit
from rushlight_cpu_llvm.builder import Module
from rushlight_cpu_llvm.gemm.matrix import MATRIX, Matrix, panel_width, sum_vector, widen
from rushlight_cpu_llvm.values import I64, Pointer, Value

# Rows that are copied side by side, so that reads and writes both come in long runs.
BAND_ROWS = 8


class Layout(enum.IntEnum):
    """What is contiguous in a matrix."""

    ROWS = enum.auto()
    COLUMNS = enum.auto()
    NOTHING = enum.auto()


def layout_of(row_stride: int, column_stride: int) -> Layout:
    if column_stride == 1:
        return Layout.ROWS
    return Layout.COLUMNS if row_stride == 1 else Layout.NOTHING


def pack(
    panels: Matrix, source: Matrix, rows: Value, columns: Value, dtype: str, layout: Layout
) -> None:
    """Widen ``source`` into panels. Copies of its last column pad them to whole vectors."""
    b = rows.builder
    vector = sum_vector(dtype, b.target)
    lanes, width = vector.lanes, panel_width(vector, b.target)
    copied = columns & -lanes if layout is Layout.ROWS else b.constant(0, I64)

    def place(row: Value | int, column: Value) -> Pointer:
        return panels.at(row, column >> width.bit_length() - 1) + (column & width - 1)

    if layout is Layout.ROWS:
        in_panels = columns & -width
        with b.loop(0, rows, BAND_ROWS) as band:
            for first, last, count in (0, in_panels, width), (in_panels, copied, lanes):
                with (
                    b.loop(first, last, count) as column,
                    b.loop(band, b.minimum(band + BAND_ROWS, rows)) as row,
                ):
                    run, target = source.at(row, 0) + column, place(row, column)
                    for at in range(0, count, lanes):
                        (target + at).store(widen((run + at).load(lanes), dtype))

    with b.loop(copied, columns, lanes) as column:
        starts = [source.at(0, b.minimum(column + lane, columns - 1)) for lane in range(lanes)]
        packed = panels._replace(start=place(0, column))
        side = 16 // vector.size
        transposed = rows & -side if layout is Layout.COLUMNS else b.constant(0, I64)
        if layout is Layout.COLUMNS:
            with b.loop(0, transposed, side) as row:
                runs = [widen((start + row).load(side), dtype) for start in starts]
                for offset, value in enumerate(transpose(runs)):
                    packed.at(row + offset, 0).store(value)
        with b.loop(transposed, rows) as row:
            gathered = b.constant(0, source.start.element.vector(lanes))
            for lane, start in enumerate(starts):
                gathered = gathered.with_lane(lane, start[row * source.row_stride])
            packed.at(row, 0).store(widen(gathered, dtype))


def transpose(runs: list[Value]) -> list[Value]:
    """Turn one 128-bit run for each lane into one vector for each place in a run.

    Runs are joined as they are loaded, so that no shuffle crosses a 128-bit boundary.
    """
    side, lanes = runs[0].type.lanes, len(runs)
    vectors = [_join(runs[first::side]) for first in range(side)]
    low = [at // side * side + at % side // 2 + at % 2 * lanes for at in range(lanes)]
    high = [lane + side // 2 for lane in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [left.shuffle(half, right) for left, right in pairs for half in (low, high)]
    return vectors


def _join(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    left, right = _join(parts[: len(parts) // 2]), _join(parts[len(parts) // 2 :])
    return left.shuffle(list(range(2 * left.type.lanes)), right)


def store_row(out: Pointer, sums: Pointer, columns: Value, dtype: str) -> None:
    """The way back: round a run of sums to ``dtype``."""
    b = columns.builder
    lanes = sum_vector(dtype, b.target).lanes
    whole = columns & -lanes
    for start, stop, count in (0, whole, lanes), (whole, columns, 1):
        with b.loop(start, stop, count) as column:
            (out + column).store(elements.encode((sums + column).load(count), dtype))


@functools.cache
def load_pack(dtype: str, layout: Layout) -> int:
    """The address of the function that ``generate_pack`` defines."""
    generate = functools.partial(generate_pack, dtype, layout)
    return jit.load(f"gemm pack {dtype} {layout.name}", generate)


def generate_pack(dtype: str, layout: Layout, module: Module, name: str) -> None:
    """Define ``pack(*panels, *source, rows, columns)``."""
    with module.function(name, None, *MATRIX * 2, I64, I64, exported=True) as b:
        arguments = iter(b.arguments)
        panels = Matrix.take(arguments, sum_vector(dtype, b.target).vector(1))
        source = Matrix.take(arguments, elements.STORED[dtype])
        rows, columns = arguments
        pack(panels, source, rows, columns, dtype, layout)
