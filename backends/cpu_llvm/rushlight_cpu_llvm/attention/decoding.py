"""The forward for a few queries, as in decoding. It reads keys and values once, where they lie.

A part is a range of keys. For each query it keeps a *state*: the greatest logit, the total of the
powers, and the values' weighted sums. Where an item has several parts, the states are in a
workspace, and whichever part ends last merges them, always in the same order.
"""

from __future__ import annotations

import math
import operator

from rushlight_cpu_llvm import elements, vmath
from rushlight_cpu_llvm.attention.units import (
    Operand,
    Variant,
    Work,
    hides,
    masked,
    peak_of,
    share_of,
)
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.blocks import share as share_out
from rushlight_cpu_llvm.gemm.dots import dot_products
from rushlight_cpu_llvm.gemm.matrix import Matrix, choose, sum_vector, widen
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import I64, Pointer, Value

OPERANDS = 7
CHUNK = 64  # keys, which stay in the first-level cache from one query to the next
TOP, TOTAL, SUMS = range(3)  # the places in a state
_AT_ONCE = 4  # keys in a dot product, and vectors in a weighted sum


def emit(variant: Variant, task: Task) -> None:
    """The workspace is the last argument: a zero for each item, and then the states."""
    Decoding(task, variant).emit()


class Decoding(Work):
    def __init__(self, task: Task, variant: Variant) -> None:
        super().__init__(task, variant, OPERANDS, 0)
        self.vector = sum_vector(variant.dtype, self.b.target)
        self.lane = self.vector.vector(1)
        self.powers = self.b.array(self.lane, CHUNK + self.vector.lanes + _AT_ONCE)

    def emit(self) -> None:
        b, problem = self.b, self.problem
        rows, length = problem.group * problem.queries, problem.value_features + SUMS
        ended = self.task.array(1 + OPERANDS, I64)
        shared = (ended + problem.units // problem.parts).cast(self.lane)
        with self.each_unit() as (item, part, operands):
            is_whole, item_size = problem.parts.eq(1), problem.parts * rows * length
            start = choose(is_whole, self.task.scratch.cast(self.lane), shared + item * item_size)
            states = Matrix(start, rows * length, length)  # by part and query
            with b.loop(0, rows * length) as at:
                states.at(part, 0)[at] = 0
            with b.loop(0, rows) as row:
                states.at(part, row)[TOP] = -math.inf

            first, count = share_out(problem.keys, CHUNK, part, problem.parts)
            with b.loop(first, first + count, CHUNK) as key, b.loop(0, rows) as row:
                stop = b.minimum(key + CHUNK, first + count)
                self._attend(states.at(part, row), operands, row, key, stop)

            is_last = Variable(is_whole.to(I64))
            with b.when(~is_whole):
                is_last.set((ended + item).atomic("add", 1).eq(problem.parts - 1).to(I64))
            with b.when(is_last.get().ne(0)), b.loop(0, rows) as row:
                with b.loop(1, problem.parts) as other:
                    self._merge(states.at(0, row), states.at(other, row))
                self._finish(states.at(0, row), operands, row)

    def _row_of(self, operand: Operand, row: Value) -> Matrix:
        return operand.head(row // self.problem.queries).moved(row % self.problem.queries, 0)

    def _attend(
        self, state: Pointer, operands: list[Operand], row: Value, first: Value, stop: Value
    ) -> None:
        """Take a chunk of keys into a query's state."""
        b, (query, key, value, mask, *_) = self.b, operands
        own_mask = self._row_of(mask, row).moved(0, first)
        query_row, keys = self._row_of(query, row).start, key.first.moved(first, 0)
        seen = Variable(self.keys_seen(row % self.problem.queries + 1, stop) - first)

        def mask_at(column: Value) -> Value:
            return elements.decode(own_mask.at(0, column).load(), str(self.variant.mask))

        if self.variant.mask:  # the unused end of a cache costs little
            with b.repeat(lambda: (seen.get() > 0) & hides(mask_at(b.maximum(seen.get() - 1, 0)))):
                seen.set(seen.get() - 1)
        count = seen.get()
        with b.when(count > 0):
            with b.loop(0, count, _AT_ONCE) as column:
                columns = [b.minimum(column + at, count - 1) for at in range(_AT_ONCE)]
                key_rows = [keys.at(each, 0) for each in columns]
                sizes = self.problem.features, self.variant.dtype
                for at, score in enumerate(dot_products([query_row], key_rows, *sizes)):
                    logit = score * self.scale
                    if self.variant.mask:
                        logit = masked(logit, mask_at(columns[at]))
                    self.powers[column + at] = logit
            decay = self._weigh(state, count)
            self._mix(state + SUMS, decay, value.first.moved(first, 0), count)

    def _weigh(self, state: Pointer, count: Value) -> Value:
        """Turn the logits into powers. Returns the factor that the earlier sums now need."""
        b, lanes = self.b, self.vector.lanes
        (self.powers + count).store(b.constant(-math.inf, self.vector))
        tops, totals = Variable(state[TOP].splat(lanes)), Variable(b.constant(0, self.vector))
        with b.loop(0, count, lanes) as at:
            tops.set(b.maximum((self.powers + at).load(lanes), tops.get()))
        top = tops.get().fold(b.maximum)
        peak = peak_of(top)
        with b.loop(0, count, lanes) as at:
            power = vmath.softmax_exp((self.powers + at).load(lanes) - peak)
            (self.powers + at).store(power)
            totals.set(totals.get() + power)
        decay = vmath.softmax_exp(state[TOP] - peak)
        state[TOP], state[TOTAL] = top, state[TOTAL] * decay + totals.get().fold(operator.add)
        return decay

    def _mix(self, sums: Pointer, decay: Value, values: Matrix, count: Value) -> None:
        b, features = self.b, self.problem.value_features
        done = b.constant(0, I64)
        for lanes in _AT_ONCE * self.vector.lanes, self.vector.lanes, 1:
            with b.loop(done, done := features & -lanes, lanes) as column:
                total = Variable(b.constant(0, self.vector.vector(lanes)))
                with b.loop(0, count) as row:
                    value = widen((values.at(row, 0) + column).load(lanes), self.variant.dtype)
                    total.set(b.multiply_add(value, self.powers[row], total.get()))
                place = sums + column
                place.store(b.multiply_add(place.load(lanes), decay, total.get()))

    def _merge(self, state: Pointer, other: Pointer) -> None:
        top = self.b.maximum(state[TOP], other[TOP])
        own, theirs = (vmath.softmax_exp(each[TOP] - peak_of(top)) for each in (state, other))
        state[TOP] = top
        with self.b.loop(TOTAL, self.problem.value_features + SUMS) as at:
            state[at] = state[at] * own + other[at] * theirs

    def _finish(self, state: Pointer, operands: list[Operand], row: Value) -> None:
        output, peak, share = (self._row_of(each, row).start for each in operands[4:])
        features, factor = self.problem.value_features, share_of(state[TOTAL])
        peak[0], share[0] = peak_of(state[TOP]), factor
        with self.b.loop(0, features) as at:
            output[at] = state[at + SUMS] * factor
