"""Matrices as generated code sees them, and the vectors that their sums are kept in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.target import Target
from rushlight_cpu_llvm.values import I32, I64, POINTER, Pointer, Type, Value

MATRIX = (POINTER, I64, I64)  # the arguments that pass a Matrix to a function


class Matrix(NamedTuple):
    """An address and two strides, in elements.

    A matrix *of panels* has one column for each run of ``panel_width`` contiguous elements.
    Packed panels lie one after another; in a row-major matrix they lie side by side.
    """

    start: Pointer
    row_stride: Value
    column_stride: Value

    @classmethod
    def take(cls, arguments: Iterator[Value], element: Type) -> Matrix:
        return cls(Pointer(next(arguments), element), next(arguments), next(arguments))

    def at(self, row: Value | int, column: Value | int) -> Pointer:
        return self.start + (self.row_stride * row + self.column_stride * column)

    def moved(self, row: Value | int, column: Value | int) -> Matrix:
        return self._replace(start=self.at(row, column))

    def transposed(self) -> Matrix:
        return Matrix(self.start, self.column_stride, self.row_stride)

    def as_panels(self, width: int) -> Matrix:
        """A matrix with contiguous rows, as panels that lie side by side."""
        return self._replace(column_stride=self.row_stride.builder.constant(width, I64))


def choose(condition: Value, yes: Pointer, no: Pointer) -> Pointer:
    return Pointer(condition.builder.select(condition, yes.address, no.address), no.element)


def sum_vector(dtype: str, target: Target) -> Type:
    """One register of the type that products are summed in: 32 bits at least."""
    lane = elements.COMPUTED[dtype] if elements.COMPUTED[dtype].bits >= 32 else I32
    return lane.vector(target.vector_bytes // lane.size)


def panel_width(vector: Type, target: Target) -> int:
    """Six rows of this many columns fill three quarters of the registers."""
    return target.registers // 8 * vector.lanes


def widen(stored: Value, dtype: str) -> Value:
    """Elements as they were loaded, in the type that they are summed in."""
    return elements.decode(stored, dtype).to(sum_vector(dtype, stored.builder.target))


def first_lanes(count: Value, vector: Type) -> Value:
    """A mask of the lanes below ``count``."""
    lane = Type("signed", vector.bits)
    return count.builder.constants(range(vector.lanes), lane) < count.to(lane)
