"""Choosing, for a kernel and a geometry, the direction of the lanes and the division into tasks."""

from __future__ import annotations

import functools
from operator import itemgetter
from typing import NamedTuple

from rushlight import plugin
from rushlight_cpu_llvm import jit, launcher, vmath
from rushlight_cpu_llvm.renderer import nest, tiles
from rushlight_cpu_llvm.renderer.access import Pattern
from rushlight_cpu_llvm.target import Target, host_target

# Work is counted in simple instructions on one element, of which a core does ten a nanosecond.
_WORK_PER_TASK = 40_000
_LONG_WORK = 1_000_000  # beyond this, other Python threads may run meanwhile
_TASKS_PER_THREAD = 4  # so that a thread that is held up leaves work for the others
_FEW = 4  # too few elements to be worth a vector
_SHORT_ROW, _MANY_ROWS = 12, 1024
_WORTH_TILING = 1 << 14  # elements
_MOST_TURNED = 3  # arrays, whose buffers are on the stack
_PATTERNS, _GENERAL = {0: Pattern.ZERO, 1: Pattern.UNIT, 2: Pattern.ALTERNATE}, Pattern.GENERAL


class _Traits(NamedTuple):
    signature: tuple[int, ...]
    cost: int
    is_ordered: bool  # whether a row's elements must be taken one by one
    swept_arrays: tuple[int, ...]
    read_arrays: tuple[int, ...]  # those that are only read, and only at the current point
    index_arrays: tuple[int, ...]  # those that say where an indirect access goes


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
    indirect = [x for x in kernel.values() if x.op == "scatter" or (x.op == "load" and x.operands)]
    unread = {value.attribute for value in indirect}
    read = [n for n, array in enumerate(kernel.arrays) if not array.written and n not in unread]
    indices = {array for value in indirect for array in _sources(value.operands[-2])}
    is_ordered = "scan" in ops or "scatter" in ops
    return _Traits(tuple(signature), cost, is_ordered, swept, tuple(read), tuple(indices))


@functools.lru_cache(maxsize=4096)
def _sources(value: plugin.Value) -> frozenset[int]:
    """The arrays that a value is computed from."""
    own = [value.attribute] if value.op == "load" else []
    return frozenset(own).union(*map(_sources, value.operands))


def _tiled(
    traits: _Traits, geometry: plugin.Geometry
) -> tuple[plugin.Geometry, nest.Variant] | None:
    """A pointwise launch in tiles, if its lines are short or it reads an array across them."""
    sizes, swept, strides = geometry
    if swept or len(sizes) < 2 or traits.index_arrays or geometry.rows < _WORTH_TILING:
        return None
    *outer, across = range(len(sizes))
    turned = []
    if sizes[across] < tiles.BLOCK and sizes[outer[-1]] >= tiles.SIDE:
        down, across = across, outer[-1]
    else:
        strided = [array for array in traits.read_arrays if strides[array][across] > 1]
        found = [dim for array in strided for dim in outer if strides[array][dim] == 1]
        if not found or min(sizes[found[0]], sizes[across]) < tiles.BLOCK:
            return None
        down = found[0]
        turned = [array for array in strided if strides[array][down] == 1][:_MOST_TURNED]
    order = itemgetter(
        *[dim for dim in range(len(sizes)) if dim not in (down, across)], down, across
    )
    patterns = [
        Pattern.TRANSPOSED if array in turned else _PATTERNS.get(each[across], _GENERAL)
        for array, each in enumerate(strides)
    ]
    variant = nest.Variant(len(sizes), 0, _width(host_target()), False, tuple(patterns), True)
    return plugin.Geometry(order(sizes), (), tuple(map(order, strides))), variant


