"""The loops of one task, and the kernel's values within them.

The lanes run along the innermost parallel dimension, or along the innermost swept one. A value that
is the same in all lanes stays a scalar. The last, partial step of a vector loop shares the code of
the others, and branches only around its loads and its effects, which halves the time to compile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from rushlight import plugin
from rushlight_cpu_llvm.builder import Builder, Variable
from rushlight_cpu_llvm.elements import COMPUTED, STORED, decode, encode, name_of
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.renderer import arithmetic
from rushlight_cpu_llvm.renderer.access import Lanes, Pattern, Place
from rushlight_cpu_llvm.values import BOOL, F64, I64, U64, Value

_BLOCK_STEPS = 64  # a sum takes this many terms in a lane before it moves them to a wider total

Offsets = list[Value]  # of each array and position, at one point


class Variant(NamedTuple):
    """All that the code depends on, apart from the kernel."""

    parallel_rank: int
    swept_rank: int
    width: int
    lanes_sweep: bool  # whether the lanes run along a swept dimension
    patterns: tuple[Pattern, ...]
    tiled: bool = False


def parameters(geometry: plugin.Geometry, steps_per_task: int, steps: int) -> list[int]:
    """The launch parameters, in the order that ``Nest`` reads them."""
    strides = [stride for operand in geometry.strides for stride in operand]
    return [steps_per_task, steps, *geometry.parallel, *geometry.swept, *strides]


class _Total:
    """A reduction or scan in progress. Floating-point sums go by blocks into float64."""

    def __init__(self, b: Builder, value: plugin.Value, width: int, across_lanes: bool) -> None:
        self.across_lanes = across_lanes
        self.dtype, self.combine = name_of(value.dtype), arithmetic.OPERATIONS[value.attribute]
        type = COMPUTED[self.dtype].vector(width)
        if value.op == "scan" and type.kind == "float" and value.attribute in ("add", "mul"):
            type = F64.vector(width)
        self.start = arithmetic.identity(value.attribute, type)
        self.block = Variable(b.constant(self.start, type))
        blocked = value.op == "reduce" and value.attribute == "add" and type.kind == "float"
        lanes = 1 if across_lanes else width
        self.wide = Variable(b.constant(0, F64.vector(lanes))) if blocked else None

    def take(self, term: Value) -> None:
        self.block.set(self.combine(term.to(self.block.type), self.block.get()))

    def scan(self, term: Value) -> Value:
        """The total with one more term. Of equal extremes, such as two zeros, it is the later."""
        self.block.set(self.combine(self.block.get(), term.to(self.block.type)))
        return self.result()

    def end_block(self) -> None:
        if self.wide is not None:
            block = self.block.get().fold(self.combine) if self.across_lanes else self.block.get()
            self.wide.set(self.wide.get() + block.to(F64))
            self.block.set(0)

    def result(self) -> Value:
        total = (self.wide or self.block).get()
        return arithmetic.convert(
            total.fold(self.combine) if self.across_lanes else total, self.dtype
        )


class Nest:
    """Emits one task of a kernel."""

    def __init__(self, task: Task, kernel: plugin.Kernel, variant: Variant) -> None:
        self.task, self.kernel, self.variant, self.b = task, kernel, variant, task.builder
        rank = variant.parallel_rank + variant.swept_rank
        words = (task.parameters[index] for index in range(2 + rank * (1 + len(variant.patterns))))
        self.steps_per_task, self.steps = next(words), next(words)
        self.sizes = [next(words) for _ in range(rank)]
        self.strides = [[next(words) for _ in range(rank)] for _ in variant.patterns]
        self.lane_dim = rank - 1 if variant.lanes_sweep else variant.parallel_rank - 1
        for strides, pattern in zip(self.strides, variant.patterns, strict=True):
            if pattern < Pattern.GENERAL:
                strides[self.lane_dim] = self.b.constant(pattern, I64)
        self.patterns = list(variant.patterns)
        self.dtypes = [name_of(array.dtype) for array in kernel.arrays]
        self.arrays = [task.array(index, STORED[dtype]) for index, dtype in enumerate(self.dtypes)]
        self.status = Variable(self.b.constant(0, I64))
        self.values: dict[plugin.Value, Value] = {}
        self.stored: dict[plugin.Value, Value] = {}  # the same as memory holds them, if known
        self.totals: dict[plugin.Value, _Total] = {}

    def emit(self) -> Value:
        self._hoist()
        first = self.task.index * self.steps_per_task
        self._steps(first, self.b.minimum(first + self.steps_per_task, self.steps))
        return self.status.get()

    def _steps(self, first: Value, last: Value) -> None:
        """A step is one row if the lanes sweep, and else a vector of rows."""
        b, variant = self.b, self.variant
        inner, width = variant.parallel_rank - 1, 1 if variant.lanes_sweep else variant.width
        per_line = (self.sizes[inner] + (width - 1)) // width
        size, lines = self.sizes[inner], (last + per_line - 1) // per_line
        start, end = Variable(first % per_line * width), (last - (lines - 1) * per_line) * width
        last_stop = b.minimum(end, size)
        with self._lines(first // per_line, lines) as (is_last, offsets):
            stop = b.select(is_last, last_stop, size)
            with b.loop(start.get(), stop, width) as index:
                self._row(self._moved(offsets, inner, index), width, stop - index)
            start.set(0)

    def _hoist(self) -> None:
        """Compute once whatever depends on scalars and constants alone."""
        for value in self.kernel.values():
            varies = value.op in ("load", "position", "scan", "check", *plugin.EFFECTS)
            if not varies and all(operand in self.values for operand in value.operands):
                self.values[value] = self._pure(value)

    def _moved(self, offsets: Offsets, dim: int, index: Value) -> Offsets:
        return [
            at + index * strides[dim] for at, strides in zip(offsets, self.strides, strict=True)
        ]

    @contextmanager
    def _lines(self, first: Value, last: Value) -> Iterator[tuple[Value, Offsets]]:
        """Give each line's offsets, and whether it is the last.

        The lines come in runs along one dimension. The others turn like an odometer between runs,
        which needs no division.
        """
        b, along = self.b, self.variant.parallel_rank - 2
        offsets = [b.constant(0, I64)] * len(self.strides)
        if along < 0:
            yield b.constant(True, BOOL), offsets
            return
        digits, rest = {}, first
        for dim in reversed(range(along + 1)):
            digits[dim] = Variable(rest % self.sizes[dim] if dim else rest)
            rest //= self.sizes[dim]
        start = digits.pop(along)
        with ExitStack() as loops:
            left = last
            if digits:
                left = last - loops.enter_context(
                    b.loop(first - start.get(), last, self.sizes[along])
                )
            carry = b.constant(1, I64)
            for dim, digit in digits.items():
                offsets, raised = self._moved(offsets, dim, digit.get()), digit.get() + carry
                wraps = raised.eq(self.sizes[dim])
                digit.set(b.select(wraps, 0, raised))
                carry = wraps.to(I64)
            with b.loop(start.get(), b.minimum(left, self.sizes[along])) as line:
                yield line.eq(left - 1), self._moved(offsets, along, line)
            start.set(0)

    def _row(self, offsets: Offsets, width: int, remaining: Value) -> None:
        pending: list[plugin.Value] = []
        for step in self.kernel.body:
            if isinstance(step, plugin.Sweep):
                self._block(pending, offsets, width, remaining)
                self._sweep(step, offsets, remaining)
                pending = []
            else:
                pending.append(step)
        self._block(pending, offsets, width, remaining)

    def _sweep(self, sweep: plugin.Sweep, offsets: Offsets, rows_remaining: Value) -> None:
        b, variant, inner = self.b, self.variant, len(self.sizes) - 1
        combining = [value for value in sweep.body if value.op in ("reduce", "scan")]
        totals = {
            value: _Total(b, value, variant.width, variant.lanes_sweep) for value in combining
        }
        self.totals |= totals
        step, size = variant.width if variant.lanes_sweep else 1, self.sizes[inner]
        with ExitStack() as loops:
            for dim in range(variant.parallel_rank, inner):
                offsets = self._moved(offsets, dim, loops.enter_context(b.loop(0, self.sizes[dim])))
            start, stop = b.constant(0, I64), size
            if any(total.wide for total in totals.values()):
                start = loops.enter_context(b.loop(0, size, step * _BLOCK_STEPS))
                stop = b.minimum(start + step * _BLOCK_STEPS, size)
            with b.loop(start, stop, step) as index:
                remaining = stop - index if variant.lanes_sweep else rows_remaining
                self._block(
                    sweep.body, self._moved(offsets, inner, index), variant.width, remaining
                )
            for total in totals.values():
                total.end_block()
        for value, total in totals.items():
            if value.op == "reduce":
                self.values[value] = total.result()

    def _both(
        self, width: int, remaining: Value, emit: Callable[[Lanes], Sequence[Value]]
    ) -> list[Value]:
        """Emit code for a whole step and for a partial one, and merge what they give."""
        b = self.b
        if width == 1:
            return list(emit(Lanes(b, 1)))
        with b.branch(remaining >= width, likely=True) as (whole, partial):
            with whole:
                merged = [Variable(value) for value in emit(Lanes(b, width))]
            with partial:
                for variable, value in zip(merged, emit(Lanes(b, width, remaining)), strict=True):
                    variable.set(value)
        return [variable.get() for variable in merged]

    def _place(self, array: int, offsets: Offsets) -> Place:
        pointer, stride = self.arrays[array] + offsets[array], self.strides[array][self.lane_dim]
        return Place(pointer, self.dtypes[array], self.patterns[array], stride)

    def _block(
        self, body: Sequence[plugin.Value], offsets: Offsets, width: int, remaining: Value
    ) -> None:
        def read(lanes: Lanes, load: plugin.Value) -> Value:
            place = self._place(load.attribute, offsets)
            if load.operands:
                return lanes.gather(place, *[self.values[each] for each in load.operands])
            return lanes.load(place)

        def load_all(loads: list[plugin.Value]) -> None:
            stored = self._both(width, remaining, lambda lanes: [read(lanes, x) for x in loads])
            for load, value in zip(loads, stored, strict=True):
                self.values[load] = decode(value, name_of(load.dtype))
                if name_of(load.dtype) in arithmetic.HALVES:
                    self.stored[load] = value

        def take_effect(lanes: Lanes) -> Sequence[Value]:
            for value in effects:
                if value.op == "store":
                    lanes.store(self._place(value.attribute, offsets), written[value])
                else:
                    self._effect(value, lanes, offsets)
            return ()

        if plain := [value for value in body if value.op == "load" and not value.operands]:
            load_all(plain)
        for value in body:
            if value in self.values or value.op in plugin.EFFECTS:
                continue
            if value.op == "load":
                load_all([value])
            else:
                self.values[value] = self._varying(value, offsets, width)
        written = {x: self._encoded(x.operands[0]) for x in body if x.op == "store"}
        if effects := [value for value in body if value.op in (*plugin.EFFECTS, "check")]:
            self._both(width, remaining, take_effect)

    def _encoded(self, value: plugin.Value) -> Value:
        if value in self.stored:
            return self.stored[value]
        return encode(self.values[value], name_of(value.dtype))

    def _varying(self, value: plugin.Value, offsets: Offsets, width: int) -> Value:
        if value.op == "position":
            operand: int = len(self.arrays) + value.attribute
            if width == 1 or self.patterns[operand] is Pattern.ZERO:
                return offsets[operand]
            lanes = self.b.constants(range(width), I64)
            return lanes * self.strides[operand][self.lane_dim] + offsets[operand]
        if value.op == "scan":
            return self.totals[value].scan(self.values[value.operands[0]])
        return self.values[value.operands[0]] if value.op == "check" else self._pure(value)

    def _pure(self, value: plugin.Value) -> Value:
        b, dtype = self.b, name_of(value.dtype)
        operands = [self.values[operand] for operand in value.operands]
        if value.op == "constant":
            return arithmetic.rounded(b.constant(value.attribute, COMPUTED[dtype]), dtype)
        if value.op == "scalar":
            read = self.task.float if value.dtype.is_floating_point else self.task.integer
            return arithmetic.convert(read(len(self.arrays) + value.attribute), dtype)
        if value.op == "convert" and dtype in arithmetic.HALVES:
            self.stored[value] = encode(operands[0].to(COMPUTED[dtype]), dtype)
            return decode(self.stored[value], dtype)
        if value.op == "convert":
            return arithmetic.convert(operands[0], dtype)
        if value.op == "bitcast":
            return arithmetic.bitcast(operands[0], name_of(value.operands[0].dtype), dtype)
        if value.op == "where":
            return b.select(*operands)
        if bounds := _range_test(value):
            index, size = (self.values[each] for each in bounds)
            return index.to(U64) < b.maximum(size, 0).to(U64)  # one comparison for the two
        return arithmetic.rounded(arithmetic.OPERATIONS[value.op](*b.unify(*operands)), dtype)

    def _effect(self, value: plugin.Value, lanes: Lanes, offsets: Offsets) -> None:
        operands = [self.values[operand] for operand in value.operands]
        if value.op == "scatter":
            array, how = value.attribute
            term, offset, ok = operands
            lanes.scatter(
                self._place(array, offsets), term, offset, ok, arithmetic.OPERATIONS.get(how)
            )
        elif value.op == "check":
            failed = ~operands[1] if lanes.count is None else lanes.mask() & ~operands[1]
            with self.b.when(failed.any(), likely=False):
                self.status.set(self.status.get() | 1 << value.attribute)
        else:
            total, term = self.totals[value], operands[0]
            if lanes.count is not None and self.variant.lanes_sweep:
                term = self.b.select(lanes.mask(), term, total.start)
            total.take(term)


def _range_test(value: plugin.Value) -> tuple[plugin.Value, ...]:
    """The operands of ``(0 <= index) & (index < size)`` in int64, if that is what the value is."""
    if value.op != "bitwise_and" or [each.op for each in value.operands] != ["le", "lt"]:
        return ()
    (least, index), bounds = (each.operands for each in value.operands)
    is_zero = least.op == "constant" and least.attribute == 0
    return bounds if is_zero and index is bounds[0] and name_of(index.dtype) == "int64" else ()
