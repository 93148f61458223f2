"""The gradient of a convolution's weight: for each element of a filter, a sum over all windows.

The boxes are dealt into a fixed number of *parts*, each with sums of its own, which a second launch
adds in order. Where there are few boxes or many weights, tasks divide the channels instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from rushlight_cpu_llvm import elements, launcher
from rushlight_cpu_llvm.allocator import allocator
from rushlight_cpu_llvm.convolution import boxes as cutting
from rushlight_cpu_llvm.convolution import staging, tile
from rushlight_cpu_llvm.convolution.boxes import Axis, Boxes, Layout, Windows, Word, ceiling
from rushlight_cpu_llvm.convolution.tile import Panels
from rushlight_cpu_llvm.gemm.matrix import choose, sum_vector
from rushlight_cpu_llvm.target import host_target
from rushlight_cpu_llvm.values import POINTER, Pointer

OUT, GRAD, SOURCE, SUMS = range(4)
_PART_WINDOWS = 512  # that repay a part's pass over the weights
_PART_BYTES = 1 << 20  # of sums, for each thread
_BAND_CHANNELS = 128  # the most that are staged at once


class Recipe(NamedTuple, Generic[Word]):
    """The parameters that follow the panels'. Regions and tables are given by their positions."""

    stage_source: Word
    stage: Word
    unstage: Word
    parts: Word
    bands: Word  # of the channels that a group takes
    band_channels: Word
    shares: Word  # of the panels
    boxes: Word
    pieces: Word
    windows: Word
    last_windows: Word
    source: Word
    grad: Word
    out: Word
    corners: Word
    starts: Word  # of each element of a band's filter: what it reads, and where its sum is
    places: Word
    channel_place: Word
    channel_rows: Word
    filter_size: Word
    # Scratch holds the staged source, and then these.
    grad_offset: Word
    zeros_offset: Word


