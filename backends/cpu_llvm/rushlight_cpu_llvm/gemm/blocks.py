"""How a launch is cut into blocks of the output, and how a task finds its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.matrix import Matrix, choose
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
    swapped: Word  # whether a and b arrive in the opposite order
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
    task: Task, dtype: str, row_unit: int, column_unit: int, own_count: int = 0
) -> Iterator[Block]:
    """Loop over this task's blocks, whose edges fall on multiples of the units."""
    b = task.builder
    grid = Grid(*(task.parameters[at] for at in range(len(Grid._fields))))
    strides = task.parameters + len(grid)
    dimensions = strides + (2 * OPERANDS + own_count)
    # Without a bias the last address is arbitrary, and unused. One kernel then serves both cases.
    arrays = [task.array(at, elements.STORED[dtype]) for at in range(OPERANDS)]
    swapped = grid.swapped.ne(0)
    arrays[1:3] = choose(swapped, arrays[2], arrays[1]), choose(swapped, arrays[1], arrays[2])

    first, last = (grid.blocks * (task.index + end) // grid.tasks for end in (0, 1))
    with b.loop(first, last) as index:
        rest, column_block = index // grid.column_blocks, index % grid.column_blocks
        item, row_block = rest // grid.row_blocks, rest % grid.row_blocks
        column, columns = share(grid.n, column_unit, column_block, grid.column_blocks)
        row, rows = share(grid.m, row_unit, row_block, grid.row_blocks)
        out, left, right, bias = (
            Matrix(arrays[at] + offset, strides[2 * at], strides[2 * at + 1])
            for at, offset in enumerate(batch_offsets(item, dimensions, grid.batch_rank, OPERANDS))
        )
        out, bias = out.moved(row, column), bias.moved(row, column)
        left, right = left.moved(row, 0), right.moved(0, column)
        yield Block(out, left, right, bias, grid.has_bias.ne(0), rows, columns, grid.k)


def share(size: Value, unit: int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and length of one of several parts, as even as whole units allow."""
    units = (size + (unit - 1)) // unit
    start, stop = (units * (part + end) // parts * unit for end in (0, 1))
    return start, size.builder.minimum(stop, size) - start


def batch_offsets(index: Value, dimensions: Pointer, rank: Value, operands: int) -> list[Value]:
    """Where an item of a batch starts in each operand. A dimension is a size and their strides."""
    b = index.builder
    rest, offsets = Variable(index), [Variable(b.constant(0, I64)) for _ in range(operands)]
    with b.loop(0, rank) as number:
        dimension = dimensions + number * (1 + operands)
        size = dimension[0]
        position = rest.get() % size
        rest.set(rest.get() // size)
        for at, offset in enumerate(offsets):
            offset.set(offset.get() + position * dimension[1 + at])
    return [offset.get() for offset in offsets]
