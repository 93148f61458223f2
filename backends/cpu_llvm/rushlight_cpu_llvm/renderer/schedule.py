"""Choosing, for a kernel and a geometry, the direction of the lanes and the division into tasks."""

from __future__ import annotations

import functools
from typing import NamedTuple

from rushlight import plugin
from rushlight_cpu_llvm import jit, launcher, vmath
from rushlight_cpu_llvm.renderer import nest
from rushlight_cpu_llvm.renderer.access import Pattern
from rushlight_cpu_llvm.target import Target, host_target

# Work is counted in simple instructions on one element, of which a core does ten a nanosecond.
_WORK_PER_TASK = 40_000
_LONG_WORK = 1_000_000  # beyond this, other Python threads may run meanwhile
_TASKS_PER_THREAD = 4  # so that a thread that is held up leaves work for the others
_FEW = 4  # too few elements to be worth a vector
_PATTERNS, _GENERAL = {0: Pattern.ZERO, 1: Pattern.UNIT}, Pattern.GENERAL


class _Traits(NamedTuple):
    signature: tuple[int, ...]
    cost: int
    is_ordered: bool  # whether a row's elements must be taken one by one
    swept_arrays: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def _traits(kernel: plugin.Kernel) -> _Traits:
    signature = [
        launcher.array_code(array.dtype.itemsize, array.written) for array in kernel.arrays
    ]
    signature += [
        launcher.FLOAT if s.is_floating_point else launcher.INTEGER for s in kernel.scalars
    ]
    ops = [value.op for value in kernel.values() if value.op not in ("constant", "scalar")]
    cost = sum([12 if op in vmath.FUNCTIONS else 3 if op in ("div", "sqrt") else 1 for op in ops])
    swept = tuple([index for index, array in enumerate(kernel.arrays) if array.swept])
    return _Traits(tuple(signature), cost, "scan" in ops or "scatter" in ops, swept)


def _lanes_sweep(traits: _Traits, geometry: plugin.Geometry) -> bool:
    """Run along whichever dimension leaves fewer arrays strided, unless it is very short."""
    if not geometry.swept or traits.is_ordered:
        return False
    across, along = geometry.parallel[-1], geometry.swept[-1]
    if min(across, along) < _FEW:
        return along >= across
    strided = [
        sum([geometry.strides[array][dim] > 1 for array in traits.swept_arrays])
        for dim in (-1, len(geometry.parallel) - 1)
    ]
    return strided[0] <= strided[1]


def choose_variant(
    kernel: plugin.Kernel, geometry: plugin.Geometry, target: Target
) -> nest.Variant:
    lanes_sweep = _lanes_sweep(_traits(kernel), geometry)
    dim = -1 if lanes_sweep else len(geometry.parallel) - 1
    size = geometry.swept[-1] if lanes_sweep else geometry.parallel[-1]
    width = min(target.vector_bytes // 2, 16)  # two registers of float32, or one of AVX-512
    if geometry.swept and not lanes_sweep:
        # Going down columns, take whole cache lines of each row.
        width = 1 if size < _FEW else 2 * width
    patterns = [_PATTERNS.get(1 if size == 1 else x[dim], _GENERAL) for x in geometry.strides]
    return nest.Variant(
        len(geometry.parallel), len(geometry.swept), width, lanes_sweep, tuple(patterns)
    )


def generator(kernel: plugin.Kernel, variant: nest.Variant) -> jit.Generator:
    return launcher.task_function(lambda task: nest.Nest(task, kernel, variant).emit())


@functools.lru_cache(maxsize=4096)
def _address(kernel: plugin.Kernel, variant: nest.Variant) -> int:
    return jit.load(f"{variant}\n{kernel.text}", generator(kernel, variant))


def _steps(geometry: plugin.Geometry, variant: nest.Variant) -> int:
    line = geometry.parallel[-1]
    return geometry.rows // line * (line if variant.lanes_sweep else -(-line // variant.width))


def _work(kernel: plugin.Kernel, geometry: plugin.Geometry) -> int:
    return geometry.rows * geometry.row_length * _traits(kernel).cost


def _task_count(work: int) -> int:
    threads = launcher.thread_count()
    worthwhile = work // _WORK_PER_TASK
    if threads == 1 or worthwhile <= threads:
        return min(max(worthwhile, 1), threads)
    return threads * min(-(-worthwhile // (8 * threads)), _TASKS_PER_THREAD)


class CpuRenderer(plugin.Renderer):
    extras = frozenset({"erf", "erfc"})

    def render(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> plugin.Launch:
        variant, work = choose_variant(kernel, geometry, host_target()), _work(kernel, geometry)
        steps = _steps(geometry, variant)
        per_task = -(-steps // _task_count(work))
        return launcher.bind(
            _address(kernel, variant),
            _traits(kernel).signature,
            nest.parameters(geometry, per_task, steps),
            tasks=-(-steps // per_task),
            long=work > _LONG_WORK,
        )

    def pieces(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> int:
        # A second pass costs two more launches, so it takes more work to pay.
        tasks = _task_count(_work(kernel, geometry) // 4)
        if tasks == 1:
            return 1
        steps = _steps(geometry, choose_variant(kernel, geometry, host_target()))
        return 1 if steps >= launcher.thread_count() else -(-tasks // steps)
