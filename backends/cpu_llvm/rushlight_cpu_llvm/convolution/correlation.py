"""A convolution and its adjoint, which is a transposed convolution and the input's gradient.

The adjoint of a strided convolution has *phases*: results that are a whole stride apart are reached
by the same elements of the filter. Each phase is a small convolution with a stride of one, so no
zeros are put between the inputs, and no two tasks add to the same result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.allocator import allocator
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.convolution import boxes as cutting
from rushlight_cpu_llvm.convolution import staging, tile
from rushlight_cpu_llvm.convolution.boxes import Axis, Boxes, Layout, Slide, Windows, Word, ceiling
from rushlight_cpu_llvm.convolution.tile import Panel, Panels
from rushlight_cpu_llvm.gemm import Epilogue
from rushlight_cpu_llvm.gemm.matrix import choose, sum_vector
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import I64, Pointer, Value

_MOST_PHASES = 4096
PACKED, OUT, SOURCE, WEIGHT, BIAS = range(5)


class Recipe(NamedTuple, Generic[Word]):
    """The parameters that follow the panels'. Regions and tables are given by their positions."""

    stage_source: Word
    stage: Word
    unstage: Word
    tasks: Word
    boxes: Word
    pieces: Word
    windows: Word
    last_windows: Word
    source: Word
    target: Word
    bias: Word
    corners: Word
    places: Word
    phases: Word
    phase_count: Word
    depth: Word  # of all the phases together
    weight_group_stride: Word
    packs: Word  # whether a task packs the weights itself, or finds them packed
    target_plane: Word
    # Scratch holds the staged source, and then these.
    target_offset: Word
    bias_offset: Word
    packed_offset: Word
    epilogue: Word  # an address, or zero
    epilogue_words: Word
    positions: Word  # of one sample


class Phase(NamedTuple, Generic[Word]):
    place: Word  # of its results, from the window's first
    terms: Word
    depth: Word
    depth_before: Word
    weights: Word  # their region, and where it starts in a filter
    weight_offset: Word


class _Taps(NamedTuple):
    """Along one dimension, the elements of the filter that a phase uses, and what each reads."""

    elements: range
    reads: list[int]


