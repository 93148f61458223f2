"""Long reductions in two passes: the parts of each row in parallel, and then their results."""

from __future__ import annotations

import functools
from typing import Any

from rushlight.loops.ir import Array, Geometry, Kernel, Sweep, Value
from rushlight.loops.renderer import Launch, Renderer
from rushlight.tensors.devices import device
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import dense_strides

_ALIGNMENT = 16  # elements; each piece then starts on a whole vector


@functools.lru_cache(maxsize=1024)
def _halves(kernel: Kernel) -> tuple[Kernel, Kernel] | None:
    """The kernels of both passes, which take an array of partial results for each reduction."""
    if len(kernel.sweeps) != 1 or kernel.positions:
        return None
    (sweep,) = kernel.sweeps
    if any(value.op in ("scatter", "scan") for value in sweep.body):
        return None
    at = kernel.body.index(sweep)
    before = [step for step in kernel.body[:at] if isinstance(step, Value)]
    totals = [value for value in sweep.body if value.op == "reduce"]
    if not totals:
        return None
    numbered = list(enumerate(totals, len(kernel.arrays)))

    stores = [Value("store", total.dtype, (total,), array) for array, total in numbered]
    first = (*[value for value in before if value.op != "store"], sweep, *stores)

    loads = [Value("load", total.dtype, (), array) for array, total in numbered]
    copies = {
        t: Value("reduce", t.dtype, (x,), t.attribute) for t, x in zip(totals, loads, strict=True)
    }
    second: list[Value | Sweep] = [*before, Sweep((*loads, *copies.values()))]
    for value in kernel.body[at + 1 :]:
        assert isinstance(value, Value)
        operands = tuple([copies.get(operand, operand) for operand in value.operands])
        copies[value] = Value(value.op, value.dtype, operands, value.attribute)
        second.append(copies[value])

    def with_partials(body: Any, written: bool) -> Kernel:
        partials = [Array(total.dtype, written, swept=not written) for total in totals]
        return Kernel((*kernel.arrays, *partials), kernel.scalars, 0, tuple(body))

    return with_partials(first, written=True), with_partials(second, written=False)


def render(renderer: Renderer, kernel: Kernel, geometry: Geometry, where: device) -> Launch:
    """The renderer's launch of the kernel: in two passes, if it asks for them and they can be."""
    index = where.index or 0
    wanted = geometry.swept[0] if geometry.swept else 1
    if wanted > 1:
        wanted = min(renderer.pieces(kernel, geometry, index), wanted)
    halves = _halves(kernel) if wanted > 1 else None
    if halves is None:
        return renderer.render(kernel, geometry, index)
    first, second = halves
    parallel, (length, *inner), strides = geometry
    rank, rows, given = len(parallel), geometry.rows, len(kernel.arrays)
    size = length // wanted  # rounded down, since what is left over runs alone and should be short
    size -= size % _ALIGNMENT if size > 4 * _ALIGNMENT else 0
    whole, left = divmod(length, size)
    pieces, partials = whole + bool(left), first.arrays[given:]

    def part(count: int, size: int) -> Launch:
        steps = [(each[rank] * size, *each) for each in strides]
        steps += [(rows, *dense_strides(parallel), *[0] * len(geometry.swept))] * len(partials)
        return renderer.render(
            first, Geometry((count, *parallel), (size, *inner), tuple(steps)), index
        )

    final = [(*each[:rank], 0) for each in strides] + [(*dense_strides(parallel), rows)] * len(
        partials
    )
    finish = renderer.render(second, Geometry(parallel, (pieces,), tuple(final)), index)
    main, rest = part(whole, size), part(1, left) if left else None
    skips = [each[rank] * size * whole for each in strides] + [rows * whole] * len(partials)
    runtime = device_types[where.type].runtime
    allocators = [
        runtime.allocator(pieces * rows * each.dtype.itemsize, index) for each in partials
    ]

    def launch(*args: Any) -> Any:
        memory, scalars = list(args[: 2 * given]), args[2 * given :]
        for allocate in allocators:
            memory += allocate(), 0
        status: Any = main(*memory, *scalars)
        if rest is not None:
            moved = memory.copy()
            moved[1::2] = [offset + skip for offset, skip in zip(memory[1::2], skips, strict=True)]
            status |= rest(*moved, *scalars)
        return status | finish(*memory, *scalars)

    return launch
