"""The kernels: a group of sequences goes through all the steps, with its states in scratch memory.

All arrays are dense. A sequence that a step lacks keeps its states, which serves packed batches in
either direction. An array that a kind of cell does not have is passed all the same, and not used.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.blocks import Word, share
from rushlight_cpu_llvm.gemm.matrix import Matrix, choose, first_lanes, panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import store_row
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.recurrence.cells import CELLS
from rushlight_cpu_llvm.values import I64, POINTER, Pointer, Value

GROUP = 24  # sequences at a time


class Layer(NamedTuple, Generic[Word]):
    """The parameters. The first row of each step follows, and then the number of all rows."""

    steps: Word
    size: Word  # of a state
    reverse: Word  # whether this kernel takes the steps from last to first
    has_bias: Word
    tasks: Word
    product: Word
    pack: Word
    weight_row_stride: Word  # as the right factor
    weight_column_stride: Word
    stride: Word  # of the rows in scratch memory, which hold any state or terms


def scratch_rows(states: int) -> int:
    """For the states, the hidden state's terms and their bias. The packed weight follows."""
    return (states + 1) * GROUP + 1


class Run(NamedTuple):
    """A vector of one sequence's state, which may overhang the end."""

    row: Value  # in the group
    column: Value
    left: Value  # elements from here to the end
    lanes: int

    def load(self, start: Pointer) -> Value:
        b, place = self.left.builder, start + self.column
        result = Variable(b.constant(0, start.element.vector(self.lanes)))
        with b.branch(self.left >= self.lanes, likely=True) as (whole, part):
            with whole:
                result.set(place.load(self.lanes))
            with part:
                result.set(place.load(self.lanes, first_lanes(self.left, result.type)))
        return result.get()

    def store(self, start: Pointer, value: Value) -> None:
        with self.left.builder.branch(self.left >= self.lanes, likely=True) as (whole, part):
            with whole:
                (start + self.column).store(value)
            with part:
                (start + self.column).store(value, first_lanes(self.left, value.type))


