"""The general kernel: pack a block of B, and run the register tile along the rows of A."""

from __future__ import annotations

import functools
from typing import Generic, NamedTuple

from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.gemm.blocks import Block, Blocks, Word
from rushlight_cpu_llvm.gemm.matrix import Matrix, choose, panel_width, sum_vector
from rushlight_cpu_llvm.gemm.packing import store_row
from rushlight_cpu_llvm.values import I64, POINTER, Pointer, Value

ROW_UNIT = 2
STRIP_ROWS = 48  # of A that are packed at a time


class Recipe(NamedTuple, Generic[Word]):
    """The kernel's own parameters: the functions that it calls, and how it divides its scratch."""

    product: Word
    edge_product: Word  # for the columns past the last whole panel
    pack_a: Word  # or zero, to read A where it lies
    pack_b: Word
    pack_bias: Word
    b_in_place: Word  # whether only its edge is packed
    block_depth: Word
    spreads: Word  # whether a round's terms are spread evenly over k, or else consecutive
    strip_offset: Word
    strip_stride: Word
    stage_offset: Word


@functools.cache
def load(dtype: str, staged: bool, cuts_depth: bool) -> int:
    generate = launcher.task_function(functools.partial(emit, dtype, staged, cuts_depth))
    return jit.load(f"gemm tiled {dtype} {staged} {cuts_depth}", generate)


def emit(dtype: str, staged: bool, cuts_depth: bool, task: launcher.Task) -> Value:
    """If ``staged``, a block is summed in scratch memory, on top of its bias, and then stored."""
    b, blocks = task.builder, Blocks(task, dtype, cuts_depth, len(Recipe._fields))
    vector, recipe = sum_vector(dtype, b.target), Recipe(*blocks.own)
    width, scratch = panel_width(vector, b.target), task.scratch.cast(vector.vector(1))
    with blocks.each(ROW_UNIT, width) as block:
        if staged:
            _multiply_staged(block, recipe, scratch, width, dtype)
        else:
            _multiply(block, recipe, scratch, width)
    return blocks.status.get()


def _multiply_staged(
    block: Block, recipe: Recipe[Value], scratch: Pointer, width: int, dtype: str
) -> None:
    b = block.rows.builder
    stride = (block.columns + (width - 1)) & -width
    stage = Matrix(scratch + recipe.stage_offset, stride, b.constant(1, I64))
    with b.when(block.has_bias):
        panels = stage.as_panels(width)
        b.call(recipe.pack_bias, None, *panels, *block.bias, block.rows, block.columns)
    staged = block._replace(out=stage, bias=stage, finish=lambda *rows: None)
    _multiply(staged, recipe, scratch, width)
    with b.loop(0, block.rows) as row:
        store_row(block.out.at(row, 0), stage.at(row, 0), block.columns, dtype)
    block.finish(0, block.rows)


def _choose(condition: Value, yes: Matrix, no: Matrix) -> Matrix:
    b = condition.builder
    return Matrix(
        choose(condition, yes.start, no.start),
        b.select(condition, yes.row_stride, no.row_stride),
        b.select(condition, yes.column_stride, no.column_stride),
    )


def _multiply(block: Block, recipe: Recipe[Value], scratch: Pointer, width: int) -> None:
    """Sum the block over k, ``block_depth`` terms at a time."""
    b = block.rows.builder
    whole, edge = block.columns & -width, block.columns & width - 1
    b_in_place, packs_a = recipe.b_in_place.ne(0), recipe.pack_a.ne(0)
    first_packed = b.select(b_in_place, whole, 0)
    packed = Matrix(scratch, b.constant(width, I64), recipe.block_depth * width)
    strip = Matrix(scratch + recipe.strip_offset, recipe.strip_stride, b.constant(1, I64))
    strip_rows = b.select(packs_a | block.has_epilogue, STRIP_ROWS, block.rows)
    null = Pointer(b.constant(0, POINTER), scratch.element)

    # One round even if k is zero, to write zeros or the bias.
    rounds = (b.maximum(block.depth, 1) + (recipe.block_depth - 1)) // recipe.block_depth
    spreads = recipe.spreads.ne(0)
    spacing = b.select(spreads, rounds, 1)
    with b.loop(0, rounds) as turn:
        step = b.select(spreads, turn, turn * recipe.block_depth)
        depth = b.minimum((block.depth - step + (spacing - 1)) // spacing, recipe.block_depth)
        terms = block.a.moved(0, step)._replace(column_stride=block.a.column_stride * spacing)
        right = block.b.moved(step, 0)._replace(row_stride=block.b.row_stride * spacing)
        with b.when(first_packed < block.columns):
            count = block.columns - first_packed
            b.call(recipe.pack_b, None, *packed, *right.moved(0, first_packed), depth, count)
        panels = _choose(b_in_place, right.as_panels(width), packed)
        edge_panel = packed.moved(0, (whole - first_packed) // width)

        with b.loop(0, block.rows, strip_rows) as row:
            rows = b.minimum(block.rows - row, strip_rows)
            with b.when(packs_a):
                source = terms.moved(row, 0)
                b.call(recipe.pack_a, None, *strip.as_panels(width), *source, rows, depth)
            left = _choose(packs_a, strip, terms.moved(row, 0))
            for product, column, columns, factor in (
                (recipe.product, 0, whole, panels),
                (recipe.edge_product, whole, edge, edge_panel),
            ):
                with b.when(columns > 0):
                    out, bias = block.out.moved(row, column), block.bias.moved(row, column)
                    bias = bias._replace(start=choose(block.has_bias, bias.start, null))
                    addend = _choose(step > 0, out, bias)
                    b.call(product, None, *out, *addend, *left, *factor, rows, columns, depth)
            with b.when(turn.eq(rounds - 1)):
                block.finish(row, rows)
