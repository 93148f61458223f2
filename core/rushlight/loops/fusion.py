"""Fusion: arranging a dataflow of elementwise values and reductions as the fewest sweeps.

A value that differs along the row lives in sweeps, and is computed again in each one that needs it.
A reduction ends a sweep for all that depend on it. So softmax becomes three passes over one row,
while that row is still in the cache.
"""

from __future__ import annotations

from typing import Any

from rushlight.loops.ir import EFFECTS, Array, Kernel, Sweep, Value
from rushlight.tensors.dtypes import dtype, int64

#: The primitives that cost more than a store and a load.
COSTLY = frozenset({"exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos", "pow"})
_ROOTS = EFFECTS | {"check"}


class Dataflow:
    """Collects a kernel's values, each distinct one once, in no particular loop."""

    def __init__(self, has_rows: bool) -> None:
        self._has_rows = has_rows
        self.arrays: list[Array] = []
        self._scalars: list[dtype] = []
        self._positions = 0
        self._values: dict[Any, Value] = {}
        self._swept: set[Value] = set()
        self._stage: dict[Value, int] = {}  # the number of sweeps that must come before it

    def array(self, dtype: dtype, written: bool, swept: bool) -> int:
        self.arrays.append(Array(dtype, written, swept and self._has_rows))
        return len(self.arrays) - 1

    def scalar(self, dtype: dtype) -> Value:
        self._scalars.append(dtype)
        return self.add("scalar", dtype, attribute=len(self._scalars) - 1)

    def position(self) -> Value:
        self._positions += 1
        return self.add("position", int64, attribute=self._positions - 1)

    def load(self, array: int, *indirection: Value) -> Value:
        return self.add("load", self.arrays[array].dtype, *indirection, attribute=array)

    def store(self, array: int, value: Value) -> None:
        self.add("store", value.dtype, value, attribute=array)

    def add(self, op: str, dtype: dtype, *operands: Value, attribute: Any = None) -> Value:
        key = op, dtype, operands, repr(attribute)  # repr tells 0.0 from -0.0
        if key not in self._values:
            value = self._values[key] = Value(op, dtype, operands, attribute)
            self._stage[value] = max([self._stage[each] for each in operands], default=0)
            if op == "reduce":
                self._stage[value] += 1
            elif self._varies(value):
                self._swept.add(value)
        return self._values[key]

    def _varies(self, value: Value) -> bool:
        if value.op in ("load", "store") and self.arrays[value.attribute].swept:
            return True
        if value.op in ("position", "scan", "scatter"):
            return self._has_rows
        return not self._swept.isdisjoint(value.operands)

    def _sweep_of(self, effect: Value) -> int:
        return self._stage[effect] - (effect.op == "reduce")

    def _needed(self, roots: list[Value], stop: Any = ()) -> list[Value]:
        """The roots with all that they use, in order, not looking behind the values in ``stop``."""
        live = set(roots)
        for value in reversed(self._values.values()):
            if value in live and value not in stop:
                live.update(value.operands)
        return [value for value in self._values.values() if value in live]

    def fuse(self) -> Kernel:
        live = self._needed([v for v in self._values.values() if v.op in _ROOTS - {"reduce"}])
        rows = [value for value in live if value not in self._swept]
        effects = [v for v in live if v.op == "reduce" or (v.op in _ROOTS and v in self._swept)]
        count = max([self._sweep_of(effect) + 1 for effect in effects], default=0)
        roots = [[each for each in effects if self._sweep_of(each) == n] for n in range(count)]
        parking = self._parking(roots, set(rows))
        placed: dict[Value, Value] = {}
        body: list[Value | Sweep] = []
        for stage in range(count + 1):
            ready = [value for value in rows if self._stage[value] == stage]
            body += _block([value for value in ready if value.op != "reduce"], placed)
            if stage < count:
                body.append(self._sweep(roots[stage], placed, parking))
        return Kernel(tuple(self.arrays), tuple(self._scalars), self._positions, tuple(body))

    def _inside(self, roots: list[Value], outside: set[Value]) -> list[Value]:
        stop = outside.difference(roots)
        return [value for value in self._needed(roots, stop) if value not in stop]

    def _parking(self, roots: list[list[Value]], rows: set[Value]) -> dict[Value, int]:
        """Costly values that two sweeps need, each with a result array to wait in meanwhile."""
        members = [set(self._inside(each, rows)) for each in roots]
        free = {v.attribute: n for n, each in enumerate(roots) for v in each if v.op == "store"}
        parking = {}
        for value in reversed(self._values.values()):
            users = [number for number, member in enumerate(members) if value in member]
            if value.op in COSTLY and len(users) > 1:
                for array, written_in in free.items():
                    if self.arrays[array].dtype is value.dtype and written_in >= users[-1]:
                        parking[value] = array
                        del free[array]
                        break
        return parking

    def _sweep(
        self, roots: list[Value], placed: dict[Value, Value], parking: dict[Value, int]
    ) -> Sweep:
        """Copy what the roots need into a sweep. ``placed`` gains what later code can reach."""
        local = dict(placed)
        body = []
        for value in self._needed(roots, placed):
            if value in parking and value in placed:
                local[value] = Value("load", value.dtype, (), parking[value])
                body.append(local[value])
        computed = self._inside(roots, set(placed))
        parked = [value for value in computed if value in parking]
        stores = [Value("store", value.dtype, (value,), parking[value]) for value in parked]
        body += _block(computed + stores, local)
        placed.update({v: local[v] for v in computed if v.op == "reduce" or v in parking})
        return Sweep(tuple(body))


def _block(values: list[Value], copies: dict[Value, Value]) -> list[Value]:
    """Copies of the values, with the plain loads first and the effects last."""
    for value in values:
        operands = tuple([copies[operand] for operand in value.operands])
        copies[value] = Value(value.op, value.dtype, operands, value.attribute)

    def rank(value: Value) -> int:
        return 2 if value.op in EFFECTS else 0 if value.op == "load" and not value.operands else 1

    return [copies[value] for value in sorted(values, key=rank)]
