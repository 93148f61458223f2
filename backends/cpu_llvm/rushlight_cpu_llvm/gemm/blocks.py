"""How a launch is cut into blocks of the output, and how a task finds its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.matrix import Matrix
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import I64, Pointer, Value

Word = TypeVar("Word", int, Value)  # a parameter, as the planner writes it or a kernel reads it

OPERANDS = 4  # out, a, b and bias


class Grid(NamedTuple, Generic[Word]):
    """The first parameters of a launch.

    Each operand's row and column strides follow, then the kernel's own parameters, and last the
    batch dimensions, innermost first: a size, and each operand's stride.
    """

    m: Word
    n: Word
    k: Word
    has_bias: Word
    batch_rank: Word
    row_blocks: Word
    column_blocks: Word
    blocks: Word  # of the whole batch
    tasks: Word


class Block(NamedTuple):
    """A product of its own: some rows and columns of one output, over all of k."""

    out: Matrix
    a: Matrix
    b: Matrix
    bias: Matrix  # not to be read unless ``has_bias``
    has_bias: Value
    rows: Value
    columns: Value
    depth: Value


def own_parameters(task: Task, count: int) -> list[Value]:
    return [task.parameters[len(Grid._fields) + 2 * OPERANDS + at] for at in range(count)]


@contextmanager
def each_block(
    task: Task, dtype: str, row_unit: int, column_unit: int, own_parameters: int = 0
) -> Iterator[Block]:
    """Loop over this task's blocks, whose edges fall on multiples of the units."""
    b = task.builder
    grid = Grid(*(task.parameters[at] for at in range(len(Grid._fields))))
    strides = task.parameters + len(grid)
    first, last = (grid.blocks * (task.index + end) // grid.tasks for end in (0, 1))
    with b.loop(first, last) as index:
        rest = index // grid.column_blocks
        column, columns = _share(
            grid.n, column_unit, index % grid.column_blocks, grid.column_blocks
        )
        row, rows = _share(grid.m, row_unit, rest % grid.row_blocks, grid.row_blocks)
        dimensions = strides + (2 * OPERANDS + own_parameters)
        offsets = _batch_offsets(rest // grid.row_blocks, dimensions, grid.batch_rank)
        out, left, right, bias = (
            Matrix(
                task.array(at, elements.STORED[dtype]) + offset,
                strides[2 * at],
                strides[2 * at + 1],
            )
            for at, offset in enumerate(offsets)
        )
        yield Block(
            out.moved(row, column),
            left.moved(row, 0),
            right.moved(0, column),
            bias.moved(row, column),
            grid.has_bias.ne(0),
            rows,
            columns,
            grid.k,
        )


def _share(size: Value, unit: int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of one of several parts, as even as whole units allow."""
    units = (size + (unit - 1)) // unit
    start, stop = (units * (part + end) // parts * unit for end in (0, 1))
    return start, size.builder.minimum(stop, size) - start


def _batch_offsets(index: Value, dimensions: Pointer, rank: Value) -> list[Value]:
    b = index.builder
    rest, offsets = Variable(index), [Variable(b.constant(0, I64)) for _ in range(OPERANDS)]
    with b.loop(0, rank) as number:
        dimension = dimensions + number * (1 + OPERANDS)
        size = dimension[0]
        position = rest.get() % size
        rest.set(rest.get() // size)
        for at, offset in enumerate(offsets):
            offset.set(offset.get() + position * dimension[1 + at])
    return [offset.get() for offset in offsets]
