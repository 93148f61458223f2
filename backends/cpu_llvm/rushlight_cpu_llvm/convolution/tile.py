"""The register tile of a matrix product whose left operand is read through tables of offsets."""

from __future__ import annotations

import functools
from typing import Any, Generic, NamedTuple

from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.builder import Module, Variable
from rushlight_cpu_llvm.convolution.boxes import Layout, Word, ceiling
from rushlight_cpu_llvm.target import Target
from rushlight_cpu_llvm.values import I64, POINTER, Pointer, Type, Value

HEIGHT = 6
DEPTH = 320  # terms that are summed apart from the total, while their factors stay in the cache


class Panels(NamedTuple, Generic[Word]):
    """How the channels are divided. A panel is as many of a group's results as one tile gives.

    In a depthwise convolution, each vector of channels counts as a group.
    """

    takes: Word  # channels of a group
    gives: Word
    all_taken: Word
    all_given: Word
    width: Word
    per_group: Word
    total: Word
    product: Word  # the functions for a whole panel, and for the last of a group
    last_product: Word


class Panel(NamedTuple):
    group: Value
    column: Value  # its first channel within the group
    channel: Value
    columns: Value
    source_channel: Value
    source_channels: Value
    product: Value


def is_depthwise(source: Layout, result: Layout, groups: int) -> bool:
    return source.channels == result.channels == groups


def plan_panels(
    source: Layout, result: Layout, groups: int, vector: Type, target: Target
) -> Panels[int]:
    lanes, taken, given = vector.lanes, source.channels, result.channels
    if is_depthwise(source, result, groups):
        product, total = load_product(vector, 1, True), ceiling(groups, lanes)
        return Panels(lanes, lanes, taken, given, lanes, 1, total, product, product)
    gives = given // groups
    vectors = min(target.registers // 8, ceiling(gives, lanes))
    width = vectors * lanes
    count, last_vectors = ceiling(gives, width), ceiling((gives - 1) % width + 1, lanes)
    products = load_product(vector, vectors, False), load_product(vector, last_vectors, False)
    return Panels(taken // groups, gives, taken, given, width, count, count * groups, *products)


def find_panel(panels: Panels[Value], index: Value) -> Panel:
    b = index.builder
    group, column = index // panels.per_group, index % panels.per_group * panels.width
    channel, source_channel = group * panels.gives + column, group * panels.takes
    left = b.minimum(panels.gives - column, panels.all_given - channel)
    return Panel(
        group,
        column,
        channel,
        b.minimum(left, panels.width),
        source_channel,
        b.minimum(panels.all_taken - source_channel, panels.takes),
        b.select(left > panels.width, panels.product, panels.last_product),
    )


def read_parameters(task: launcher.Task, recipe: Any) -> tuple[Panels[Value], Any]:
    """The panels, and the named tuple of the type ``recipe`` that follows them."""
    count = len(Panels._fields)
    words = [task.parameters[at] for at in range(count + len(recipe._fields))]
    return Panels(*words[:count]), recipe(*words[count:])


@functools.cache
def load_product(vector: Type, vectors: int, depthwise: bool) -> int:
    generate = functools.partial(generate_product, vector, vectors, depthwise)
    return jit.load(f"convolution product {vector} {vectors} {depthwise}", generate)


def generate_product(
    vector: Type, vectors: int, depthwise: bool, module: Module, name: str
) -> None:
    """Define ``product(out, places, left, starts, terms, right, bias, rows, depth, *planes)``.

    Row i, at ``out + places[i]``, becomes ``bias`` plus the sum over k of
    ``left[starts[i] + terms[k]] * right[k]``. With a null bias, the sum is added to the row. The
    left factor is one number, or if ``depthwise``, a vector. ``out`` and ``right`` are staged, and
    ``planes`` are the distances between their vectors.
    """
    with module.function(name, None, *[POINTER] * 7, *[I64] * 4, exported=True) as b:
        lanes, element = vector.lanes, vector.vector(1)
        types = element, I64, element, I64, I64, element, element
        out, places, left, starts, terms, right, bias = map(Pointer, b.arguments, types)
        rows, depth, out_plane, right_plane = b.arguments[7:]
        rounds = b.maximum((depth + (DEPTH - 1)) // DEPTH, 1)  # one even with no terms
        planes = [right + right_plane * at for at in range(vectors)]
        with b.loop(0, rounds) as round:
            first, last = depth * round // rounds, depth * (round + 1) // rounds
            adds = (round > 0) | bias.to_integer().eq(0)
            with b.loop(0, rows, HEIGHT) as row:
                # A tile that overhangs computes the last row again.
                indices = [b.minimum(row + at, rows - 1) for at in range(HEIGHT)]
                lefts = [left + starts[index] for index in indices]
                sums = [[Variable(b.constant(0, vector)) for _ in planes] for _ in lefts]
                with b.loop(first, last) as term:
                    offset = terms[term]
                    factors = [(plane + term * lanes).load(lanes) for plane in planes]
                    for start, totals in zip(lefts, sums, strict=True):
                        scale = (start + offset).load(lanes if depthwise else 1).splat(lanes)
                        for factor, total in zip(factors, totals, strict=True):
                            total.set(b.multiply_add(scale, factor, total.get()))
                targets = [out + places[index] for index in indices]
                cells = [
                    (total, target + out_plane * at, bias + at * lanes)
                    for target, totals in zip(targets, sums, strict=True)
                    for at, total in enumerate(totals)
                ]
                with b.branch(adds) as (to_row, to_bias):
                    with to_row:
                        for total, place, _ in cells:
                            total.set(total.get() + place.load(lanes))
                    with to_bias:
                        for total, _, addend in cells:
                            total.set(total.get() + addend.load(lanes))
                for total, place, _ in cells:
                    place.store(total.get())
