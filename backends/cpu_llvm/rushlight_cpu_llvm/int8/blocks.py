"""What both kernels share: a task's block of the result, its rounded rows, and their products."""

from __future__ import annotations

import operator
from typing import NamedTuple

from rushlight_cpu_llvm import launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.target import Target
from rushlight_cpu_llvm.values import F32, I8, I16, I32, Pointer, Value

OUT, INPUT, WEIGHT, SCALES, ZERO_POINTS, BIAS = ARRAYS = range(6)
EXACT_PAIRS = 256  # a product is below 2**22, so a lane of int32 holds so many pairs of them

_LARGEST = 32767
_LEAST_STEP = 2.0**-126  # so that its reciprocal is finite
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_PAIRED = {
    "sse": "llvm.x86.sse2.pmadd.wd",
    "avx2": "llvm.x86.avx2.pmadd.wd",
    "avx512": "llvm.x86.avx512.pmaddw.d.512",
}


class Sizes(NamedTuple):
    """The kernels' parameters. A task has ``rows`` by ``columns`` of the result."""

    m: Value
    n: Value
    k: Value
    padded: Value  # the length of a rounded row: k, in whole vectors
    rows: Value
    columns: Value
    has_zero_points: Value
    has_bias: Value


def short_lanes(target: Target) -> int:
    return target.vector_bytes // I16.size


def paired_products(left: Value, right: Value) -> Value:
    """The products of int16 lanes, with neighbours added: half as many lanes of int32."""
    b, lanes = left.builder, left.type.lanes
    if b.target.name in _PAIRED:
        return b.call(_PAIRED[b.target.name], I32.vector(lanes // 2), left, right)
    products = left.to(I32) * right.to(I32)
    even, odd = (products.shuffle(list(range(first, lanes, 2))) for first in (0, 1))
    return even + odd


class Block:
    """Rounds the task's rows into scratch memory.

    The last vector of a row ends where the row does, with zeros for what the one before it holds.
    The weight is read in the same way, so no load needs a mask.
    """

    def __init__(self, task: launcher.Task) -> None:
        b = self.builder = task.builder
        sizes = self.sizes = Sizes(*[task.parameters[at] for at in range(len(Sizes._fields))])
        self._task, self.lanes = task, short_lanes(b.target)
        across = (sizes.n + sizes.columns - 1) // sizes.columns
        self._top, self.left = (
            task.index // across * sizes.rows,
            task.index % across * sizes.columns,
        )
        self.rows = b.minimum(sizes.m - self._top, sizes.rows)
        self.right = b.minimum(self.left + sizes.columns, sizes.n)
        self.spare = task.scratch.cast(I16)  # a panel's worth, which keeps all else aligned
        self._rounded = self.spare + sizes.padded * panel_width(b.target)
        self._steps = self.input(sizes.rows).cast(F32)
        self._totals = self._steps + sizes.rows
        with b.loop(0, self.rows) as row:
            self._round(row)

    def input(self, row: Value) -> Pointer:
        return self._rounded + row * self.sizes.padded

    def weight(self, column: Value) -> Pointer:
        return self._task.array(WEIGHT, I8) + column * self.sizes.k

    def out(self, row: Value, column: Value) -> Pointer:
        return self._task.array(OUT, F32) + ((self._top + row) * self.sizes.n + column)

    def source(self, at: Value) -> Value:
        """Where the vector at that place of a rounded row comes from."""
        return self.builder.minimum(at, self.sizes.k - self.lanes)

    def _round(self, row: Value) -> None:
        b, k, lanes = self.builder, self.sizes.k, self.lanes
        floats, target = self._task.array(INPUT, F32) + (self._top + row) * k, self.input(row)
        # The bits of magnitudes are in their order, with NaN above all, so it reaches the result.
        largest = Variable(b.constant(0, I32.vector(lanes)))
        with b.loop(0, k, lanes) as at:
            magnitudes = abs((floats + self.source(at)).load(lanes))
            largest.set(b.maximum(largest.get(), magnitudes.bitcast(I32)))
        step = largest.get().fold(b.maximum).bitcast(F32) / _LARGEST
        self._steps[row] = step = b.select(step < _LEAST_STEP, _LEAST_STEP, step)
        inverse, last = 1 / step, self.sizes.padded - lanes

        def rounded(at: Value) -> Value:
            return ((floats + at).load(lanes) * inverse + _ROUNDER).bitcast(I32).to(I16)

        with b.loop(0, last, lanes) as at:
            (target + at).store(rounded(at))
        is_repeated = b.constants(range(lanes), I16) < (self.sizes.padded - k).to(I16)
        (target + last).store(b.select(is_repeated, 0, rounded(k - lanes)))
        with b.when(self.sizes.has_zero_points.ne(0)):
            total = Variable(b.constant(0, F32.vector(lanes)))
            with b.loop(0, k, lanes) as at:
                total.set(total.get() + (target + at).load(lanes).to(F32))
            self._totals[row] = total.get().fold(operator.add)

    def store(self, row: Value, column: Value, sums: Value) -> None:
        """Turn the sums of neighbouring columns into the layer's results."""
        b, value = self.builder, Variable(sums)

        def of_columns(array: int) -> Value:
            return (self._task.array(array, F32) + column).load(sums.type.lanes)

        with b.when(self.sizes.has_zero_points.ne(0)):
            value.set(value.get() - of_columns(ZERO_POINTS) * self._totals[row])
        value.set(value.get() * of_columns(SCALES) * self._steps[row])
        with b.when(self.sizes.has_bias.ne(0)):
            value.set(value.get() + of_columns(BIAS))
        self.out(row, column).store(value.get())


def panel_width(target: Target) -> int:
    """Two vectors of sums."""
    return 2 * target.vector_bytes // I32.size
