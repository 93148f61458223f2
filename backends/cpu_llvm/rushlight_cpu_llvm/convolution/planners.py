"""The planners of convolution and pooling, which choose a kernel or leave the decomposition."""

from __future__ import annotations

import array
import math
from collections.abc import Callable
from typing import Any

from rushlight import Tensor
from rushlight.plugin import memory, result_layout
from rushlight_cpu_llvm.convolution import correlation, maxima, tile, weight_gradient
from rushlight_cpu_llvm.convolution.boxes import RANK, Layout, Shape, Windows
from rushlight_cpu_llvm.elements import name_of
from rushlight_cpu_llvm.gemm import Epilogue, plan_gemm
from rushlight_cpu_llvm.gemm.matrix import sum_vector
from rushlight_cpu_llvm.target import host_target

Fill = Callable[..., Any]

_ONES = {"float32": array.array("f", [1]), "float64": array.array("d", [1])}
_GEMM_COLUMNS = 32  # with fewer positions than this, lanes are better spent on channels


def layout_of(x: Tensor) -> Layout:
    return Layout(tuple(x.shape), x.stride())


def is_supported(x: Tensor, *layouts: Layout) -> bool:
    return x.is_floating_point() and all(
        len(each.shape) <= RANK + 1 and 0 not in each.shape for each in layouts
    )


def plan_convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Fill | None:
    *geometry, transposed, _, groups = rest
    out = Layout(*result_layout("aten.convolution", input, weight, bias, *rest))
    launch = _plan_correlation(out, input, weight, bias, geometry, groups, transposed)
    if launch is None:
        return None
    if bias is None:
        return lambda out, input, weight, *_: launch(*memory(out), *memory(input), *memory(weight))
    return lambda out, input, weight, bias, *_: launch(
        *memory(out), *memory(input), *memory(weight), *memory(bias)
    )


def launch_convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Fill | None:
    """A convolution and an epilogue, which comes last, and has strides over its result."""
    *geometry, transposed, _, groups, epilogue = rest
    out = Layout(*result_layout("aten.convolution", input, weight, bias, *rest[:-1]))
    if transposed or not is_supported(input, out):
        return None
    steps: list[Any] = [Layout(out.shape, each).position_stride for each in epilogue.strides]
    if None in steps:
        return None
    strides = [(*each[:2], step) for each, step in zip(epilogue.strides, steps, strict=True)]
    flat = Epilogue(epilogue.kernel, tuple(strides))
    return _plan_correlation(out, input, weight, bias, geometry, groups, False, flat)


def plan_input_backward(grad: Tensor, weight: Tensor, size: Shape, *rest: Any) -> Fill | None:
    *geometry, groups = rest
    out = Layout(*result_layout("aten._convolution_input_backward", grad, weight, size, *rest))
    return _fill(_plan_correlation(out, grad, weight, None, geometry, groups, adjoint=True))


def plan_weight_backward(grad: Tensor, input: Tensor, size: Shape, *rest: Any) -> Fill | None:
    *geometry, groups = rest
    out = Layout(*result_layout("aten._convolution_weight_backward", grad, input, size, *rest))
    if not is_supported(input, out, layout_of(grad), layout_of(input)):
        return None
    source, windows = _thinned(layout_of(input), Windows.of(size[2:], *geometry))
    dtype = name_of(input.dtype)
    return _fill(weight_gradient.plan(dtype, out, layout_of(grad), source, windows, groups))


def plan_max_pool(name: str, x: Tensor, counts: Shape, *geometry: Shape) -> Fill | None:
    out, with_places = Layout(*result_layout(name, x, counts, *geometry)), "indices" in name
    if not is_supported(x, out, layout_of(x)):
        return None
    launch = maxima.plan(name_of(x.dtype), out, layout_of(x), Windows.of(*geometry), with_places)
    if launch is None:
        return None
    if with_places:
        return lambda out, places, x, *_: launch(*memory(x), *memory(out), *memory(places))
    return lambda out, x, *_: launch(*memory(x), *memory(out))


def plan_max_pool_backward(grad: Tensor, indices: Tensor, lengths: Shape) -> Fill | None:
    out = Layout(*result_layout("aten._max_pool_backward", grad, indices, lengths))
    if not is_supported(grad, out, layout_of(grad)):
        return None
    return _fill(
        maxima.plan_gradient(name_of(grad.dtype), out, layout_of(grad), layout_of(indices))
    )


