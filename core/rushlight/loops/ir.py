"""The loop IR: a typed SSA description of one kernel, with nothing of any one device or shape.

The body runs once for each *row*, which is a point of the parallel dimensions. A ``Sweep`` in it
runs once for each element of that row, in the swept dimensions; a pointwise kernel has none. The
``Geometry`` of a launch says where each array's element for the current point lies.

=============================  =================================================================
``constant[n]``                the number n
``scalar[i]``                  the launch's scalar i, converted to the value's dtype
``position[i]``                the current point's offset under the strides of position i
``load[i]``                    the current element of array i
``load[i] offset, ok``         the element that much further on; anything where not ``ok``
``store[i] x``                 writes the current element of array i
``scatter[i, how] x, offset,   where ``ok``, writes that much further on, or combines with what is
ok``                           there; a row's elements take effect in order
``reduce[how] x``              in a sweep, combines the row's x; it can be used after the sweep
``scan[how] x``                in a sweep, the combination of x up to and including this element
``check[i] x, ok``             x; sets bit i of the launch's status where not ``ok``
``convert``, ``add``, ...      the pointwise primitive of that name
=============================  =================================================================

``how`` is ``add``, ``mul``, ``maximum`` or ``minimum``, or None for a plain scatter. In each block
the plain loads come first and the effects last, so an array may be both read and written.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.tensors.dtypes import dtype
from rushlight.tensors.strides import Shape

EFFECTS = frozenset({"store", "scatter", "reduce"})


@dataclass(frozen=True, eq=False)
class Value:
    """One instruction, and its result."""

    op: str
    dtype: dtype
    operands: tuple[Value, ...] = ()
    attribute: Any = None


@dataclass(frozen=True)
class Sweep:
    """One pass over the elements of a row."""

    body: tuple[Value, ...]


class Array(NamedTuple):
    """An operand in memory. Unless it is ``swept``, it has one element for each row."""

    dtype: dtype
    written: bool
    swept: bool


@dataclass(frozen=True, eq=False)
class Kernel:
    """A launch takes a buffer and an offset for each array, and then the scalars."""

    arrays: tuple[Array, ...]
    scalars: tuple[dtype, ...]
    positions: int
    body: tuple[Value | Sweep, ...]

    @property
    def sweeps(self) -> list[Sweep]:
        return [step for step in self.body if isinstance(step, Sweep)]

    def values(self) -> Iterator[Value]:
        for step in self.body:
            yield from step.body if isinstance(step, Sweep) else (step,)

    @functools.cached_property
    def text(self) -> str:
        """The whole kernel, readably. Equal texts mean equal kernels, so it can key a cache."""
        names = {value: f"v{number}" for number, value in enumerate(self.values())}

        def line(value: Value) -> str:
            result = (
                ""
                if value.op in ("store", "scatter")
                else f"{names[value]}: {value.dtype._name} = "
            )
            attribute = "" if value.attribute is None else f"[{str(value.attribute).strip('()')}]"
            operands = ", ".join(names[operand] for operand in value.operands)
            return f"{result}{value.op}{attribute} {operands}".rstrip()

        parameters = [f"{'out' if a.written else 'in'} {a.dtype._name}*" for a in self.arrays]
        parameters += [scalar._name for scalar in self.scalars] + ["position"] * self.positions
        lines = [f"kernel({', '.join(parameters)}):"]
        for step in self.body:
            if isinstance(step, Sweep):
                lines += ["  sweep:", *[f"    {line(value)}" for value in step.body]]
            else:
                lines.append(f"  {line(step)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text


class Geometry(NamedTuple):
    """The sizes and strides of one launch, from the outermost dimension to the innermost.

    There is at least one parallel dimension, none of them empty; and if the kernel has sweeps, at
    least one swept dimension, which may be. ``strides`` has a tuple for each array and then each
    position, in elements, over the parallel dimensions and then the swept ones.
    """

    parallel: Shape
    swept: Shape
    strides: tuple[Shape, ...]

    @property
    def rows(self) -> int:
        return math.prod(self.parallel)

    @property
    def row_length(self) -> int:
        return math.prod(self.swept)
