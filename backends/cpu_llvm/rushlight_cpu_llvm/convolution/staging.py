"""Copying a box of a tensor into scratch memory, and back.

Staged, a box is one plane for each vector of channels, and a plane has a vector for each position.
Both copies transpose in registers where the tensor's rows are contiguous, move whole vectors where
its channels are, and else go element by element.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rushlight_cpu_llvm import elements, jit
from rushlight_cpu_llvm.builder import Module, Variable
from rushlight_cpu_llvm.convolution.boxes import RANK, Axis
from rushlight_cpu_llvm.gemm.matrix import sum_vector, widen
from rushlight_cpu_llvm.gemm.packing import transpose
from rushlight_cpu_llvm.values import BOOL, I64, POINTER, Pointer, Type, Value

_PARAMETERS = POINTER, POINTER, POINTER, I64, I64


class Box:
    """One box of a region. In each row, only the elements ``first`` to ``last`` exist."""

    def __init__(self, region: Pointer, index: Value) -> None:
        b, words = index.builder, len(Axis._fields)
        self.channel_stride = region[0]
        self.axes = [
            Axis(*(region[1 + dim * words + at] for at in range(words))) for dim in range(RANK)
        ]
        self.origins: list[Value] = []
        for axis in reversed(self.axes):
            self.origins.insert(0, axis.start + index % axis.boxes * axis.step)
            index = index // axis.boxes
        self.row, origin = self.axes[-1], self.origins[-1]
        self.first = b.minimum(b.maximum(-origin, 0), self.row.extent)
        self.last = b.maximum(b.minimum(self.row.size - origin, self.row.extent), self.first)

    @property
    def start(self) -> Value:
        """The offset of the box's corner in the tensor, which it may lie outside."""
        pairs = zip(self.axes, self.origins, strict=True)
        return functools.reduce(operator.add, [axis.stride * origin for axis, origin in pairs])

    @contextmanager
    def rows(self, cursor: Variable, lanes: int) -> Iterator[tuple[Value, Value, Value]]:
        """For each row: where it is staged, where it is in the tensor, and whether it exists."""
        b = self.first.builder
        offset, inside = self.origins[-1] * self.row.stride, b.constant(True, BOOL)
        with ExitStack() as loops:
            for axis, origin in zip(self.axes[:-1], self.origins, strict=False):
                at = loops.enter_context(b.loop(origin, origin + axis.extent))
                offset, inside = offset + at * axis.stride, inside & (at >= 0) & (at < axis.size)
            staged = cursor.get()
            yield staged, offset, inside
            cursor.set(staged + self.row.extent * lanes)

    @contextmanager
    def runs(self, length: int) -> Iterator[Value]:
        """The starts of runs that cover a row. The last may overlap the one before it."""
        b = self.first.builder
        with b.loop(self.first, self.last, length) as start:
            yield b.minimum(start, self.last - length)

    def pad(self, row: Pointer, inside: Value, fill: Value) -> None:
        """Fill the places of a staged row that the tensor has nothing for."""
        b = fill.builder
        for margin in (0, self.first), (b.select(inside, self.last, 0), self.row.extent):
            with b.loop(*margin) as x:
                (row + x * fill.type.lanes).store(fill)

    def has_runs(self, length: int) -> Value:
        return self.row.stride.eq(1) & (self.last - self.first >= length)


def copy(
    function: Value,
    staged: Pointer,
    tensor: Pointer,
    region: Pointer,
    channel: Value,
    channels: Value,
    box: Value | int,
) -> None:
    """Call ``stage`` or ``unstage``, for so many channels from ``channel`` on."""
    first = tensor + channel * region[0]
    function.builder.call(function, None, staged, first, region, channels, box)


@functools.cache
def load_stage(dtype: str, fill: float = 0) -> int:
    return jit.load(f"stage {dtype} {fill}", functools.partial(generate_stage, dtype, fill))


