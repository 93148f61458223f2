"""Cutting a sliding-window operation into boxes, and numbering the places in a box."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.values import Value

Word = TypeVar("Word", int, Value)  # a parameter, as the planner writes it or a kernel reads it
Shape = tuple[int, ...]

RANK = 4  # the batch, and up to three spatial dimensions
MOST_BYTES = 1 << 25  # of one thread's scratch; beyond this, the decomposition runs
_CACHED_BYTES = 1 << 18
_FEWEST_WINDOWS, _MOST_WINDOWS = 96, 1024  # in a box
_TASK_WORK = 200_000  # multiply-adds that repay waking a thread


class Layout(NamedTuple):
    """A tensor's shape and strides, with the batch first and the channels second."""

    shape: Shape
    strides: Shape

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def dimensions(self) -> list[tuple[int, int]]:
        """The size and stride of all but the channels, filled up to ``RANK``."""
        batch, _, *spatial = zip(self.shape, self.strides, strict=True)
        return [batch, *[(1, 0)] * (RANK - 1 - len(spatial)), *spatial]

    def touched(self, staged: int) -> int:
        """The channels that pass through the cache with so many: all, if they are interleaved."""
        return (
            max(staged, 2 * self.channels)
            if self.strides[1] == 1 and staged < self.channels
            else staged
        )

    @property
    def position_stride(self) -> int | None:
        """The stride that steps through all the spatial dimensions, if there is one."""
        dimensions = [each for each in self.dimensions[1:] if each[0] > 1] or [(1, 1)]
        pairs = itertools.pairwise(dimensions)
        is_even = all(outer == size * inner for (_, outer), (size, inner) in pairs)
        return dimensions[-1][1] if is_even else None


class Axis(NamedTuple, Generic[Word]):
    """Along one dimension, box i spans ``extent`` elements from ``start + i * step``."""

    size: Word
    stride: Word
    start: Word
    step: Word
    extent: Word
    boxes: Word

    @staticmethod
    def whole(size: int, stride: int) -> Axis[int]:
        return Axis(size, stride, 0, size, size, 1)


def region(channel_stride: int, axes: Sequence[Axis[int]]) -> list[int]:
    """The words that describe boxes to ``staging``, with rows made as long as they can be."""
    merged: list[Axis[int]] = []
    for axis in axes:
        size = axis.size
        if (axis.start, axis.extent, axis.boxes) == (0, size, 1) and merged:
            if size == 1:
                continue
            if (outer := merged[-1]).stride == size * axis.stride:
                scaled = outer.start * size, outer.step * size, outer.extent * size
                merged[-1] = Axis(outer.size * size, axis.stride, *scaled, outer.boxes)
                continue
        merged.append(axis)
    filled = [*[Axis.whole(1, 0)] * (RANK - len(merged)), *merged]
    return [channel_stride, *[word for axis in filled for word in axis]]


class Slide(NamedTuple):
    """Along one dimension, window i reads ``span`` elements from ``start + i * stride``.

    It gives ``gives`` results: one, or in the adjoint of a strided convolution, one for each phase.
    """

    windows: int
    start: int = 0
    stride: int = 1
    span: int = 1
    gives: int = 1

    def reach(self, windows: int) -> int:
        return (windows - 1) * self.stride + self.span


def spatial(values: Sequence[int], fill: int) -> Shape:
    """A number for each of the ``RANK`` dimensions, from those for the spatial ones."""
    return (fill,) * (RANK - len(values)) + tuple(values)


