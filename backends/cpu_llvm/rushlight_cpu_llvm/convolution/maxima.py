"""Max pooling and its gradient. A *place* is a position in one channel, flattened."""

from __future__ import annotations

import math
from typing import Generic, NamedTuple

from rushlight.plugin import dense_strides
from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.convolution import boxes as cutting
from rushlight_cpu_llvm.convolution import staging
from rushlight_cpu_llvm.convolution.boxes import Boxes, Layout, Windows, Word, ceiling
from rushlight_cpu_llvm.gemm.matrix import sum_vector
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import I64, POINTER, U64, Pointer, Type, Value

SOURCE, OUT, INDICES = range(3)
_HEIGHT = 4  # windows in flight, which hide the latency of a comparison
_NOWHERE = -1


class Recipe(NamedTuple, Generic[Word]):
    """Regions and tables are given by their positions among the parameters."""

    stage: Word
    unstage: Word
    unstage_places: Word
    tasks: Word
    channels: Word
    boxes: Word
    pieces: Word
    windows: Word
    last_windows: Word
    source: Word
    target: Word
    numbered: Word  # the source's region, were its strides those of the places
    repeated: Word  # and were they zero
    corners: Word
    corner_places: Word
    taps: Word
    tap_places: Word
    tap_count: Word
    plane: Word


def _place_vector(vector: Type) -> Type:
    return Type("signed", vector.bits, vector.lanes)


def plan(
    dtype: str, out: Layout, source: Layout, windows: Windows, with_places: bool
) -> launcher.Launch | None:
    """A launch that takes the memory of the source, the maxima, and perhaps their places."""
    vector, slides = sum_vector(dtype, host_target()), windows.slides(out)
    lanes, vectors = vector.lanes, ceiling(out.channels, vector.lanes)
    threads = cutting.threads_for(math.prod(out.shape) * (4 * math.prod(windows.size) + 16))
    boxes = Boxes.fitting(
        slides, source.touched(lanes) * vector.size, ceiling(2 * threads - 1, vectors)
    )
    plane = math.prod(boxes.read) * lanes
    scratch = 2 * (plane + boxes.windows * lanes) * vector.size
    if (
        scratch > cutting.MOST_BYTES
        or not windows.is_modest
        or math.prod(source.shape[2:]) >= 1 << 31
    ):
        return None
    numbered = Layout(source.shape, (0, 0, *dense_strides(source.shape[2:])))
    strides = [stride for _, stride in numbered.dimensions]

    def places(counts: cutting.Shape | list[int], steps: cutting.Shape) -> list[int]:
        parts = zip(counts, steps, strides, strict=True)
        return cutting.offsets([cutting.steps(n, step * stride) for n, step, stride in parts])

    tables = cutting.Tables(len(Recipe._fields))
    recipe = Recipe(
        staging.load_stage(dtype, -math.inf),
        staging.load_unstage(vector, dtype),
        staging.load_unstage(_place_vector(vector), "int64") if with_places else 0,
        min(boxes.total * vectors, 4 * threads) if threads > 1 else 1,
        *(out.channels, boxes.total, boxes.pieces, boxes.windows, boxes.last_windows),
        tables.add(boxes.source(source)),
        tables.add(boxes.target(out)),
        tables.add(boxes.source(numbered)),
        tables.add(boxes.source(Layout(source.shape, (0,) * len(source.shape)))),
        tables.add(boxes.corners(lanes)),
        tables.add(places(boxes.counts, windows.stride)),
        tables.add(boxes.taps(windows, lanes)),
        tables.add(places(windows.size, windows.dilation)),
        *(math.prod(windows.size), plane),
    )
    sizes = [elements.STORED[dtype].size] * 2 + [8] * with_places
    signature = [launcher.array_code(size, written=at != SOURCE) for at, size in enumerate(sizes)]
    address, words = cutting.load_task(emit, dtype, with_places), [*recipe, *tables.words]
    return launcher.bind(address, signature, words, recipe.tasks, scratch, threads > 1)


