"""The backward: each block's weights are computed again from the peaks and shares.

A query's gradient is a sum over keys, and a key's over queries. With items enough for the threads,
a unit is a whole item and takes both sums in five products a block. Otherwise the first
``key_parts`` parts each take the sums of some keys, and the rest those of some queries. That makes
seven products, but no two threads add to one place, so the bits never vary.
"""

from __future__ import annotations

from rushlight_cpu_llvm import vmath
from rushlight_cpu_llvm.attention.blocks import KEY_BLOCK, Blocks, KeyBlock, Rows
from rushlight_cpu_llvm.attention.units import Operand, Variant
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.blocks import share as share_out
from rushlight_cpu_llvm.gemm.matrix import Matrix
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import I64, Value

OPERANDS, AREAS = 11, 14


def areas(queries: int, keys: int, features: int, value_features: int) -> list[tuple[int, int]]:
    """The rows and columns of each area that follows those of a ``KeyBlock``."""
    heights = features, value_features, value_features, features, KEY_BLOCK, KEY_BLOCK, 1
    plain = [(rows, columns) for rows in (queries, keys) for columns in (features, value_features)]
    return [*((rows, queries) for rows in heights), *plain]


def emit(variant: Variant, task: Task) -> None:
    Backward(task, variant).emit()


class Backward(Blocks):
    """A name that ends in ``_t`` is of a transposed matrix, with a lane for each query."""

    def __init__(self, task: Task, variant: Variant) -> None:
        super().__init__(task, variant, OPERANDS, AREAS)
        self.query_t, self.grad_t, self.output_t, self.query_sums_t, *rest = self.areas
        self.weights_t, self.slopes_t, self.means, *rest = rest
        self.query, self.grad, self.key_sums, self.value_sums = rest

    def emit(self) -> None:
        b, problem, key_parts = self.b, self.problem, self.recipe.key_parts
        query_parts, all_blocks = problem.parts - key_parts, problem.group * self.query_blocks
        with self.each_unit() as (_, part, operands):
            *_, grad_query, grad_key, grad_value = operands
            for_keys = part < key_parts
            for_queries = ~for_keys | query_parts.eq(0)
            first_key, keys = self._range(for_keys, problem.keys, KEY_BLOCK, part, key_parts)
            first, count = self._range(~for_keys, all_blocks, 1, part - key_parts, query_parts)
            summed = b.select(for_keys, keys, 0)
            self.fill(self.key_sums, summed, problem.features, 0)
            self.fill(self.value_sums, summed, problem.value_features, 0)

            with b.loop(first, first + count) as index:
                queries = self.query_block(index)
                self._take_queries(operands, queries)
                with self.each_key_block(operands, queries, first_key, first_key + keys) as block:
                    with self.each_panel(block) as (panel, seen):
                        self._differentiate(operands, block, panel, seen)
                        with b.when(for_queries):
                            self._add_to_queries(block, panel, seen)
                    with b.when(for_keys):
                        self._add_to_keys(block, block.first - first_key)
                with b.when(for_queries):
                    sums = self.query_sums_t
                    self.store_transposed(grad_query, queries, sums, problem.features, self.query)

            own = Rows(b.constant(0, I64), first_key, summed)
            self.store(grad_key, own, self.key_sums, problem.features)
            self.store(grad_value, own, self.value_sums, problem.value_features)

    def _range(
        self, is_cut: Value, size: Value, unit: int, part: Value, parts: Value
    ) -> tuple[Value, Value]:
        b = self.b
        return share_out(size, unit, b.select(is_cut, part, 0), b.select(is_cut, parts, 1))

    def _take_queries(self, operands: list[Operand], queries: Rows) -> None:
        b, problem, lanes = self.b, self.problem, self.lanes
        query, _, _, _, output, _, _, grad, *_ = operands
        self.copy(self.query, query, queries, problem.features)
        self.copy(self.grad, grad, queries, problem.value_features)
        self.copy(self.query_t, query, queries, problem.features, transposed=True)
        self.copy(self.grad_t, grad, queries, problem.value_features, transposed=True)
        self.copy(self.output_t, output, queries, problem.value_features, transposed=True)
        self.fill(self.query_sums_t, problem.features, queries.size, 0)
        # A softmax's derivative needs the weighted mean of its gradients, which is grad . output.
        with b.loop(0, queries.size, lanes) as column:
            mean = Variable(b.constant(0, self.vector.vector(lanes)))
            with b.loop(0, problem.value_features) as row:
                pair = (each.at(row, column).load(lanes) for each in (self.grad_t, self.output_t))
                mean.set(b.multiply_add(next(pair), next(pair), mean.get()))
            self.means.at(0, column).store(mean.get())

    def _differentiate(
        self, operands: list[Operand], block: KeyBlock, panel: Value, seen: Value
    ) -> None:
        """Find a panel's weights, and its slopes: the gradients of its scores."""
        b, problem, lanes = self.b, self.problem, self.lanes
        for out, left, right, depth in (
            (self.weights_t, block.key, self.query_t, problem.features),
            (self.slopes_t, block.value, self.grad_t, problem.value_features),
        ):
            self.multiply(out.moved(0, panel), left, right.moved(0, panel), seen, self.width, depth)
        with self.each_vector(block, panel) as column:
            places = [self.statistic(each, block.queries, column) for each in operands[5:7]]
            peak, share = (place.load(lanes, present) for place, present in places)
            mean = self.means.at(0, column).load(lanes)
            with b.loop(0, seen) as row:
                logits = self.logits(block, self.weights_t, row, column)
                weight, slope = (
                    vmath.softmax_exp(logits - peak) * share,
                    self.slopes_t.at(row, column),
                )
                self.weights_t.at(row, column).store(weight)
                slope.store(weight * (slope.load(lanes) - mean) * self.scale)

    def _add_to_queries(self, block: KeyBlock, panel: Value, seen: Value) -> None:
        sums, slopes = self.query_sums_t.moved(0, panel), self.slopes_t.moved(0, panel)
        sizes = self.problem.features, self.width, seen
        self.multiply(sums, block.key.transposed(), slopes, *sizes, add=True)

    def _add_to_keys(self, block: KeyBlock, offset: Value) -> None:
        """Where the causal diagonal crosses the block, each strip of keys has fewer queries."""
        b, problem, queries = self.b, self.problem, block.queries
        ahead = block.first - queries.first
        is_crossed = problem.is_causal.ne(0) & (ahead + block.size > self.width)
        strip = b.select(is_crossed, self.width, block.size)
        with b.loop(0, block.size, strip) as row:
            rows = b.minimum(block.size - row, strip)
            blind = b.select(is_crossed, b.maximum(ahead + row, 0), 0)

            def add(sums: Matrix, left: Matrix, right: Matrix, columns: Value) -> None:
                matrices = (
                    sums.moved(offset + row, 0),
                    left.moved(row, blind),
                    right.moved(blind, 0),
                )
                self.multiply(*matrices, rows, columns, queries.size - blind, add=True)

            add(self.key_sums, self.slopes_t, self.query, problem.features)
            add(self.value_sums, self.weights_t, self.grad, problem.value_features)