class Steps:
    """What the two kernels share."""

    def __init__(self, mode: str, dtype: str, task: Task, arrays: int) -> None:
        self.b, self.task, self.cell, self.dtype = task.builder, task, CELLS[mode], dtype
        self.layer = Layer(*(task.parameters[at] for at in range(len(Layer._fields))))
        self.starts = task.parameters + len(self.layer)
        self.arrays = [task.array(at, elements.STORED[dtype]) for at in range(arrays)]
        self.vector = sum_vector(dtype, self.b.target)
        self.width = panel_width(self.vector, self.b.target)
        scratch = task.scratch.cast(elements.STORED[dtype])
        rows = Matrix(scratch, self.layer.stride, self.b.constant(1, I64))
        *self.states, self.sums, self.bias = (
            rows.moved(at * GROUP, 0) for at in range(self.cell.states + 2)
        )
        self.packed = rows.at(scratch_rows(self.cell.states), 0)
        self.null = self.bias._replace(start=Pointer(self.b.constant(0, POINTER), scratch.element))

    def pack(self, weight: Pointer, depth: Value, columns: Value) -> Matrix:
        panels = Matrix(self.packed, self.b.constant(self.width, I64), depth * self.width)
        source = weight, self.layer.weight_row_stride, self.layer.weight_column_stride
        self.b.call(self.layer.pack, None, *panels, *source, depth, columns)
        return panels

    def multiply(
        self, out: Matrix, addend: Matrix, a: Matrix, panels: Matrix, *sizes: Value
    ) -> None:
        """A panel at a time, which then stays in the nearest cache for all the rows."""
        b, (rows, columns, depth) = self.b, sizes
        has_addend = addend.start.to_integer().ne(0)
        with b.loop(0, columns, self.width) as column:
            added = addend._replace(start=choose(has_addend, addend.at(0, column), addend.start))
            matrices = *out.moved(0, column), *added, *a, *panels.moved(0, column // self.width)
            b.call(self.layer.product, None, *matrices, rows, self.width, depth)

    @contextmanager
    def each_group(
        self, first: list[Pointer], last: list[Pointer]
    ) -> Iterator[tuple[Value, Value]]:
        """Loop over groups, whose states start as ``first`` and are left in ``last``."""
        b, size = self.b, self.layer.size
        start, total = share(self.starts[1], 1, self.task.index, self.layer.tasks)
        with b.loop(start, start + total, GROUP) as group:
            count = b.minimum(start + total - group, GROUP)
            with b.loop(0, count) as row:
                for state, given in zip(self.states, first, strict=False):
                    store_row(state.at(row, 0), given + (group + row) * size, size, self.dtype)
            yield group, count
            with b.loop(0, count) as row:
                for state, result in zip(self.states, last, strict=False):
                    store_row(result + (group + row) * size, state.at(row, 0), size, self.dtype)

    @contextmanager
    def each_step(self, group: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
        """The time, the group's first row at that time, and how many of its sequences are there."""
        b, layer = self.b, self.layer
        with b.loop(0, layer.steps) as turn:
            time = b.select(layer.reverse.ne(0), layer.steps - 1 - turn, turn)
            first = self.starts[time] + group
            rows = b.minimum(self.starts[time + 1] - first, count)
            with b.when(rows > 0):
                yield time, first, rows

    @contextmanager
    def each_run(self, rows: Value) -> Iterator[Run]:
        size, lanes = self.layer.size, 2 * self.vector.lanes
        with self.b.loop(0, rows) as row, self.b.loop(0, size, lanes) as column:
            yield Run(row, column, size - column, lanes)

    def by_gate(self, array: Pointer, row: Value | int) -> list[Pointer]:
        gates = self.cell.gates
        return [array + (row * gates + at) * self.layer.size for at in range(gates)]

    def tape(self, gates: Pointer, memory: Pointer, row: Value) -> list[Pointer]:
        return self.by_gate(gates, row) + [memory + row * self.layer.size] * self.cell.has_memory


def forward(mode: str, dtype: str, task: Task) -> None:
    """``gates`` comes with the input's terms, and is left with the gates' values."""
    steps = Steps(mode, dtype, task, 9)
    b, layer, cell = steps.b, steps.layer, steps.cell
    output, last_hidden, last_cell, gates, memory, weight, bias, *initial = steps.arrays
    size, terms = layer.size, layer.size * cell.gates
    panels = steps.pack(weight, size, terms)
    with b.when(layer.has_bias.ne(0)):
        store_row(steps.bias.start, bias, terms, dtype)
    addend = choose(layer.has_bias.ne(0), steps.bias.start, steps.null.start)
    biases = steps.bias._replace(start=addend, row_stride=b.constant(0, I64))

    with (
        steps.each_group(initial, [last_hidden, last_cell]) as group,
        steps.each_step(*group) as (_, first, rows),
    ):
        steps.multiply(steps.sums, biases, steps.states[0], panels, rows, terms, size)
        with steps.each_run(rows) as run:
            row, states = first + run.row, [each.at(run.row, run.column) for each in steps.states]
            driven = [run.load(each) for each in steps.by_gate(gates, row)]
            sums = steps.by_gate(steps.sums.at(run.row, run.column), 0)
            recurrent = [each.load(run.lanes) for each in sums]
            new, tape = cell.step(driven, recurrent, states[-1].load(run.lanes))
            for place, value in zip(states, new, strict=True):
                place.store(value)
            run.store(output + row * size, new[0])
            for place, value in zip(steps.tape(gates, memory, row), tape, strict=True):
                run.store(place, value)


def backward(mode: str, dtype: str, task: Task) -> None:
    """The states here are gradients. ``before`` gets the hidden state that each step began with."""
    steps = Steps(mode, dtype, task, 14)
    b, layer, cell = steps.b, steps.layer, steps.cell
    driven, recurrent, before, *results = steps.arrays[:5]
    weight, grad, output, gates, memory, *final, first_hidden, first_cell = steps.arrays[5:]
    size, terms = layer.size, layer.size * cell.gates
    panels = steps.pack(weight, terms, size)
    targets = [driven, recurrent][: 1 + cell.is_gated]

    with (
        steps.each_group(final, results) as (group, count),
        steps.each_step(group, count) as (time, first, rows),
    ):
        earlier = time + b.select(layer.reverse.ne(0), b.constant(-1, I64), 1)
        exists = (earlier >= 0) & (earlier < layer.steps)
        earlier = b.select(exists, earlier, time)
        with steps.each_run(rows) as run:
            row, states = first + run.row, [each.at(run.row, run.column) for each in steps.states]
            sequence = group + run.row
            previous = steps.starts[earlier] + sequence
            goes_on = exists & (previous < steps.starts[earlier + 1])
            began = [
                run.load(choose(goes_on, history + previous * size, initial + sequence * size))
                for history, initial in [(output, first_hidden), (memory, first_cell)][
                    : cell.states
                ]
            ]
            run.store(before + row * size, began[0])
            grads = [each.load(run.lanes) for each in states]
            grads[0] += run.load(grad + row * size)
            tape = [run.load(each) for each in steps.tape(gates, memory, row)]
            slopes, carried = cell.backward(grads, tape, began[-1])
            places = [place for target in targets for place in steps.by_gate(target, row)]
            for place, slope in zip(places, slopes, strict=True):
                run.store(place, slope)
            if carried is not None:
                states[-1].store(carried)
        hidden = steps.states[0]
        left = Matrix(targets[-1] + first * terms, terms, b.constant(1, I64))
        addend = hidden if cell.is_gated else steps.null
        steps.multiply(hidden, addend, left, panels, rows, size, terms)