def emit(dtype: str, with_places: bool, task: launcher.Task) -> None:
    """Each step pools one vector of channels in one box."""
    b, words, stored = task.builder, task.parameters, elements.STORED[dtype]
    recipe = Recipe(*(words[at] for at in range(len(Recipe._fields))))
    vector = sum_vector(dtype, b.target)
    lanes, staged = vector.lanes, task.scratch.cast(vector.vector(1))
    maxima = staged + 2 * recipe.plane
    places = (maxima + recipe.windows * lanes).cast(_place_vector(vector).vector(1))
    vectors = (recipe.channels + (lanes - 1)) // lanes
    with b.loop(*cutting.share(recipe.boxes * vectors, task.index, recipe.tasks)) as step:
        box, channel = step // vectors, step % vectors * lanes
        part = channel, b.minimum(recipe.channels - channel, lanes), box
        rows = cutting.windows_in(box, recipe.pieces, recipe.windows, recipe.last_windows)
        staging.copy(recipe.stage, staged, task.array(SOURCE, stored), words + recipe.source, *part)
        origin = staging.Box(words + recipe.numbered, box).start
        least = Variable(b.constant(0, vector))
        with b.loop(0, rows, _HEIGHT) as row:
            indices = [b.minimum(row + at, rows - 1) for at in range(_HEIGHT)]
            corners = [staged + words[recipe.corners + index] for index in indices]
            for index, (best, tap) in zip(
                indices, _greatest(corners, words, recipe, vector), strict=True
            ):
                (maxima + index * lanes).store(best)
                if with_places:
                    corner = origin + words[recipe.corner_places + index]
                    (places + index * lanes).store(tap + corner.to(tap.type))
                    least.set(b.minimum(best, least.get()))
        staging.copy(recipe.unstage, maxima, task.array(OUT, stored), words + recipe.target, *part)
        if with_places:
            with b.when(least.get().eq(-math.inf).any(), likely=False):
                padding = _stage_zeros(staged + recipe.plane, words, recipe, stored, box)
                _pass_over_padding(words, recipe, vector, padding, maxima, places, origin, rows)
            target = task.array(INDICES, I64)
            staging.copy(recipe.unstage_places, places, target, words + recipe.target, *part)


def _greatest(
    corners: list[Pointer], words: Pointer, recipe: Recipe[Value], vector: Type
) -> list[tuple[Value, Value]]:
    """Of each window, the last NaN or else the first maximum, and its place from the corner."""
    b = words.address.builder
    found = [
        (Variable(b.constant(-math.inf, vector)), Variable(b.constant(0, _place_vector(vector))))
        for _ in corners
    ]
    with b.loop(0, recipe.tap_count) as tap:
        offset, place = words[recipe.taps + tap], words[recipe.tap_places + tap]
        for corner, (best, where) in zip(corners, found, strict=True):
            value = (corner + offset).load(vector.lanes)
            wins = (value > best.get()) | value.ne(value)
            best.set(b.select(wins, value, best.get()))
            where.set(b.select(wins, place.to(where.type), where.get()))
    return [(best.get(), where.get()) for best, where in found]


def _stage_zeros(
    staged: Pointer, words: Pointer, recipe: Recipe[Value], stored: Type, box: Value
) -> Pointer:
    """A box in which only the padding is not zero."""
    zero = box.builder.array(stored, 1)
    zero[0] = 0
    box.builder.call(recipe.stage, None, staged, zero, words + recipe.repeated, 1, box)
    return staged


