"""The register tile, and the product of two blocks that is made of such tiles."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from rushlight_cpu_llvm import elements, jit
from rushlight_cpu_llvm.builder import Module, Variable
from rushlight_cpu_llvm.gemm.matrix import MATRIX, Matrix, first_lanes, widen
from rushlight_cpu_llvm.values import I64, POINTER, Pointer, Type, Value

HEIGHTS = (6, 4, 2, 1)  # any number of rows is a sum of these, so no row is computed in vain
PREFETCHED_ROWS = 8

Sums = list[list[Variable]]


def multiply_tile(
    a: Matrix,
    panel: Matrix,
    depth: Value,
    vector: Type,
    height: int,
    vectors: int,
    stored: str | None = None,
) -> Sums:
    """``height`` rows of ``a`` times the first ``vectors`` of a panel's rows, in registers.

    A panel that is still of a narrower dtype, ``stored``, is widened as it is read.
    """
    b = depth.builder
    a_rows = [_opaque(a.at(row, 0)) for row in range(height)]
    sums = [[Variable(b.constant(0, vector)) for _ in range(vectors)] for _ in a_rows]
    with b.loop(0, depth) as step:
        a_offset, panel_row = step * a.column_stride, panel.start + step * panel.row_stride
        factors = [(panel_row + at * vector.lanes).load(vector.lanes) for at in range(vectors)]
        if stored:
            factors = [widen(factor, stored) for factor in factors]
        if height == HEIGHTS[0]:  # the first tile to read a panel, which may not be packed
            ahead = panel_row + panel.row_stride * PREFETCHED_ROWS
            for at in range(0, vectors * vector.lanes, 64 // ahead.element.size):
                (ahead + at).prefetch()
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            scale = a_row[a_offset].splat(vector.lanes)
            for factor, total in zip(factors, row_sums, strict=True):
                total.set(b.multiply_add(scale, factor, total.get()))
    return sums


def _opaque(pointer: Pointer) -> Pointer:
    """The same address. If LLVM sees that rows are evenly spaced, it spends an addition on each."""
    b = pointer.address.builder
    return Pointer(b.call("llvm.ptrmask.p0.i64", POINTER, pointer, -1), pointer.element)


def places(
    sums: Sums, matrix: Matrix, last_mask: Value | None
) -> Iterator[tuple[Variable, Pointer, Value | None]]:
    """Each sum, its place in a matrix with contiguous rows, and the lanes that exist there."""
    for row, row_sums in enumerate(sums):
        start = matrix.start + matrix.row_stride * row
        for index, total in enumerate(row_sums):
            mask = last_mask if total is row_sums[-1] else None
            yield total, start + index * total.type.lanes, mask


@functools.cache
def load_product(vector: Type, vectors: int, ragged: bool, stored: str | None = None) -> int:
    """The address of the function that ``generate_product`` defines."""
    generate = functools.partial(generate_product, vector, vectors, ragged, stored=stored)
    return jit.load(f"gemm product {vector} {vectors} {ragged} {stored}", generate)


def generate_product(
    vector: Type, vectors: int, ragged: bool, module: Module, name: str, stored: str | None = None
) -> None:
    """Define ``product(*out, *addend, *a, *panels, rows, columns, depth)``.

    It sets ``out = addend + a @ panels``, where the addend may be null or ``out`` itself, and both
    have contiguous rows. The columns are whole panels of ``vectors`` vectors; or, if ``ragged``,
    one such panel whose last vector is partly padding.
    """
    with module.function(name, None, *MATRIX * 4, I64, I64, I64, exported=True) as b:
        arguments = iter(b.arguments)
        out, addend, a, panels = (Matrix.take(arguments, vector.vector(1)) for _ in range(4))
        if stored:
            panels = panels._replace(start=panels.start.cast(elements.STORED[stored]))
        rows, columns, depth = arguments
        width = vectors * vector.lanes
        mask = first_lanes(columns - (width - vector.lanes), vector) if ragged else None
        done = Variable(b.constant(0, I64))

        def fits(height: int) -> Value:
            left = rows - done.get()
            # Two rows have too few sums to hide the latency of an FMA, so 8 is 4 + 4, not 6 + 2.
            return (left >= height) & left.ne(8) if height == 6 else left >= height

        for height in HEIGHTS:
            with b.repeat(functools.partial(fits, height)):
                row = done.get()
                with b.loop(0, (columns + (width - 1)) // width) as index:
                    panel, column = panels.moved(0, index), index * width
                    left = a.moved(row, 0)
                    sums = multiply_tile(left, panel, depth, vector, height, vectors, stored)
                    # Adding the addend last makes a sum over several blocks a blocked sum.
                    with b.when(addend.start.to_integer().ne(0)):
                        for total, place, lanes in places(sums, addend.moved(row, column), mask):
                            total.set(total.get() + place.load(vector.lanes, lanes))
                    for total, place, lanes in places(sums, out.moved(row, column), mask):
                        place.store(total.get(), lanes)
                done.set(row + height)