def generate_stage(dtype: str, fill: float, module: Module, name: str) -> None:
    """Define ``stage(staged, tensor, region, channels, box)``, which pads with ``fill``.

    Copies of the last channel fill up the last vector.
    """
    with module.function(name, None, *_PARAMETERS, exported=True) as b:
        vector, stored = sum_vector(dtype, b.target), elements.STORED[dtype]
        lanes, side = vector.lanes, 16 // vector.size
        scratch, tensor = Pointer(b.arguments[0], vector.vector(1)), Pointer(b.arguments[1], stored)
        channels, box = b.arguments[3], Box(Pointer(b.arguments[2], I64), b.arguments[4])
        cursor = Variable(b.constant(0, I64))
        with b.loop(0, channels, lanes) as channel:
            starts = [
                tensor + b.minimum(channel + lane, channels - 1) * box.channel_stride
                for lane in range(lanes)
            ]
            has_vectors = box.channel_stride.eq(1) & (channel + lanes <= channels)
            with box.rows(cursor, lanes) as (staged, offset, inside):
                row = scratch + staged
                box.pad(row, inside, b.constant(fill, vector))
                with b.when(inside), b.branch(box.has_runs(side)) as (by_runs, by_positions):
                    with by_runs, box.runs(side) as x:
                        at, place = offset + x, row + x * lanes
                        runs = [widen((start + at).load(side), dtype) for start in starts]
                        for position, value in enumerate(transpose(runs)):
                            (place + position * lanes).store(value)
                    with by_positions, b.branch(has_vectors) as (whole, gathered):
                        with whole, b.loop(box.first, box.last) as x:
                            value = (starts[0] + (offset + x * box.row.stride)).load(lanes)
                            (row + x * lanes).store(widen(value, dtype))
                        with gathered, b.loop(box.first, box.last) as x:
                            at, value = (
                                offset + x * box.row.stride,
                                b.constant(0, stored.vector(lanes)),
                            )
                            for lane, start in enumerate(starts):
                                value = value.with_lane(lane, start[at])
                            (row + x * lanes).store(widen(value, dtype))


@functools.cache
def load_stage_apart(dtype: str) -> int:
    return jit.load(f"stage apart {dtype}", functools.partial(generate_stage_apart, dtype))


def generate_stage_apart(dtype: str, module: Module, name: str) -> None:
    """Define a ``stage`` that gives each channel a plane, for groups too small to fill a vector."""
    with module.function(name, None, *_PARAMETERS, exported=True) as b:
        vector = sum_vector(dtype, b.target)
        scratch = Pointer(b.arguments[0], vector.vector(1))
        tensor = Pointer(b.arguments[1], elements.STORED[dtype])
        box, cursor = (
            Box(Pointer(b.arguments[2], I64), b.arguments[4]),
            Variable(b.constant(0, I64)),
        )
        with b.loop(0, b.arguments[3]) as channel, box.rows(cursor, 1) as (staged, offset, inside):
            row, source = scratch + staged, tensor + (channel * box.channel_stride + offset)
            box.pad(row, inside, b.constant(0, row.element))
            with b.when(inside), b.branch(box.has_runs(vector.lanes)) as (by_runs, by_positions):
                with by_runs, box.runs(vector.lanes) as x:
                    (row + x).store(widen((source + x).load(vector.lanes), dtype))
                with by_positions, b.loop(box.first, box.last) as x:
                    row[x] = elements.decode(source[x * box.row.stride], dtype)


def plan_source(dtype: str, channels: int, lanes: int) -> tuple[int, int]:
    """The function that stages the source of a group, and the channels that share a plane."""
    return (load_stage_apart(dtype), 1) if channels < lanes else (load_stage(dtype), lanes)


@functools.cache
def load_unstage(vector: Type, dtype: str) -> int:
    return jit.load(f"unstage {vector} {dtype}", functools.partial(generate_unstage, vector, dtype))


def generate_unstage(vector: Type, dtype: str, module: Module, name: str) -> None:
    """Define ``unstage(staged, tensor, region, channels, box)``, which drops what overhangs."""
    with module.function(name, None, *_PARAMETERS, exported=True) as b:
        lanes, side = vector.lanes, 16 // vector.size
        scratch = Pointer(b.arguments[0], vector.vector(1))
        tensor = Pointer(b.arguments[1], elements.STORED[dtype])
        channels, box = b.arguments[3], Box(Pointer(b.arguments[2], I64), b.arguments[4])
        cursor = Variable(b.constant(0, I64))
        with b.loop(0, channels, lanes) as channel:
            count, first = (
                b.minimum(channels - channel, lanes),
                tensor + channel * box.channel_stride,
            )
            has_vectors = box.channel_stride.eq(1) & count.eq(lanes)
            with box.rows(cursor, lanes) as (staged, offset, inside), b.when(inside):
                row, target = scratch + staged, first + offset
                with b.branch(box.has_runs(lanes)) as (by_runs, by_positions):
                    with by_runs, b.loop(0, count, side) as lane:
                        starts = [
                            target + b.minimum(lane + at, count - 1) * box.channel_stride
                            for at in range(side)
                        ]
                        with box.runs(lanes) as x:
                            place = row + (x * lanes + lane)
                            runs = [(place + at * lanes).load(side) for at in range(lanes)]
                            # Lanes past the last channel land on it, so it is written after them.
                            for start, value in zip(
                                starts[::-1], transpose(runs)[::-1], strict=True
                            ):
                                (start + x).store(elements.encode(value, dtype))
                    with by_positions, b.loop(box.first, box.last) as x:
                        source, place = row + x * lanes, target + x * box.row.stride
                        with b.branch(has_vectors) as (whole, scattered):
                            with whole:
                                place.store(elements.encode(source.load(lanes), dtype))
                            with scattered, b.loop(0, count) as lane:
                                value = elements.encode(source[lane], dtype)
                                (place + lane * box.channel_stride).store(value)
