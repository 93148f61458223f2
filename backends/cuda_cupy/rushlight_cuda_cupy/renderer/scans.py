"""Long scans on many blocks: each piece's total, a scan of those, and each piece from there on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import plugin
from rushlight.plugin import Array, Geometry, Kernel, Sweep, Value
from rushlight_cuda_cupy import devices
from rushlight_cuda_cupy.memory import PooledBuffer

Render = Callable[[Kernel, Geometry, int], plugin.Launch]


def can_split(kernel: Kernel) -> bool:
    """Whether the kernel ends with its one sweep, which has one scan and otherwise only stores."""
    *before, last = kernel.body
    if kernel.positions or kernel.sweeps != [last]:
        return False
    special = [v.op for v in kernel.values() if v.op in ("scan", "reduce", "scatter", "check")]
    return special == ["scan"] and not any(isinstance(v, Value) and v.op == "store" for v in before)


@functools.lru_cache(maxsize=256)
def _passes(kernel: Kernel) -> tuple[Kernel, Kernel, Kernel]:
    """The first and last take the kernel's arrays and then the totals; the second, only those."""
    before, (sweep,), slot = kernel.body[:-1], kernel.sweeps, len(kernel.arrays)
    at, scan = next((at, value) for at, value in enumerate(sweep.body) if value.op == "scan")
    how, wide = scan.attribute, rushlight.float64 if scan.dtype.is_floating_point else scan.dtype
    term = Value("convert", wide, scan.operands)

    def with_totals(written: bool, *body: Value | Sweep) -> Kernel:
        return Kernel((*kernel.arrays, Array(wide, written, False)), kernel.scalars, 0, body)

    total = Value("reduce", wide, (term,), how)
    terms = [value for value in sweep.body[:at] if value.op != "store"]
    summing = Sweep((*terms, term, total)), Value("store", wide, (total,), slot)

    each = Value("load", wide, (), 0)
    running = Value("scan", wide, (each,), how)
    in_place = Sweep((each, running, Value("store", wide, (running,), 0)))

    carry, local = Value("load", wide, (), slot), Value("scan", wide, (term,), how)
    carried = Value(how, wide, (carry, local))
    copies = {scan: Value("convert", scan.dtype, (carried,))}
    for value in sweep.body[at + 1 :]:
        operands = tuple([copies.get(operand, operand) for operand in value.operands])
        copies[value] = Value(value.op, value.dtype, operands, value.attribute)
    resuming = Sweep((*sweep.body[:at], term, local, carried, *copies.values()))
    return (
        with_totals(True, *before, *summing),
        Kernel((Array(wide, True, True),), (), 0, (in_place,)),
        with_totals(False, carry, *before, resuming),
    )


def split(
    render: Render, kernel: Kernel, geometry: Geometry, index: int, pieces: int
) -> plugin.Launch:
    summing, scanning, resuming = _passes(kernel)
    (parallel, (length,), strides), rows = geometry, geometry.rows
    size = length // pieces
    pieces, left = divmod(length, size)
    across = plugin.dense_strides(parallel)

    def part(kernel: Kernel, first: int, count: int, width: int) -> Callable[..., None]:
        """For some neighbouring pieces. Each but the row's first is given the total before it."""
        steps = [(each[-1] * size, *each) for each in strides] + [(rows, *across, 0)]
        shape = Geometry((count, *parallel), (width,), tuple(steps[: len(kernel.arrays)]))
        launch = render(kernel, shape, index)

        def run(totals: PooledBuffer, *args: Any) -> None:
            memory = list(args[: 2 * len(strides)])
            for array, each in enumerate(strides):
                memory[2 * array + 1] += first * size * each[-1]
            memory += totals, max(first - 1, 0) * rows
            launch(*memory[: 2 * len(kernel.arrays)], *args[2 * len(strides) :])

        return run

    add_up = part(summing, 0, pieces, size)
    accumulate = render(scanning, Geometry(parallel, (pieces,), ((*across, rows),)), index)
    finish = [part(kernel, 0, 1, size), part(resuming, 1, pieces - 1, size)]
    finish += [part(resuming, pieces, 1, left)] if left else []
    nbytes = pieces * rows * scanning.arrays[0].dtype.itemsize

    def launch(*args: Any) -> int:
        totals = devices.on(index, PooledBuffer)(nbytes, index)
        add_up(totals, *args)
        accumulate(totals, 0)
        for each in finish:
            each(totals, *args)
        return 0

    return launch
