"""Loads and stores of one vector's worth of elements, for any stride and for a ragged end."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rushlight_cpu_llvm.builder import Builder, Variable
from rushlight_cpu_llvm.elements import STORED, decode, encode
from rushlight_cpu_llvm.values import I32, Pointer, Value

_UNROLLED = 16  # the most lanes that are moved one by one without a loop


class Pattern(enum.IntEnum):
    """How an operand moves from lane to lane. Code depends on this, and not on the stride."""

    ZERO = 0
    UNIT = 1
    ALTERNATE = 2  # every other element, as the parts of complex numbers are
    GENERAL = 3
    TRANSPOSED = 4  # general, but unit down a tile


@dataclass
class Place:
    """An array's element for the first lane, and the way to the others."""

    pointer: Pointer
    dtype: str
    pattern: Pattern
    stride: Value

    def moved(self, offset: Value) -> Place:
        return Place(self.pointer + offset, self.dtype, self.pattern, self.stride)

    def at(self, lane: Value) -> Pointer:
        if self.pattern is Pattern.ZERO:
            return self.pointer
        return self.pointer + (lane if self.pattern is Pattern.UNIT else lane * self.stride)


@dataclass
class Lanes:
    """One step of a vector loop: ``width`` lanes, of which ``count`` are in use, or all."""

    builder: Builder
    width: int
    count: Value | None = None

    def mask(self) -> Value:
        assert self.count is not None
        return self.builder.constants(range(self.width), I32) < self.count.to(I32)

    @contextmanager
    def each(self) -> Iterator[Value]:
        with self.builder.loop(0, self.width if self.count is None else self.count) as lane:
            yield lane

    def spill(self, vector: Value) -> Callable[[Value], Value]:
        """A way to read a value's lanes by a number that is known only at run time."""
        if vector.type.lanes == 1:
            return lambda lane: vector
        if vector.type.kind == "bool":
            read = self.spill(vector.to(I32))
            return lambda lane: read(lane).ne(0)
        staging = self.builder.array(vector.type.vector(1), self.width)
        staging.store(vector)
        return staging.__getitem__

    def _staging(self, place: Place) -> Pointer:
        """A zeroed array with a slot for each lane."""
        element = STORED[place.dtype]
        staging = self.builder.array(element, self.width)
        staging.store(self.builder.constant(0, element.vector(self.width)))
        return staging

    def _is_direct(self, place: Place) -> bool:
        can_mask = self.builder.target.has_masked_memory and STORED[place.dtype].bits >= 32
        return place.pattern is Pattern.UNIT and (self.count is None or can_mask)

    def load(self, place: Place) -> Value:
        """The elements as they are stored. One that is the same for all lanes stays a scalar."""
        if place.pattern is Pattern.ZERO or self.width == 1:
            return place.pointer.load()
        if self._is_direct(place):
            return place.pointer.load(self.width, None if self.count is None else self.mask())
        if self.count is None and place.pattern is Pattern.ALTERNATE:
            # The two loads overlap by one element, so that neither reads past the last lane.
            low, high = ((place.pointer + at).load(self.width) for at in (0, self.width - 1))
            return low.shuffle([n + (n >= self.width) for n in range(0, 2 * self.width, 2)], high)
        if self.count is None and self.width <= _UNROLLED:
            vector = self.builder.constant(0, STORED[place.dtype].vector(self.width))
            for index in range(self.width):
                vector = vector.with_lane(index, place.pointer[place.stride * index])
            return vector
        staging = self._staging(place)
        with self.each() as lane:
            staging[lane] = place.at(lane).load()
        return staging.load(self.width)

    def store(self, place: Place, stored: Value) -> None:
        if self.width == 1:
            place.pointer.store(stored)
        elif self.count is None and place.pattern is Pattern.UNIT:
            place.pointer.store(stored.splat(self.width))
        elif self._is_direct(place) and self.builder.target.has_quick_masked_stores:
            place.pointer.store(stored.splat(self.width), self.mask())
        elif self.count is not None and place.pattern is Pattern.UNIT:
            self._store_halves(place.pointer, stored.splat(self.width), self.count)
        elif self.count is None and self.width <= _UNROLLED:
            for index in range(self.width):
                place.pointer[place.stride * index] = stored.lane(index)
        else:
            read = self.spill(stored)
            with self.each() as lane:
                place.at(lane).store(read(lane))

    def _store_halves(self, pointer: Pointer, vector: Value, count: Value) -> None:
        """One store for each bit of the count."""
        while half := vector.type.lanes // 2:
            low, high = (vector.shuffle(list(range(at, at + half))) for at in (0, half))
            rest = Variable(low)
            with self.builder.when((count & half).ne(0)):
                (pointer + (count & -2 * half)).store(low)
                rest.set(high)
            vector = rest.get()

    def gather(self, place: Place, offset: Value, ok: Value) -> Value:
        b = self.builder
        if offset.type.lanes == ok.type.lanes == 1:  # one index for all lanes, as in embedding
            found = Variable(b.constant(0, STORED[place.dtype].vector(self.width)))
            with b.when(ok, likely=True):
                found.set(self.load(place.moved(offset)))
            return found.get()
        staging, offsets, oks = self._staging(place), self.spill(offset), self.spill(ok)
        with self.each() as lane, b.when(oks(lane), likely=True):
            staging[lane] = place.at(lane)[offsets(lane)]
        return staging.load(self.width)

    def scatter(
        self,
        place: Place,
        value: Value,
        offset: Value,
        ok: Value,
        combine: Callable[[Value, Value], Value] | None,
    ) -> None:
        b = self.builder
        if offset.type.lanes == ok.type.lanes == 1:
            with b.when(ok, likely=True):
                target = place.moved(offset)
                if combine is not None:
                    value = combine(decode(self.load(target), place.dtype), value)
                self.store(target, encode(value, place.dtype))
            return
        values, offsets, oks = self.spill(value), self.spill(offset), self.spill(ok)
        with self.each() as lane:
            single = Place(place.at(lane), place.dtype, place.pattern, place.stride)
            Lanes(b, 1).scatter(single, values(lane), offsets(lane), oks(lane), combine)