def _width(target: Target) -> int:
    return min(target.vector_bytes // 2, 16)  # two registers of float32, or one of AVX-512


def _lanes_sweep(traits: _Traits, geometry: plugin.Geometry) -> bool:
    """Run along whichever dimension leaves fewer arrays strided, unless it is very short."""
    if not geometry.swept or traits.is_ordered:
        return False
    across, along = geometry.parallel[-1], geometry.swept[-1]
    if min(across, along) < _FEW:
        return along >= across
    if geometry.row_length < _SHORT_ROW and across >= _MANY_ROWS:
        # Combining the lanes of each row takes longer than reading one array across them.
        inputs = [geometry.strides[x] for x in traits.swept_arrays if x in traits.read_arrays]
        if sum([each[len(geometry.parallel) - 1] > 1 for each in inputs]) == 1:
            return False
    strided = [
        sum([geometry.strides[array][dim] > 1 for array in traits.swept_arrays])
        for dim in (-1, len(geometry.parallel) - 1)
    ]
    return strided[0] <= strided[1]


def choose_variant(
    kernel: plugin.Kernel, geometry: plugin.Geometry, target: Target
) -> nest.Variant:
    traits = _traits(kernel)
    lanes_sweep = _lanes_sweep(traits, geometry)
    dim = -1 if lanes_sweep else len(geometry.parallel) - 1
    size = geometry.swept[-1] if lanes_sweep else geometry.parallel[-1]
    width, strides = _width(target), geometry.strides
    if geometry.swept and not lanes_sweep:
        # Going down columns, take whole cache lines of each row. Going along rows, a few side by
        # side hide the wait for each one's last result.
        is_along = all(strides[array][dim] > 1 for array in traits.swept_arrays)
        abreast = _FEW if traits.is_ordered else 2 * _FEW
        width = 1 if size < _FEW else abreast if is_along else 2 * width
    if traits.index_arrays and any(
        strides[array][dim] and strides[array][-1] == 1 for array in traits.index_arrays
    ):
        width = 1  # each element goes its own way, so vectors would only be taken apart
    patterns = [_PATTERNS.get(1 if size == 1 else x[dim], _GENERAL) for x in strides]
    return nest.Variant(
        len(geometry.parallel), len(geometry.swept), width, lanes_sweep, tuple(patterns)
    )


def generator(kernel: plugin.Kernel, variant: nest.Variant) -> jit.Generator:
    kind = tiles.TiledNest if variant.tiled else nest.Nest
    return launcher.task_function(lambda task: kind(task, kernel, variant).emit())


@functools.lru_cache(maxsize=4096)
def _address(kernel: plugin.Kernel, variant: nest.Variant) -> int:
    return jit.load(f"{variant}\n{kernel.text}", generator(kernel, variant))


class Task(NamedTuple):
    """A kernel's task function, for other generated code to call on parts of a geometry."""

    address: int
    signature: tuple[int, ...]
    width: int  # the rows in a step


def load_task(kernel: plugin.Kernel, geometry: plugin.Geometry) -> Task:
    variant = choose_variant(kernel, geometry, host_target())
    return Task(_address(kernel, variant), _traits(kernel).signature, variant.width)


def _steps(geometry: plugin.Geometry, variant: nest.Variant) -> int:
    if variant.tiled:
        return tiles.count(geometry.parallel, geometry.rows)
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
        if max(variant.patterns) > Pattern.UNIT or geometry.parallel[-1] < tiles.BLOCK:
            geometry, variant = _tiled(_traits(kernel), geometry) or (geometry, variant)
        steps = _steps(geometry, variant)
        per_task = -(-steps // _task_count(work))
        return launcher.bind(
            _address(kernel, variant),
            _traits(kernel).signature,
            nest.parameters(geometry, per_task, steps),
            tasks=-(-steps // per_task),
            long=work > _LONG_WORK,
        )

    def source(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> str:
        variant = choose_variant(kernel, geometry, host_target())
        return jit.assembly(generator(kernel, variant), host_target())

    def pieces(self, kernel: plugin.Kernel, geometry: plugin.Geometry, index: int) -> int:
        # A second pass costs two more launches, so it takes more work to pay.
        tasks = _task_count(_work(kernel, geometry) // 4)
        if tasks == 1:
            return 1
        steps = _steps(geometry, choose_variant(kernel, geometry, host_target()))
        return 1 if steps >= launcher.thread_count() else -(-tasks // steps)