def plan_window_sums(name: str, x: Tensor, sizes: Shape, *geometry: Shape) -> Fill | None:
    """A depthwise convolution, or its adjoint, with a weight that is one everywhere."""
    out, dtype = Layout(*result_layout(name, x, sizes, *geometry)), name_of(x.dtype)
    if dtype not in _ONES or not is_supported(x, out, layout_of(x)):
        return None
    weight = Layout((out.channels, 1, *geometry[0]), (0,) * x.ndim)
    windows, adjoint, one = Windows.of(*geometry), "backward" in name, _ONES[dtype]
    launch = correlation.plan(
        dtype, out, layout_of(x), weight, None, windows, out.channels, adjoint
    )
    if launch is None:
        return None
    return lambda out, x, *_: launch(*memory(out), *memory(x), one, 0)


def _fill(launch: Fill | None) -> Fill | None:
    if launch is None:
        return None
    return lambda out, first, second, *_: launch(*memory(out), *memory(first), *memory(second))


def _plan_correlation(
    out: Layout,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: list[Shape],
    groups: int,
    adjoint: bool,
    epilogue: Epilogue | None = None,
) -> Fill | None:
    source, filters = layout_of(input), layout_of(weight)
    if not is_supported(input, out, source, filters):
        return None
    dtype, windows = name_of(input.dtype), Windows.of(filters.shape[2:], *geometry)
    bias_stride = None if bias is None else bias.stride(0)
    is_pointwise = max(*windows.size, *windows.stride) == 1 and not any(windows.padding)
    if is_pointwise and source.shape[2:] == out.shape[2:]:
        launch = _plan_pointwise(dtype, out, source, filters, bias_stride, groups, adjoint)
        if launch is not None:
            return launch if epilogue is None else None
    if not adjoint:
        source, windows = _thinned(source, windows)
    elif _leaves_lanes_idle(dtype, out, source, groups):
        return None
    return correlation.plan(
        dtype, out, source, filters, bias_stride, windows, groups, adjoint, epilogue
    )


def _leaves_lanes_idle(dtype: str, out: Layout, source: Layout, groups: int) -> bool:
    """Whether an adjoint gives so few channels that the decomposition, a GEMM, is faster."""
    is_large = source.channels >= 16 * out.channels and math.prod(source.shape) >= 1 << 15
    return is_large and 2 * out.channels // groups <= sum_vector(dtype, host_target()).lanes


def _thinned(source: Layout, windows: Windows) -> tuple[Layout, Windows]:
    """Leave out of the source what windows of one element step over, so that it is not staged."""
    shape, strides, steps = list(source.shape), list(source.strides), list(windows.stride)
    for dim in range(2 - len(shape), 0):
        if windows.size[dim] == 1 and not windows.padding[dim]:
            shape[dim] = (shape[dim] - 1) // steps[dim] + 1
            strides[dim] *= steps[dim] if shape[dim] > 1 else 1
            steps[dim] = 1
    return Layout(tuple(shape), tuple(strides)), windows._replace(stride=tuple(steps))


def _plan_pointwise(
    dtype: str,
    out: Layout,
    source: Layout,
    weight: Layout,
    bias_stride: int | None,
    groups: int,
    adjoint: bool,
) -> Fill | None:
    """Filters of one element make a matrix product of the tensors where they lie."""
    positions, takes, gives = (
        math.prod(out.shape[2:]),
        source.channels // groups,
        out.channels // groups,
    )
    out_step, step = out.position_stride, source.position_stride
    if step is None or out_step is None or tile.is_depthwise(source, out, groups):
        return None
    samples = out.shape[0]
    if positions == 1 and out.strides[1] == 1:  # then the samples are the positions
        samples, positions, out_step, step = 1, samples, out.strides[0], source.strides[0]
    # Each has strides for the group and the sample, and then a matrix with a row for each channel.
    filters = weight.strides[1::-1] if adjoint else weight.strides[:2]
    operands = [
        (gives * out.strides[1], out.strides[0], out.strides[1], out_step),
        (weight.shape[0] // groups * weight.strides[0], 0, *filters),
        (takes * source.strides[1], source.strides[0], source.strides[1], step),
    ]
    if bias_stride is not None:
        operands.append((gives * bias_stride, 0, bias_stride, 0))
    batch = groups, samples
    if out.strides[1] == 1:
        result, right, left, *added = [(*each[:2], each[3], each[2]) for each in operands]
        return plan_gemm(dtype, batch, positions, gives, takes, result, left, right, *added)
    if positions < _GEMM_COLUMNS:
        return None
    launch = plan_gemm(dtype, batch, gives, positions, takes, *operands)
    return lambda *memory: launch(*memory[:2], *memory[4:6], *memory[2:4], *memory[6:])
