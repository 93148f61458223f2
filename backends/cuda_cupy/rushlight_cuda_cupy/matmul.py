"""Matrix products: floats by cuBLAS, with no copy where their strides allow; the rest as loops."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor, plugin
from rushlight_cuda_cupy import devices, driver
from rushlight_cuda_cupy.memory import address
from rushlight_cuda_cupy.renderer import CudaRenderer

Shape = tuple[int, ...]
Fill = Callable[..., Any]

_DATA_TYPES = {  # cudaDataType_t
    rushlight.float32: 0,
    rushlight.float64: 1,
    rushlight.float16: 2,
    rushlight.bfloat16: 14,
}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77  # cublasComputeType_t
_LIMIT = 1 << 31  # of cuBLAS's sizes


class _Layout(NamedTuple):
    """A row-major matrix is its own transpose to cuBLAS, which is column-major."""

    transposed: int
    leading: int
    batch_stride: int


def _merged_stride(sizes: Shape, strides: Shape) -> int | None:
    """The one stride that steps through several dimensions, if there is one."""
    dims = [(size, stride) for size, stride in zip(sizes, strides, strict=True) if size != 1]
    if any(outer != size * stride for (_, outer), (size, stride) in itertools.pairwise(dims)):
        return None
    return dims[-1][1] if dims else 0


def _layout(shape: Shape, strides: Shape) -> _Layout | None:
    batch_stride = _merged_stride(shape[:-2], strides[:-2])
    if batch_stride is not None:
        for transposed, (outer, inner) in enumerate([(-2, -1), (-1, -2)]):
            leading = shape[inner] if shape[outer] == 1 else strides[outer]
            if (strides[inner] == 1 or shape[inner] == 1) and shape[inner] <= leading < _LIMIT:
                return _Layout(transposed, leading, batch_stride)
    return None


def _plan_gemm(left: Tensor, right_shape: Shape, right_strides: Shape, beta: int) -> Fill | None:
    """``out = left @ right + beta * out`` for a contiguous result; None unless cuBLAS can."""
    shape, strides, dtype = tuple(left.shape), left.stride(), left.dtype
    rows_stride = _merged_stride(shape[:-1], strides[:-1])
    if _merged_stride(right_shape[:-2], right_strides[:-2]) == 0 and rows_stride is not None:
        # One right matrix serves the whole batch, whose rows are then one tall matrix.
        shape, strides = (math.prod(shape[:-1]), shape[-1]), (rows_stride, strides[-1])
    batch, (m, k), n = math.prod(shape[:-2]), shape[-2:], right_shape[-1]
    first, second = _layout(right_shape, right_strides), _layout(shape, strides)
    if first is None or second is None or not _suits_cublas(dtype, (batch, m, n, k)):
        return None
    number = ctypes.c_double if dtype is rushlight.float64 else ctypes.c_float
    compute = _IN_FLOAT64 if dtype is rushlight.float64 else _IN_FLOAT32
    if dtype is rushlight.float32 and rushlight.get_float32_matmul_precision() != "highest":
        compute = _IN_TF32
    # The transpose of the result is the product of the transposes, in the other order.
    transposed, types = (first.transposed, second.transposed), (_DATA_TYPES[dtype], compute)
    gemm = functools.partial(driver.gemm, transposed, (n, m, k), batch, types, number(1))
    launch, factor = devices.on(left.device.index or 0, gemm), number(beta)

    def fill(out: Tensor, left: Tensor, right: Tensor) -> None:
        a, b = (address(right), *first[1:]), (address(left), *second[1:])
        launch(a, b, factor, (address(out), n, m * n))

    return fill


def _suits_cublas(dtype: rushlight.dtype, sizes: Shape) -> bool:
    return dtype in _DATA_TYPES and all(0 < size < _LIMIT for size in sizes)


def plan_matmul(left: Tensor, right: Tensor) -> Fill | None:
    return _plan_gemm(left, tuple(right.shape), right.stride(), beta=0)


def plan_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Fill | None:
    """The product is added to the bias where that lies in the result, so that it rounds once."""
    if input.ndim < 2:
        return None
    batch = tuple(input.shape[:-2])
    transposed = (*batch, *weight.shape[::-1]), (0,) * len(batch) + weight.stride()[::-1]
    gemm = _plan_gemm(input, *transposed, beta=int(bias is not None))
    if gemm is None or bias is None:
        return gemm and (lambda out, input, weight, bias: gemm(out, input, weight))
    shape = (*input.shape[:-1], weight.shape[0])
    steps = plugin.dense_strides(shape), plugin.broadcast_strides(bias.shape, bias.stride(), shape)
    geometry = plugin.Geometry(shape, (), steps)
    spread = CudaRenderer().render(_copy(input.dtype), geometry, input.device.index or 0)

    def fill(out: Tensor, input: Tensor, weight: Tensor, bias: Tensor) -> None:
        spread(*plugin.memory(out), *plugin.memory(bias))
        gemm(out, input, weight)

    return fill


@functools.cache
def _copy(dtype: rushlight.dtype) -> plugin.Kernel:
    x = plugin.Value("load", dtype, (), 1)
    arrays = plugin.Array(dtype, True, False), plugin.Array(dtype, False, False)
    return plugin.Kernel(arrays, (), 0, (x, plugin.Value("store", dtype, (x,), 0)))


@functools.cache
def _dot_products(dtype: rushlight.dtype) -> plugin.Kernel:
    x, y = plugin.Value("load", dtype, (), 1), plugin.Value("load", dtype, (), 2)
    product = plugin.Value("mul", dtype, (x, y))
    total = plugin.Value("reduce", dtype, (product,), "add")
    operand, store = plugin.Array(dtype, False, True), plugin.Value("store", dtype, (total,), 0)
    body = plugin.Sweep((x, y, product, total)), store
    return plugin.Kernel((plugin.Array(dtype, True, False), operand, operand), (), 0, body)


def matmul(out: Tensor, left: Tensor, right: Tensor) -> None:
    """The general case. An operand that cuBLAS cannot read where it lies is copied."""
    if _suits_cublas(out.dtype, (math.prod(out.shape[:-2]), *out.shape[-2:], left.shape[-1])):
        left, right = [x if _layout(x.shape, x.stride()) else x.contiguous() for x in (left, right)]
        if gemm := plan_matmul(left, right):
            gemm(out, left, right)
            return
    (*left_batch, across, along), (*right_batch, down, step) = left.stride(), right.stride()
    steps = (*out.stride(), 0), (*left_batch, across, 0, along), (*right_batch, 0, step, down)
    geometry = plugin.Geometry(tuple(out.shape), (left.shape[-1],), steps)
    launch = CudaRenderer().render(_dot_products(out.dtype), geometry, out.device.index or 0)
    launch(*plugin.memory(out), *plugin.memory(left), *plugin.memory(right))