def plan(
    dtype: str, out: Layout, grad: Layout, source: Layout, windows: Windows, groups: int
) -> Callable[..., Any] | None:
    """A launch that takes the memory of the three tensors, of which ``out`` is dense."""
    vector = sum_vector(dtype, host_target())
    lanes, panels = vector.lanes, tile.plan_panels(source, grad, groups, vector, host_target())
    slides, filter_size = windows.slides(grad), math.prod(out.shape[1:])
    count = math.prod([slide.windows for slide in slides])
    sums = panels.total * panels.width * filter_size
    threads = cutting.threads_for(count * (sums + 16 * panels.total * panels.width))
    most_parts = min(count // _PART_WINDOWS, threads * _PART_BYTES // (sums * vector.size))
    parts = max(1, min(most_parts, 4 * threads if threads > 1 else 1))
    stage_source, pitch = staging.plan_source(dtype, panels.takes, lanes)
    band = ceiling(panels.takes, ceiling(panels.takes, _BAND_CHANNELS) * pitch) * pitch
    wanted = 4 * min(parts, threads) if parts > 1 else 1  # so that the parts come out even
    boxes = Boxes.fitting(slides, source.touched(band) * vector.size, wanted)
    parts = min(parts, boxes.total)
    parts -= parts % threads if parts > threads else 0
    band, shares = _divide_channels(panels, band, lanes, threads // math.gcd(threads, parts))

    grad_offset = ceiling(math.prod(boxes.read) * band, lanes) * lanes
    zeros_offset = grad_offset + boxes.windows * panels.width
    scratch = (zeros_offset + panels.width) * vector.size
    if scratch > cutting.MOST_BYTES or not windows.is_modest:
        return None
    # A depthwise tile takes a whole vector of channels in one row.
    channels, taps = min(band, out.channels), boxes.taps(windows, pitch)
    dimensions = (channels, out.strides[1]), *out.dimensions[1:]
    tables = cutting.Tables(len(Panels._fields) + len(Recipe._fields))
    recipe = Recipe(
        stage_source,
        staging.load_stage(dtype),
        staging.load_unstage(vector, dtype),
        *(parts, ceiling(panels.takes, band), band, shares),
        *(boxes.total, boxes.pieces, boxes.windows, boxes.last_windows),
        tables.add(boxes.source(source)),
        tables.add(boxes.target(grad)),
        tables.add(cutting.region(filter_size, [Axis.whole(filter_size, 1)])),
        tables.add(boxes.corners(pitch)),
        tables.add(cutting.offsets([boxes.channels(channels, pitch), taps])),
        tables.add(cutting.offsets([cutting.steps(n, step * lanes) for n, step in dimensions])),
        *(out.strides[1] * lanes, len(taps), filter_size, grad_offset, zeros_offset),
    )
    size = elements.STORED[dtype].size
    signature = [launcher.array_code(size, written=at == OUT) for at in range(SUMS)]
    signature.append(launcher.array_code(vector.size, written=True))
    words, tasks = [*panels, *recipe, *tables.words], parts * recipe.bands * shares
    run = launcher.bind(
        cutting.load_task(emit, dtype), signature, words, tasks, scratch, threads > 1
    )
    adders = min(panels.total, cutting.threads_for(8 * sums * (parts + 1)))
    words = [*panels, *recipe._replace(shares=adders), *tables.words]
    add_up = launcher.bind(cutting.load_task(emit_adding, dtype), signature, words, adders)
    allocate = allocator(parts * sums * vector.size)

    def launch(*memory: Any) -> None:
        partial = allocate()
        run(*memory, partial, 0)
        add_up(*memory, partial, 0)

    return launch


def _divide_channels(panels: Panels[int], band: int, lanes: int, wanted: int) -> tuple[int, int]:
    """The channels in a band, and the shares of the panels, to occupy ``wanted`` threads.

    Each band stages the gradient again, and each share of a group the source.
    """
    shares = 1
    while (tasks := ceiling(panels.takes, band) * shares) % wanted and tasks < 2 * wanted:
        if shares < panels.total and panels.all_given // shares >= band // 2:
            shares += 1
        elif band > lanes:
            band = ceiling(band, 2 * lanes) * lanes
        else:
            break
    return band, shares


def emit(dtype: str, task: launcher.Task) -> None:
    """Sum one part, for one band and one share."""
    b, words = task.builder, task.parameters
    panels, recipe = tile.read_parameters(task, Recipe)
    vector = sum_vector(dtype, b.target)
    lanes, element = vector.lanes, vector.vector(1)
    grad, source = (task.array(at, elements.STORED[dtype]) for at in (GRAD, SOURCE))
    scratch, null = task.scratch.cast(element), Pointer(b.constant(0, POINTER), element)
    staged_grad, zeros = scratch + recipe.grad_offset, scratch + recipe.zeros_offset
    with b.loop(0, panels.width, lanes) as column:
        (zeros + column).store(b.constant(0, vector))

    rest, share = task.index // recipe.shares, task.index % recipe.shares
    part, channel = rest // recipe.bands, rest % recipe.bands * recipe.band_channels
    panel_size = panels.width * recipe.filter_size
    sums = task.array(SUMS, element) + (
        part * panels.total * panel_size + channel * recipe.channel_place
    )
    first_box, last_box = cutting.share(recipe.boxes, part, recipe.parts)
    first, last = cutting.share(panels.total, share, recipe.shares)
    with b.loop(first_box, last_box) as box, b.loop(first, last) as index:
        panel = tile.find_panel(panels, index)
        channels = b.minimum(panel.source_channels - channel, recipe.band_channels)
        with b.when(index.eq(first) | panel.column.eq(0)):
            staging.copy(
                recipe.stage_source,
                scratch,
                source,
                words + recipe.source,
                panel.source_channel + channel,
                channels,
                box,
            )
        staging.copy(
            recipe.stage, staged_grad, grad, words + recipe.grad, panel.channel, panel.columns, box
        )
        b.call(
            panel.product,
            None,
            *(sums + index * panel_size, words + recipe.places),
            *(scratch, words + recipe.starts, words + recipe.corners),
            *(staged_grad, choose(box.eq(first_box), zeros, null)),
            b.minimum(channels * recipe.channel_rows, recipe.filter_size),
            cutting.windows_in(box, recipe.pieces, recipe.windows, recipe.last_windows),
            *(recipe.filter_size * lanes, recipe.windows * lanes),
        )


def emit_adding(dtype: str, task: launcher.Task) -> None:
    """Add the other parts to the first, and store that."""
    b = task.builder
    panels, recipe = tile.read_parameters(task, Recipe)
    vector = sum_vector(dtype, b.target)
    lanes, panel_size = vector.lanes, panels.width * recipe.filter_size
    out, region = task.array(OUT, elements.STORED[dtype]), task.parameters + recipe.out
    with b.loop(*cutting.share(panels.total, task.index, recipe.shares)) as index:
        panel = tile.find_panel(panels, index)
        sums = task.array(SUMS, vector.vector(1)) + index * panel_size
        used = ((panel.columns + (lanes - 1)) & -lanes) * recipe.filter_size
        with b.loop(1, recipe.parts) as part, b.loop(0, used, lanes) as at:
            other = sums + (part * panels.total * panel_size + at)
            (sums + at).store((sums + at).load(lanes) + other.load(lanes))
        staging.copy(recipe.unstage, sums, out, region, panel.channel, panel.columns, 0)