class Windows(NamedTuple):
    """Along each of ``RANK`` dimensions, as the operators' arguments of these names have it."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def of(size: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Windows:
        given = (size, 1), (stride, 1), (padding, 0), (dilation, 1)
        return Windows(*[spatial(each * (len(size) // len(each)), fill) for each, fill in given])

    @property
    def is_modest(self) -> bool:
        """Whether offsets made from these numbers are sure to fit in a word."""
        return math.prod(map(max, *self)) < 1 << 31

    def slides(self, result: Layout) -> list[Slide]:
        return [
            Slide(count, -padding, stride, (size - 1) * dilation + 1)
            for (count, _), size, stride, padding, dilation in zip(
                result.dimensions, *self, strict=True
            )
        ]


class Boxes:
    """Each box has ``counts`` windows along each dimension.

    Only one dimension is cut. A box has one window along those before it and all along those after,
    so the windows of a short last box are the first ones of a full box, and tables serve both.
    """

    def __init__(self, slides: Sequence[Slide], cut: int, count: int) -> None:
        self.slides = slides
        self.counts = [1] * cut + [count] + [slide.windows for slide in slides[cut + 1 :]]
        pairs = list(zip(slides, self.counts, strict=True))
        self.grid = [ceiling(slide.windows, count) for slide, count in pairs]
        self.read = [slide.reach(count) for slide, count in pairs]
        self.written = [slide.gives * count for slide, count in pairs]
        self.total, self.windows = math.prod(self.grid), math.prod(self.counts)
        self.pieces = self.grid[cut]
        self.last_windows = self.windows // count * ((slides[cut].windows - 1) % count + 1)

    @staticmethod
    def fitting(slides: Sequence[Slide], position_bytes: int, wanted: int) -> Boxes:
        """The largest boxes that suit the cache, and at least ``wanted`` if they are not tiny."""
        boxes = Boxes(slides, 0, slides[0].windows)
        for cut, slide in enumerate(slides):
            count = slide.windows
            while count > 1:
                count = ceiling(count, 2)
                smaller = Boxes(slides, cut, ceiling(slide.windows, ceiling(slide.windows, count)))
                staged = math.prod(boxes.read)
                # Where windows span much more than the box, a cut only copies the same again.
                saves = 5 * math.prod(smaller.read) <= 4 * staged
                crowded = staged * position_bytes > _CACHED_BYTES and saves
                if not (
                    math.prod(boxes.written) > _MOST_WINDOWS * (1 if saves else 8)
                    or (crowded and smaller.windows >= _FEWEST_WINDOWS)
                    or (boxes.total < wanted and smaller.windows >= _FEWEST_WINDOWS // 4)
                    or (staged * position_bytes > MOST_BYTES // 2 and saves)
                ):
                    return boxes
                boxes = smaller
        return boxes

    def source(self, tensor: Layout) -> list[int]:
        """The region of what the windows read."""
        parts = zip(tensor.dimensions, self.slides, self.counts, self.read, self.grid, strict=True)
        axes = [
            Axis(*dimension, slide.start, count * slide.stride, extent, boxes)
            for dimension, slide, count, extent, boxes in parts
        ]
        return region(tensor.strides[1], axes)

    def target(self, tensor: Layout) -> list[int]:
        """The region of what they give."""
        parts = zip(tensor.dimensions, self.written, self.grid, strict=True)
        axes = [Axis(*dimension, 0, extent, extent, boxes) for dimension, extent, boxes in parts]
        return region(tensor.strides[1], axes)

    def corners(self, lanes: int) -> list[int]:
        """Where each window starts in the staged source."""
        parts = zip(self.counts, self.slides, staged_strides(self.read, lanes), strict=True)
        return offsets([steps(count, slide.stride * stride) for count, slide, stride in parts])

    def places(self, lanes: int) -> list[int]:
        """Where each window's first result goes in the staged target."""
        parts = zip(self.counts, self.slides, staged_strides(self.written, lanes), strict=True)
        return offsets([steps(count, slide.gives * stride) for count, slide, stride in parts])

    def taps(self, windows: Windows, lanes: int) -> list[int]:
        """How far each element of a window is from its corner."""
        parts = zip(windows.size, windows.dilation, staged_strides(self.read, lanes), strict=True)
        return offsets([steps(size, dilation * stride) for size, dilation, stride in parts])

    def channels(self, count: int, lanes: int) -> list[int]:
        """Where each channel starts in the staged source."""
        plane = math.prod(self.read) * lanes
        return [channel // lanes * plane + channel % lanes for channel in range(count)]


class Tables:
    """Lists of launch parameters, which follow a header of ``start`` words."""

    def __init__(self, start: int) -> None:
        self.start, self.words = start, list[int]()

    def add(self, words: Iterable[int]) -> int:
        """Append a list, and return its position among the parameters."""
        position = self.start + len(self.words)
        self.words += words
        return position


@functools.cache
def load_task(emit: Callable[..., Value | None], *options: object) -> int:
    """The address of the task function that ``emit(*options, task)`` generates."""
    generate = launcher.task_function(functools.partial(emit, *options))
    return jit.load(f"{emit.__module__} {emit.__name__} {options}", generate)


def windows_in(box: Value, pieces: Value, windows: Value, last_windows: Value) -> Value:
    return box.builder.select(((box + 1) % pieces).eq(0), last_windows, windows)


def share(total: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """The start and the end of one of several even parts."""
    return total * part // parts, total * (part + 1) // parts


def threads_for(work: int) -> int:
    return min(launcher.thread_count(), work // _TASK_WORK) or 1


def ceiling(size: int, unit: int) -> int:
    return -(-size // unit)


def staged_strides(extents: Sequence[int], lanes: int) -> list[int]:
    return [lanes * math.prod(extents[dim + 1 :]) for dim in range(len(extents))]


def steps(count: int, stride: int) -> list[int]:
    return [index * stride for index in range(count)]


def offsets(dimensions: Iterable[Sequence[int]]) -> list[int]:
    """Every sum of one offset from each dimension, with the last varying fastest."""
    return functools.reduce(
        lambda outer, inner: [first + second for first in outer for second in inner],
        dimensions,
        [0],
    )
