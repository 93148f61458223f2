"""The forward: a block of queries meets each block of keys in turn, under a running softmax."""

from __future__ import annotations

import math

from rushlight_cpu_llvm import vmath
from rushlight_cpu_llvm.attention.blocks import KEY_BLOCK, Blocks, KeyBlock
from rushlight_cpu_llvm.attention.units import Variant, peak_of, share_of
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.gemm.matrix import Matrix
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import Value

OPERANDS, AREAS = 7, 9


def areas(queries: int, keys: int, features: int, value_features: int) -> list[tuple[int, int]]:
    """The rows and columns of each area that follows those of a ``KeyBlock``."""
    transposed = [(rows, queries) for rows in (features, KEY_BLOCK, value_features, 1, 1)]
    return [*transposed, (queries, value_features)]


def emit(variant: Variant, task: Task) -> None:
    """A part is a block of queries."""
    blocks = Blocks(task, variant, OPERANDS, AREAS)
    b, problem, width = blocks.b, blocks.problem, blocks.width
    query_t, scores, mixed, tops, totals, stage = blocks.areas
    with blocks.each_unit() as (_, part, operands):
        query, _, _, _, output, peak, share = operands
        queries = blocks.query_block(part)
        blocks.copy(query_t, query, queries, problem.features, transposed=True)
        blocks.fill(mixed, problem.value_features, queries.size, 0)
        blocks.fill(tops, 1, queries.size, -math.inf)
        blocks.fill(totals, 1, queries.size, 0)

        with (
            blocks.each_key_block(operands, queries, 0, problem.keys) as block,
            blocks.each_panel(block) as (panel, seen),
        ):
            own = scores.moved(0, panel)
            blocks.multiply(own, block.key, query_t.moved(0, panel), seen, width, problem.features)
            with blocks.each_vector(block, panel) as column:
                _weigh(blocks, block, seen, column)
            sizes = problem.value_features, width, seen
            blocks.multiply(mixed.moved(0, panel), block.value.transposed(), own, *sizes, add=True)

        with b.loop(0, queries.size, blocks.lanes) as column:
            top, total = (each.at(0, column).load(blocks.lanes) for each in (tops, totals))
            factor = share_of(total)
            _rescale(mixed.moved(0, column), problem.value_features, factor)
            for operand, value in (peak, peak_of(top)), (share, factor):
                place, lanes = blocks.statistic(operand, queries, column)
                place.store(value, lanes)
        blocks.store_transposed(output, queries, mixed, problem.value_features, stage)


def _weigh(blocks: Blocks, block: KeyBlock, seen: Value, column: Value) -> None:
    """Turn scores into powers of the greatest logit so far, and bring the earlier sums to it."""
    b, lanes = blocks.b, blocks.lanes
    _, scores, mixed, tops, totals, _ = blocks.areas
    before = tops.at(0, column).load(lanes)
    top = Variable(before)
    with b.loop(0, seen) as row:
        logits = blocks.logits(block, scores, row, column)
        scores.at(row, column).store(logits)
        top.set(b.maximum(logits, top.get()))  # a NaN is passed over here, and spoils the total
    peak, total = peak_of(top.get()), Variable(b.constant(0, top.type))
    with b.loop(0, seen) as row:
        power = vmath.softmax_exp(scores.at(row, column).load(lanes) - peak)
        scores.at(row, column).store(power)
        total.set(total.get() + power)
    decay = vmath.softmax_exp(before - peak)
    tops.at(0, column).store(top.get())
    totals.at(0, column).store(b.multiply_add(totals.at(0, column).load(lanes), decay, total.get()))
    with b.when(block.first > 0):
        _rescale(mixed.moved(0, column), blocks.problem.value_features, decay)


def _rescale(sums: Matrix, rows: Value, factor: Value) -> None:
    with rows.builder.loop(0, rows) as row:
        place = sums.at(row, 0)
        place.store(place.load(factor.type.lanes) * factor)
