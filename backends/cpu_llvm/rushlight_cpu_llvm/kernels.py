"""The kernels that do not come from the loop IR."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from rushlight import Tensor
from rushlight.plugin import broadcast_strides, dense_strides, memory
from rushlight_cpu_llvm.elements import name_of
from rushlight_cpu_llvm.gemm import Epilogue, plan_gemm
from rushlight_cpu_llvm.launcher import Launch

Fill = Callable[..., Any]

_STRUCT_CODES = {"bool": "?", "int32": "i", "int64": "q", "float32": "f", "float64": "d"}


def launch_matmul(left: Tensor, right: Tensor, epilogue: Epilogue | None = None) -> Launch | None:
    *batch, m, k = left.shape
    shape = (*batch, m, right.shape[-1])
    if 0 in shape:
        return None
    strides = dense_strides(shape), left.stride(), right.stride()
    return plan_gemm(
        name_of(left.dtype), tuple(batch), m, shape[-1], k, *strides, epilogue=epilogue
    )


def plan_matmul(left: Tensor, right: Tensor) -> Fill:
    if (launch := launch_matmul(left, right)) is None:
        return lambda *args: None
    return lambda out, left, right: launch(*memory(out), *memory(left), *memory(right))


def launch_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, epilogue: Epilogue | None = None
) -> Launch | None:
    """One GEMM, with the weight read transposed and the bias added on the way out."""
    n, k = weight.shape
    shape = (*input.shape[:-1], n)
    if len(shape) < 2 or 0 in shape:
        return None
    batch = shape[:-2]
    strides = dense_strides(shape), input.stride(), (0,) * len(batch) + weight.stride()[::-1]
    spread = None if bias is None else broadcast_strides(tuple(bias.shape), bias.stride(), shape)
    return plan_gemm(
        name_of(input.dtype), batch, shape[-2], n, k, *strides, spread, epilogue=epilogue
    )


def plan_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Fill | None:
    if (launch := launch_linear(input, weight, bias)) is None:
        return None
    if bias is None:
        return lambda out, input, weight, bias: launch(
            *memory(out), *memory(input), *memory(weight)
        )
    return lambda out, input, weight, bias: launch(
        *memory(out), *memory(input), *memory(weight), *memory(bias)
    )


def plan_item(tensor: Tensor) -> Fill | None:
    code = _STRUCT_CODES.get(name_of(tensor.dtype))
    if code is None or tensor.numel() != 1:
        return None
    unpack, size = struct.Struct(code).unpack_from, tensor.element_size()

    def item(tensor: Tensor) -> Any:
        buffer, offset = memory(tensor)
        return unpack(buffer, offset * size)[0]

    return item
