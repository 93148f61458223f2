"""What the forward and the backward do alike: copy blocks, multiply them and mask the scores.

Scores are kept transposed, with a row for each key and a lane for each query. A softmax then needs
no sum across lanes, and its weights are already the panels that the next product reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from rushlight_cpu_llvm.attention.units import Operand, Variant, Work, hides, masked
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.blocks import Word
from rushlight_cpu_llvm.gemm.matrix import Matrix, first_lanes, panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import store_row
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import BOOL, I64, POINTER, Pointer, Type, Value

KEY_BLOCK = 128


class Recipe(NamedTuple, Generic[Word]):
    """The kernels' own parameters.

    Two functions for each operand follow, which copy it as it is and transposed. Then come the
    offset and the row stride of each of the kernel's areas of scratch memory.
    """

    product: Word
    transpose: Word  # for sums
    query_block: Word
    key_parts: Word  # see ``backward``


class Rows(NamedTuple):
    """A block of one head's queries or keys."""

    head: Value
    first: Value
    size: Value


class KeyBlock(NamedTuple):
    """Copies of some keys and values, and of the mask between them and a block of queries."""

    queries: Rows
    first: Value
    size: Value
    key: Matrix
    value: Matrix
    mask: Matrix


class Blocks(Work):
    """Every matrix in scratch memory has contiguous rows, with room for whole panels."""

    def __init__(self, task: Task, variant: Variant, operands: int, areas: int) -> None:
        fields = len(Recipe._fields)
        super().__init__(task, variant, operands, fields + 2 * operands + 2 * areas)
        self.recipe = Recipe(*(self.own[at] for at in range(fields)))
        self._copiers = self.own + fields
        self.vector = sum_vector(variant.dtype, self.b.target)
        self.width = panel_width(self.vector, self.b.target)
        self.lanes = 2 * self.vector.lanes  # two registers at a time hide each other's latency
        scratch, one = task.scratch.cast(self.vector.vector(1)), self.b.constant(1, I64)
        places = self._copiers + 2 * operands
        self._key, self._value, self._mask, *self.areas = (
            Matrix(scratch + places[2 * at], places[2 * at + 1], one) for at in range(areas)
        )
        step = self.recipe.query_block
        self.query_blocks = (self.problem.queries + (step - 1)) // step  # of each head

    def query_block(self, index: Value) -> Rows:
        first = index % self.query_blocks * self.recipe.query_block
        count = self.b.minimum(self.problem.queries - first, self.recipe.query_block)
        return Rows(index // self.query_blocks, first, count)

    def copy(
        self,
        area: Matrix,
        operand: Operand,
        block: Rows,
        columns: Value,
        transposed: bool = False,
    ) -> None:
        """Widen a block's rows of an operand."""
        source, sizes = operand.head(block.head).moved(block.first, 0), (block.size, columns)
        if transposed:
            source, sizes = source.transposed(), (columns, block.size)
        width = panel_width(sum_vector(self.dtypes[operand.position], self.b.target), self.b.target)
        copier = self._copiers[2 * operand.position + transposed]
        self.b.call(copier, None, *area.as_panels(width), *source, *sizes)

    def store(self, operand: Operand, block: Rows, area: Matrix, columns: Value) -> None:
        out = operand.head(block.head).moved(block.first, 0)
        with self.b.loop(0, block.size) as row:
            store_row(out.at(row, 0), area.at(row, 0), columns, self.dtypes[operand.position])

    def store_transposed(
        self, out: Operand, block: Rows, area: Matrix, columns: Value, stage: Matrix
    ) -> None:
        panels = stage.as_panels(self.width)
        self.b.call(self.recipe.transpose, None, *panels, *area.transposed(), block.size, columns)
        self.store(out, block, stage, columns)

    def fill(self, area: Matrix, rows: Value | int, columns: Value, number: float) -> None:
        b = self.b
        with b.loop(0, rows) as row, b.loop(0, columns, self.width) as column:
            area.at(row, column).store(b.constant(number, self.vector.vector(self.width)))

    def multiply(
        self, out: Matrix, a: Matrix, right: Matrix, *sizes: Value | int, add: bool = False
    ) -> None:
        """Set ``out`` to ``a @ right``, or add that. The sizes are rows, columns and depth."""
        null = Pointer(self.b.constant(0, POINTER), out.start.element)
        addend = out if add else out._replace(start=null)
        matrices = *out, *addend, *a, *right.as_panels(self.width)
        self.b.call(self.recipe.product, None, *matrices, *sizes)

    @contextmanager
    def each_key_block(
        self, operands: list[Operand], queries: Rows, start: Value | int, stop: Value
    ) -> Iterator[KeyBlock]:
        """Loop over those blocks of a range of keys in which the queries see anything."""
        b, problem, (_, key, value, mask, *_) = self.b, self.problem, operands
        stop = self.keys_seen(queries.first + queries.size, stop)
        with b.loop(start, stop, KEY_BLOCK) as first:
            count = b.minimum(stop - first, KEY_BLOCK)
            block = KeyBlock(queries, first, count, self._key, self._value, self._mask)
            is_seen = b.constant(True, BOOL)
            if self.variant.mask:
                lane = sum_vector(self.variant.mask, b.target).vector(1)
                block = block._replace(mask=self._mask._replace(start=self._mask.start.cast(lane)))
                shifted = mask._replace(first=mask.first.moved(0, first))
                self.copy(block.mask, shifted, queries, count, transposed=True)
                is_seen = self._shows_any(block, sum_vector(self.variant.mask, b.target))
            with b.when(is_seen):
                rows = Rows(queries.head, first, count)
                self.copy(block.key, key, rows, problem.features)
                self.copy(block.value, value, rows, problem.value_features)
                yield block

    def _shows_any(self, block: KeyBlock, vector: Type) -> Value:
        b = self.b
        found, row = Variable(b.constant(0, I64)), Variable(b.constant(0, I64))
        with b.repeat(lambda: found.get().eq(0) & (row.get() < block.size)):
            with b.loop(0, block.queries.size, vector.lanes) as column:
                shown = ~hides(block.mask.at(row.get(), column).load(vector.lanes))
                found.set(found.get() | shown.any().to(I64))
            row.set(row.get() + 1)
        return found.get().ne(0)

    @contextmanager
    def each_panel(self, block: KeyBlock) -> Iterator[tuple[Value, Value]]:
        """Loop over panels of queries: where one starts, and how many of the keys it may see."""
        b = self.b
        with b.loop(0, block.queries.size, self.width) as column:
            seen = self.keys_seen(
                block.queries.first + column + self.width - block.first, block.size
            )
            with b.when(seen > 0):
                yield column, seen

    @contextmanager
    def each_vector(self, block: KeyBlock, panel: Value) -> Iterator[Value]:
        stop = self.b.minimum(panel + self.width, block.queries.size)
        with self.b.loop(panel, stop, self.lanes) as column:
            yield column

    def logits(self, block: KeyBlock, scores: Matrix, row: Value, column: Value) -> Value:
        """One key's scores for a vector of queries, scaled and masked."""
        b, vector = self.b, self.vector.vector(self.lanes)
        logits = scores.at(row, column).load(self.lanes) * self.scale
        if self.variant.mask:
            return masked(logits, block.mask.at(row, column).load(self.lanes))
        behind = b.minimum(block.queries.first + column - block.first, KEY_BLOCK)
        behind = b.select(self.problem.is_causal.ne(0), behind, KEY_BLOCK)
        return b.select(first_lanes(row - behind, vector), -math.inf, logits)

    def statistic(self, operand: Operand, block: Rows, column: Value) -> tuple[Pointer, Value]:
        """Where a vector of queries have their peaks or shares, and which of the lanes exist."""
        place = operand.head(block.head).start + (block.first + column)
        return place, first_lanes(block.size - column, self.vector.vector(self.lanes))
