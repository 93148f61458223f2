"""Sorting rows on the device, as passes of a merge."""

from __future__ import annotations

import rushlight
from rushlight import Tensor
from rushlight_cuda_cupy import compiler
from rushlight_cuda_cupy.memory import address
from rushlight_cuda_cupy.renderer.arithmetic import type_of

_FAN = 4  # runs to a merge; it halves the passes, for one search more in two


def argsort(out: Tensor, tensor: Tensor) -> None:
    index, length, total = out.device.index or 0, out.shape[-1], out.numel()
    source = f"typedef {type_of(tensor.dtype)} Key;\nconstexpr int FAN = {_FAN};\n"
    merge = compiler.function(source + compiler.text("sort.cuh"), index)
    grid = compiler.blocks(-(-total // compiler.THREADS), index)
    runs = [1]
    while runs[-1] * _FAN < length:
        runs.append(runs[-1] * _FAN)
    # The passes write to two places in turn, and the last of them to ``out``.
    orders = [out, rushlight.empty_like(out)][: len(runs)]
    places = [(rushlight.empty_like(out, dtype=tensor.dtype), order) for order in orders]
    before = tensor.contiguous(), out
    for number, run in enumerate(runs):
        after = places[(len(runs) - 1 - number) % 2]
        merge(grid, (compiler.THREADS,), [*map(address, after + before), total, length, run])
        before = after
