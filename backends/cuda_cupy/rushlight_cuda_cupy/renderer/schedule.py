"""Sharing a kernel's geometry among threads, and launching it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import rushlight
from rushlight import plugin
from rushlight_cuda_cupy import compiler, devices, failures
from rushlight_cuda_cupy.compiler import THREADS
from rushlight_cuda_cupy.renderer import nest, scans

Shape = tuple[int, ...]

_WARP = 32
_USUAL_RANK = 4  # one compilation serves every walk of up to so many dimensions
_NARROW_LIMIT = 1 << 31  # below it, offsets and counts are 32 bits wide
_LONG_BODY = 250  # values; such a kernel waits for arithmetic, and lanes would only slow its build
_STEPS_PER_THREAD = 8  # in a row, before more threads are worth a barrier or a second pass
_LEAST_SCAN_PIECES = 4  # for fewer, the further launches would cost more than they save


class _Traits(NamedTuple):
    lanes: int
    ops: frozenset[str]
    #: For a scatter, the same kernel with no sweep, since with atomics any order will do.
    unordered: plugin.Kernel | None


@functools.lru_cache(maxsize=4096)
def _traits(kernel: plugin.Kernel) -> _Traits:
    values = tuple(kernel.values())
    ops = frozenset(value.op for value in values)
    lanes = max(16 // max(array.dtype.itemsize for array in kernel.arrays), 4)
    if ops & {"scan", "scatter"} or len(values) > _LONG_BODY:
        lanes = 1
    is_free = "scatter" in ops and not ops & {"reduce", "scan", "store"}
    unordered = plugin.Kernel(kernel.arrays, kernel.scalars, kernel.positions, values)
    return _Traits(lanes, ops, unordered if is_free and kernel.sweeps else None)


def _power_of_two(at_least: int) -> int:
    return 1 << (max(at_least, 1) - 1).bit_length()


def _resident_threads(index: int) -> int:
    gpu = devices.properties(index)
    return gpu.multi_processor_count * gpu.max_threads_per_multi_processor


def _steps(sizes: Shape, lanes: int) -> int:
    return math.prod(sizes[:-1]) * -(-sizes[-1] // lanes)


def _runs_down_columns(kernel: plugin.Kernel, geometry: plugin.Geometry) -> bool:
    """Whether neighbouring rows are closer in memory than the neighbours within a row."""
    swept = [geometry.strides[at] for at, array in enumerate(kernel.arrays) if array.swept]
    across, along = [sum(x[dim] > 1 for x in swept) for dim in (len(geometry.parallel) - 1, -1)]
    return geometry.parallel[-1] > 1 and across < along


def _team(kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> tuple[int, int]:
    """The threads to a row, and their spacing in the block."""
    traits = _traits(kernel)
    if "scatter" in traits.ops:
        return 1, 1  # in order
    steps = _steps(geometry.swept, traits.lanes)
    to_fill = -(-_resident_threads(index) // geometry.rows)
    if _runs_down_columns(kernel, geometry):
        most = THREADS // min(_power_of_two(geometry.parallel[-1]), _WARP)
        size = min(_power_of_two(min(steps, to_fill)), most)
        return size, THREADS // size
    wanted = min(steps, max(_WARP, steps // _STEPS_PER_THREAD, to_fill))
    return min(_power_of_two(wanted), THREADS), 1


def _by_value(words: Sequence[int], dtype: str) -> Any:
    """A struct argument, as CuPy takes one: an array of one element."""
    array = np.array(words, dtype)
    return array.view(f"V{array.nbytes}")


def _walk(sizes: Shape, strides: Sequence[Shape], lanes: int, variant: nest.Variant) -> Any:
    """The prelude's ``Walk``."""
    if sizes[-1] <= 1:  # the stride means nothing then, and might not fit
        strides = [(*each[:-1], 0) for each in strides]
    words = [_steps(sizes, lanes), sizes[-1], len(sizes), *[each[-1] for each in strides]]
    for dim in range(-1, -1 - len(sizes), -1):
        scale = lanes if dim == -1 else 1
        size = max(-(-sizes[dim] // scale), 1)
        # Division by a multiplication, after Granlund and Montgomery. Wide walks just divide.
        shift = (size - 1).bit_length()
        words += size, ((1 << shift) - size << 32) // size + 1, shift
        words += [each[dim] * scale * (size > 1) for each in strides]
    words += [0] * ((variant.rank - len(sizes)) * (3 + len(strides)))
    return _by_value(words, variant.offsets)


def _variant(geometry: plugin.Geometry, lanes: int) -> nest.Variant:
    sizes = geometry.parallel + geometry.swept
    reaches = [sum(n * step for n, step in zip(sizes, x, strict=True)) for x in geometry.strides]
    is_narrow = max(geometry.rows, geometry.row_length, *reaches) < _NARROW_LIMIT
    rank = max(len(geometry.parallel), len(geometry.swept), _USUAL_RANK)
    return nest.Variant("uint32" if is_narrow else "uint64", rank, lanes)


def _unswept(kernel: plugin.Kernel, geometry: plugin.Geometry) -> plugin.Geometry:
    """The same points, all parallel, with those that are closest in memory innermost."""
    cut = len(geometry.parallel) if _runs_down_columns(kernel, geometry) else 0
    sizes, *strides = [
        (*each[cut:], *each[:cut])
        for each in (geometry.parallel + geometry.swept, *geometry.strides)
    ]
    return plugin.Geometry(sizes, (), tuple(strides))


def _as_launched(
    kernel: plugin.Kernel, geometry: plugin.Geometry
) -> tuple[plugin.Kernel, plugin.Geometry]:
    """A scatter loses its sweep, unless its order matters."""
    unordered = _traits(kernel).unordered
    is_ordered = rushlight.are_deterministic_algorithms_enabled() or not geometry.row_length
    if unordered is None or is_ordered:
        return kernel, geometry
    return unordered, _unswept(kernel, geometry)


@functools.lru_cache(maxsize=4096)
def _function(kernel: plugin.Kernel, variant: nest.Variant, index: int) -> compiler.Function:
    return compiler.function(nest.Nest(kernel, variant).source(), index)


def _integer(number: Any) -> int:
    if not -(1 << 63) <= number < 1 << 63:
        raise OverflowError("an integer does not fit int64")
    return int(number)


def _launch(
    kernel: plugin.Kernel, function: compiler.Function, grid: tuple[int], fixed: list[Any]
) -> plugin.Launch:
    arrays = [(2 * at, array.dtype.itemsize) for at, array in enumerate(kernel.arrays)]
    kinds = [float if dtype.is_floating_point else _integer for dtype in kernel.scalars]
    scalars, checks = list(enumerate(kinds, 2 * len(arrays))), nest.has_checks(kernel)

    def launch(*args: Any) -> int | plugin.Pending:
        values = [args[at].address + args[at + 1] * size for at, size in arrays]
        values += [kind(args[at]) for at, kind in scalars] + fixed
        if not checks:
            function(grid, (THREADS,), values)
            return 0
        ticket, status = failures.issue()
        function(grid, (THREADS,), [*values, failures.address(), ticket])
        return status

    return launch


class CudaRenderer(plugin.Renderer):
    extras = frozenset({"erf", "erfc"})

    def render(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> plugin.Launch:
        if len(geometry.swept) == 1 and scans.can_split(kernel):
            pieces = self.pieces(kernel, geometry, index)
            if pieces >= _LEAST_SCAN_PIECES:
                return scans.split(self._whole, kernel, geometry, index, pieces)
        return self._whole(kernel, geometry, index)

    def _whole(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> plugin.Launch:
        traits = _traits(kernel)
        kernel, geometry = _as_launched(kernel, geometry)
        variant, (parallel, swept, strides) = _variant(geometry, traits.lanes), geometry
        if swept:
            size, spacing = _team(kernel, geometry, index)
            threads, rank = geometry.rows * size, len(parallel)
            fixed = [
                _walk(parallel, [each[:rank] for each in strides], 1, variant),
                _walk(swept, [each[rank:] for each in strides], traits.lanes, variant),
                _by_value((size, spacing), "uint32"),
            ]
        else:
            threads = _steps(parallel, traits.lanes)
            fixed = [_walk(parallel, strides, traits.lanes, variant)]
        grid = compiler.blocks(-(-threads // THREADS), index)
        return _launch(kernel, _function(kernel, variant, index), grid, fixed)

    def source(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> str:
        launched, geometry = _as_launched(kernel, geometry)
        return nest.Nest(launched, _variant(geometry, _traits(kernel).lanes)).source()

    def pieces(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> int:
        if "check" in _traits(kernel).ops:
            return 1
        size, _ = _team(kernel, geometry, index)
        turns = _steps(geometry.swept, _traits(kernel).lanes) // (size * _STEPS_PER_THREAD)
        return max(min(turns, _resident_threads(index) // (geometry.rows * size)), 1)
