"""How a launch is cut into blocks, how a task finds its own, and how a block is finished."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.matrix import Matrix, choose, sum_vector, widen
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import BOOL, I64, Pointer, Value

Word = TypeVar("Word", int, Value)  # a parameter, as the planner writes it or a kernel reads it

OPERANDS = 4  # out, a, b and bias
DEPTH_UNIT = 32  # a cut across k falls on a multiple of this


class Grid(NamedTuple, Generic[Word]):
    """The first parameters of a launch.

    Each operand's row and column strides follow, then the kernel's own parameters, then the batch
    dimensions, innermost first: a size, and each operand's stride. The epilogue's come last.
    """

    m: Word
    n: Word
    k: Word
    has_bias: Word
    swapped: Word  # whether a and b arrive in the opposite order
    batch_rank: Word
    row_blocks: Word
    column_blocks: Word
    depth_blocks: Word
    blocks: Word  # of the whole batch
    tasks: Word
    epilogue: Word  # an address, or zero
    # Where k is cut, two more arguments follow the rest: a zero for each block of the output, and
    # a workspace with room for each block's partial sums.
    counters_argument: Word
    partial_size: Word


class Block(NamedTuple):
    """A product of its own: some rows and columns of one output, over some or all of k."""

    out: Matrix
    a: Matrix
    b: Matrix
    bias: Matrix  # not to be read unless ``has_bias``
    has_bias: Value
    rows: Value
    columns: Value
    depth: Value
    has_epilogue: Value
    #: To be called with a first row and a count, as soon as those rows of ``out`` are complete.
    finish: Callable[[Value | int, Value], None]

    def store(self, row: Value, column: Value, total: Value, dtype: str) -> None:
        """Write one sum, with its bias."""
        result = Variable(total)
        with total.builder.when(self.has_bias):
            result.set(total + widen(self.bias.at(row, column).load(), dtype))
        is_wide = self.out.start.element == total.type  # as partial sums always are
        self.out.at(row, column).store(
            result.get() if is_wide else elements.encode(result.get(), dtype)
        )


class Blocks:
    """One task's view of a launch. A kernel that ``cuts_depth`` sees partial sums as its output."""

    def __init__(self, task: Task, dtype: str, cuts_depth: bool, own_count: int = 0) -> None:
        self.task, self.dtype, self.cuts_depth = task, dtype, cuts_depth
        self.grid = Grid(*(task.parameters[at] for at in range(len(Grid._fields))))
        self._strides = task.parameters + len(self.grid)
        self.own = [self._strides[2 * OPERANDS + at] for at in range(own_count)]
        self._dimensions = self._strides + (2 * OPERANDS + own_count)
        self.status = Variable(task.builder.constant(0, I64))  # the epilogue's

    @contextmanager
    def each(self, row_unit: int, column_unit: int) -> Iterator[Block]:
        """Loop over this task's blocks, whose edges fall on multiples of the units."""
        task, grid = self.task, self.grid
        first, last = (grid.blocks * (task.index + end) // grid.tasks for end in (0, 1))
        with task.builder.loop(first, last) as index:
            if not self.cuts_depth:
                yield self._block(index, row_unit, column_unit)
                return
            place, part = index // grid.depth_blocks, index % grid.depth_blocks
            with self._part(self._block(place, row_unit, column_unit), place, part) as block:
                yield block

    def _block(self, index: Value, row_unit: int, column_unit: int) -> Block:
        task, b, grid, strides = self.task, self.task.builder, self.grid, self._strides
        # Without a bias the last address is arbitrary, and unused. One kernel serves both cases.
        arrays = [task.array(at, elements.STORED[self.dtype]) for at in range(OPERANDS)]
        swapped = grid.swapped.ne(0)
        arrays[1:3] = choose(swapped, arrays[2], arrays[1]), choose(swapped, arrays[1], arrays[2])
        rest, column_block = index // grid.column_blocks, index % grid.column_blocks
        item, row_block = rest // grid.row_blocks, rest % grid.row_blocks
        column, columns = share(grid.n, column_unit, column_block, grid.column_blocks)
        row, rows = share(grid.m, row_unit, row_block, grid.row_blocks)
        offsets = batch_offsets(item, self._dimensions, grid.batch_rank, OPERANDS)
        out, left, right, bias = (
            Matrix(arrays[at] + offset, strides[2 * at], strides[2 * at + 1])
            for at, offset in enumerate(offsets)
        )
        has_epilogue = grid.epilogue.ne(0)

        def finish(first: Value | int, count: Value) -> None:
            with b.when(has_epilogue):
                own = self._dimensions + grid.batch_rank * (1 + OPERANDS)
                place = item, row + first, column, count, columns
                status = b.call(grid.epilogue, I64, task.arguments, own, *place)
                self.status.set(self.status.get() | status)

        matrices = out.moved(row, column), left.moved(row, 0), right.moved(0, column)
        bias, has_bias = bias.moved(row, column), grid.has_bias.ne(0)
        return Block(*matrices, bias, has_bias, rows, columns, grid.k, has_epilogue, finish)

    @contextmanager
    def _part(self, whole: Block, place: Value, part: Value) -> Iterator[Block]:
        """One range of k. Whichever ends last adds up all, in order, so the bits never vary."""
        b, grid = self.task.builder, self.grid
        vector, no = sum_vector(self.dtype, b.target), b.constant(False, BOOL)
        counters = self.task.array(grid.counters_argument, I64)
        workspace = self.task.array(grid.counters_argument + 1, vector.vector(1))
        stride = (whole.columns + (vector.lanes - 1)) & -vector.lanes

        def partial(part: Value | int) -> Matrix:
            start = workspace + (place * grid.depth_blocks + part) * grid.partial_size
            return Matrix(start, stride, b.constant(1, I64))

        step, depth = share(grid.k, DEPTH_UNIT, part, grid.depth_blocks)
        matrices = partial(part), whole.a.moved(0, step), whole.b.moved(step, 0), whole.bias
        yield Block(*matrices, no, whole.rows, whole.columns, depth, no, lambda *rows: None)

        with b.when((counters + place).atomic("add", 1).eq(grid.depth_blocks - 1)):
            totals = partial(0)
            with (
                b.loop(1, grid.depth_blocks) as other,
                b.loop(0, whole.rows * stride, vector.lanes) as at,
            ):
                total, term = totals.start + at, partial(other).start + at
                total.store(total.load(vector.lanes) + term.load(vector.lanes))
            with b.loop(0, whole.rows) as row, b.loop(0, whole.columns) as column:
                whole.store(row, column, totals.at(row, column).load(), self.dtype)
            whole.finish(0, whole.rows)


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