def _adjoint_taps(size: int, stride: int, padding: int, dilation: int, phase: int) -> _Taps:
    period = stride // math.gcd(stride, dilation)
    lands = (
        at for at in range(min(size, period)) if (phase + padding - at * dilation) % stride == 0
    )
    used = range(next(lands, size), size, period)
    return _Taps(used, [(phase + padding - at * dilation) // stride for at in used])


def _phases(windows: Windows, out: Layout, adjoint: bool) -> tuple[list[Slide], list[list[_Taps]]]:
    """For each dimension, how its windows slide, and the taps of each phase."""
    if not adjoint:
        pairs = zip(windows.size, windows.dilation, strict=True)
        return windows.slides(out), [[_Taps(range(n), cutting.steps(n, d))] for n, d in pairs]
    slides, taps = [], []
    for (length, _), size, stride, padding, dilation in zip(out.dimensions, *windows, strict=True):
        phases = [
            _adjoint_taps(size, stride, padding, dilation, phase)
            for phase in range(min(stride, length))
        ]
        reads = [read for phase in phases for read in phase.reads] or [0]
        start = min(reads)
        slides.append(Slide(ceiling(length, stride), start, 1, max(reads) - start + 1, len(phases)))
        taps.append([_Taps(used, [at - start for at in reads]) for used, reads in phases])
    return slides, taps


def plan(
    dtype: str,
    out: Layout,
    source: Layout,
    weight: Layout,
    bias_stride: int | None,
    windows: Windows,
    groups: int,
    adjoint: bool,
    epilogue: Epilogue | None = None,
) -> Callable[..., Any] | None:
    """A launch that takes the memory of the three tensors, and of the bias if there is one.

    An epilogue's strides are over samples, channels and positions, and its arguments come last.
    """
    if not windows.is_modest or (adjoint and math.prod(windows.stride) > _MOST_PHASES):
        return None
    vector = sum_vector(dtype, host_target())
    lanes, panels = vector.lanes, tile.plan_panels(source, out, groups, vector, host_target())
    depthwise = tile.is_depthwise(source, out, groups)
    summed = source.channels // groups
    depth = summed * math.prod(windows.size)
    slides, taps = _phases(windows, out, adjoint)
    count = math.prod([slide.windows for slide in slides])
    threads = cutting.threads_for(count * panels.total * panels.width * (depth + 16))
    stage_source, pitch = staging.plan_source(dtype, panels.takes, lanes)
    staged_channels = ceiling(panels.takes, pitch) * pitch
    wanted = ceiling(2 * threads - 1, panels.total)
    boxes = Boxes.fitting(slides, source.touched(staged_channels) * vector.size, wanted)

    target_offset = ceiling(math.prod(boxes.read) * staged_channels, lanes) * lanes
    bias_offset = target_offset + math.prod(boxes.written) * panels.width
    packed_offset = bias_offset + panels.width
    # Packing in advance costs a launch and a trip through memory, which only reuse repays.
    packs = boxes.total == 1 or boxes.total * panels.total * depth < 2048
    scratch = (packed_offset + packs * depth * panels.width) * vector.size
    if scratch > cutting.MOST_BYTES:
        return None

    given_stride, summed_stride = (
        weight.strides[1::-1] if adjoint and not depthwise else weight.strides[:2]
    )
    tables = cutting.Tables(len(Panels._fields) + len(Recipe._fields))
    channels = Axis.whole(summed, summed_stride), boxes.channels(summed, pitch)
    phases = _plan_phases(tables, boxes, taps, channels, weight, given_stride, pitch, lanes)
    steps = boxes.total * panels.total
    # Tasks that share a box each stage it.
    tasks = min(steps, threads * min(4, ceiling(boxes.total * groups, 2 * threads)))
    size = elements.STORED[dtype].size
    arrays = range(OUT, BIAS + (bias_stride is not None))
    signature = [launcher.INTEGER if packs else launcher.array_code(vector.size, written=True)]
    signature += [launcher.array_code(size, written=at == OUT) for at in arrays]
    positions, finish, finish_words = math.prod(out.shape[2:]), 0, list[int]()
    if epilogue is not None:
        matrix = out.channels, positions
        if is_swapped := out.strides[1] == 1:  # so that the lanes run along the channels
            matrix = matrix[::-1]
            epilogue = epilogue._replace(strides=tuple([(n, p, c) for n, c, p in epilogue.strides]))
        finish, more, finish_words = epilogue.plan(
            out.shape[:1], *matrix, is_swapped, len(signature)
        )
        signature += more
    recipe = Recipe(
        stage_source,
        staging.load_stage(dtype),
        staging.load_unstage(vector, dtype),
        tasks if threads > 1 else 1,
        *(boxes.total, boxes.pieces, boxes.windows, boxes.last_windows),
        tables.add(boxes.source(source)),
        tables.add(boxes.target(out)),
        # A bias that is absent is all padding.
        tables.add(
            cutting.region(bias_stride or 0, [Axis(bias_stride is not None, 0, 0, 1, 1, 1)])
        ),
        tables.add(boxes.corners(pitch)),
        tables.add(boxes.places(lanes)),
        tables.add(itertools.chain(*phases)),
        len(phases),
        depth,
        (panels.takes if adjoint else panels.gives) * weight.strides[0],
        packs,
        math.prod(boxes.written) * lanes,
        *(target_offset, bias_offset, packed_offset),
        *(finish, tables.add(finish_words), positions),
    )
    words = [*panels, *recipe, *tables.words]
    run = launcher.bind(
        cutting.load_task(emit, dtype), signature, words, recipe.tasks, scratch, threads > 1
    )
    if packs:
        return functools.partial(run, 0)
    packers = min(panels.total, cutting.threads_for(16 * panels.total * panels.width * depth))
    words = [*panels, *recipe._replace(tasks=packers), *tables.words]
    pack = launcher.bind(cutting.load_task(emit_packing, dtype), signature, words, packers)
    allocate = allocator(panels.total * panels.width * depth * vector.size)

    def launch(*memory: Any) -> int:
        packed = allocate()
        pack(packed, 0, *memory)
        return run(packed, 0, *memory)

    return launch


def _plan_phases(
    tables: cutting.Tables,
    boxes: Boxes,
    taps: Sequence[Sequence[_Taps]],
    channels: tuple[Axis[int], list[int]],
    weight: Layout,
    given_stride: int,
    pitch: int,
    lanes: int,
) -> list[Phase[int]]:
    """The terms of a phase are in the order that the weights have in memory."""
    filter_strides = [stride for _, stride in weight.dimensions[1:]]
    read_strides = cutting.staged_strides(boxes.read, pitch)[1:]
    written_strides = cutting.staged_strides(boxes.written, lanes)
    places = cutting.offsets(map(cutting.steps, map(len, taps), written_strides))
    phases, depth = [], 0
    for place, chosen in zip(places, itertools.product(*taps[1:]), strict=True):
        dimensions, offset = [channels], 0
        for (used, reads), stride, read_stride in zip(
            chosen, filter_strides, read_strides, strict=True
        ):
            axis = Axis.whole(len(used), used.step * stride)
            dimensions.append((axis, [read * read_stride for read in reads]))
            offset += used.start * stride
        dimensions.sort(key=lambda each: (each[0].size > 1, -each[0].stride))
        terms = cutting.offsets([reads for _, reads in dimensions])
        weights = tables.add(cutting.region(given_stride, [axis for axis, _ in dimensions]))
        phases.append(Phase(place, tables.add(terms), len(terms), depth, weights, offset))
        depth += len(terms)
    return phases


def _phase(task: launcher.Task, recipe: Recipe[Value], index: Value) -> Phase[Value]:
    words = task.parameters + (recipe.phases + index * len(Phase._fields))
    return Phase(*(words[at] for at in range(len(Phase._fields))))


def _pack(
    task: launcher.Task,
    dtype: str,
    recipe: Recipe[Value],
    panel: Panel,
    packed: Pointer,
    width: Value,
) -> None:
    """Stage a panel's weights, one phase after another."""
    b = task.builder
    filters = task.array(WEIGHT, elements.STORED[dtype]) + panel.group * recipe.weight_group_stride
    with b.loop(0, recipe.phase_count) as index:
        phase = _phase(task, recipe, index)
        place, first = packed + phase.depth_before * width, filters + phase.weight_offset
        region = task.parameters + phase.weights
        staging.copy(recipe.stage, place, first, region, panel.column, panel.columns, 0)


def emit_packing(dtype: str, task: launcher.Task) -> None:
    panels, recipe = tile.read_parameters(task, Recipe)
    packed = task.array(PACKED, sum_vector(dtype, task.builder.target).vector(1))
    with task.builder.loop(*cutting.share(panels.total, task.index, recipe.tasks)) as index:
        place = packed + index * panels.width * recipe.depth
        _pack(task, dtype, recipe, tile.find_panel(panels, index), place, panels.width)


def emit(dtype: str, task: launcher.Task) -> Value:
    """Each step gives one panel of one box."""
    b, words = task.builder, task.parameters
    panels, recipe = tile.read_parameters(task, Recipe)
    vector = sum_vector(dtype, b.target)
    out, source, bias = (task.array(at, elements.STORED[dtype]) for at in (OUT, SOURCE, BIAS))
    scratch, shared = task.scratch.cast(vector.vector(1)), task.array(PACKED, vector.vector(1))
    target, addend = scratch + recipe.target_offset, scratch + recipe.bias_offset
    own, packs = scratch + recipe.packed_offset, recipe.packs.ne(0)

    status = Variable(b.constant(0, I64))
    first, last = cutting.share(recipe.boxes * panels.total, task.index, recipe.tasks)
    with b.loop(first, last) as step:
        box, index = step // panels.total, step % panels.total
        panel = tile.find_panel(panels, index)
        with b.when(step.eq(first) | panel.column.eq(0)):
            staging.copy(
                recipe.stage_source,
                scratch,
                source,
                words + recipe.source,
                panel.source_channel,
                panel.source_channels,
                box,
            )
        staging.copy(
            recipe.stage, addend, bias, words + recipe.bias, panel.channel, panel.columns, 0
        )
        with b.when(packs):
            _pack(task, dtype, recipe, panel, own, panels.width)
        packed = choose(packs, own, shared + index * panels.width * recipe.depth)
        rows = cutting.windows_in(box, recipe.pieces, recipe.windows, recipe.last_windows)
        with b.loop(0, recipe.phase_count) as number:
            phase = _phase(task, recipe, number)
            b.call(
                panel.product,
                None,
                *(target + phase.place, words + recipe.places),
                *(scratch, words + recipe.corners, words + phase.terms),
                *(packed + phase.depth_before * panels.width, addend, rows, phase.depth),
                *(recipe.target_plane, phase.depth * vector.lanes),
            )
        staging.copy(
            recipe.unstage, target, out, words + recipe.target, panel.channel, panel.columns, box
        )
        with b.when(recipe.epilogue.ne(0)):
            _finish(task, recipe, panel, box, rows, status)
    return status.get()


def _finish(
    task: launcher.Task,
    recipe: Recipe[Value],
    panel: Panel,
    box: Value,
    rows: Value,
    status: Variable,
) -> None:
    """Run the epilogue on a panel of a box, whose windows are one run of the samples' positions."""
    b, positions = task.builder, recipe.positions
    line = (recipe.pieces - 1) * recipe.windows + recipe.last_windows
    first = box // recipe.pieces * line + box % recipe.pieces * recipe.windows
    with b.loop(first // positions, (first + rows + positions - 1) // positions) as sample:
        start = b.maximum(first - sample * positions, 0)
        count = b.minimum(first + rows - sample * positions, positions) - start
        given = task.arguments, task.parameters + recipe.epilogue_words, sample
        block = panel.channel, start, panel.columns, count
        status.set(status.get() | b.call(recipe.epilogue, I64, *given, *block))