def _pass_over_padding(
    words: Pointer,
    recipe: Recipe[Value],
    vector: Type,
    padding: Pointer,
    maxima: Pointer,
    places: Pointer,
    origin: Value,
    rows: Value,
) -> None:
    """Where no element beat the padding, give the place of the first that is not padding."""
    b, lanes = rows.builder, vector.lanes
    with b.loop(0, rows) as row:
        corner, first = padding + words[recipe.corners + row], Variable(b.constant(_NOWHERE, I64))
        with b.loop(0, recipe.tap_count) as tap:
            place = origin + words[recipe.corner_places + row] + words[recipe.tap_places + tap]
            is_first = corner[words[recipe.taps + tap]].eq(0) & first.get().eq(_NOWHERE)
            first.set(b.select(is_first, place, first.get()))
        unbeaten, found = (maxima + row * lanes).load(lanes).eq(-math.inf), places + row * lanes
        found.store(b.select(unbeaten, first.get().to(places.element), found.load(lanes)))


# The gradient


class Spreading(NamedTuple, Generic[Word]):
    """A *slab* is a contiguous part of the result: a channel, or with channels last, a sample.

    The gradient and the places are read in four nested loops, of which the outer two number the
    slabs. Each loop's size, and both tensors' strides in it, follow these words.
    """

    tasks: Word
    places: Word
    place_stride: Word
    inner_stride: Word  # of the result, in the innermost loop


def plan_gradient(dtype: str, out: Layout, grad: Layout, indices: Layout) -> launcher.Launch | None:
    """A launch that takes the memory of the three tensors, of which ``out`` is dense."""
    steps = grad.position_stride, indices.position_stride
    if steps[0] is None or steps[1] is None:
        return None
    samples, channels = ((out.shape[d], grad.strides[d], indices.strides[d]) for d in (0, 1))
    positions, once = (math.prod(grad.shape[2:]), steps[0], steps[1]), (1, 0, 0)
    interleaved = out.strides[1] == 1
    loops = (
        (samples, once, positions, channels)
        if interleaved
        else (samples, channels, once, positions)
    )
    threads = cutting.threads_for(4 * math.prod(out.shape) + 32 * math.prod(grad.shape))
    tasks = min(loops[0][0] * loops[1][0], 4 * threads) if threads > 1 else 1
    header = Spreading(
        tasks, math.prod(out.shape[2:]), out.channels if interleaved else 1, interleaved
    )
    size = elements.STORED[dtype].size
    signature = [launcher.array_code(n, written=at == 0) for at, n in enumerate((size, size, 8))]
    words = [*header, *[word for loop in loops for word in loop]]
    return launcher.bind(cutting.load_task(emit_gradient, dtype), signature, words, tasks)


def emit_gradient(dtype: str, task: launcher.Task) -> None:
    """Clear a slab, and add to it while it is in the cache."""
    b, stored, count = task.builder, elements.STORED[dtype], len(Spreading._fields)
    words = [task.parameters[at] for at in range(count + 12)]
    header = Spreading(*words[:count])
    sizes, grad_strides, index_strides = (words[count + at :: 3] for at in range(3))
    slab_size = header.places * header.place_stride
    with b.loop(*cutting.share(sizes[0] * sizes[1], task.index, header.tasks)) as number:
        slab = task.array(0, stored) + number * slab_size
        b.call("memset", POINTER, slab, 0, slab_size * stored.size)
        with b.loop(0, sizes[2]) as outer:
            at = number // sizes[1], number % sizes[1], outer
            grads, indices = task.array(1, stored), task.array(2, I64)
            for dim, position in enumerate(at):
                grads += position * grad_strides[dim]
                indices += position * index_strides[dim]
            with b.loop(0, sizes[3]) as inner:
                place = indices[inner * index_strides[3]]
                with b.when(place.bitcast(U64) < header.places.bitcast(U64), likely=True):
                    target = slab + (place * header.place_stride + inner * header.inner_stride)
                    terms = target.load(), grads[inner * grad_strides[3]]
                    old, new = (elements.decode(term, dtype) for term in terms)
                    target.store(elements.encode(old + new, dtype))
