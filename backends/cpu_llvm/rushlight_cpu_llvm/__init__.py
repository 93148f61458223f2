"""The CPU device: kernels generated at run time through LLVM."""

from __future__ import annotations

from rushlight import plugin
from rushlight_cpu_llvm import (
    attention,
    convolution,
    fourier,
    int8,
    kernels,
    linalg,
    ordering,
    recurrence,
    sparse,
)
from rushlight_cpu_llvm.epilogues import FusingRenderer
from rushlight_cpu_llvm.runtime import CpuRuntime
from rushlight_cpu_llvm.target import host_target


@plugin.hookimpl
def rushlight_device() -> plugin.DeviceInfo:
    host_target()  # an unusable processor should fail the load, and not the first kernel
    return plugin.DeviceInfo(api_version=1, runtime=CpuRuntime())


@plugin.hookimpl
def rushlight_register(registry: plugin.Registry) -> None:
    registry.renderer(FusingRenderer())
    for name in ("prims.matmul", "aten.mm", "aten.bmm", "aten._matrix_product"):
        registry.planner(name, kernels.plan_matmul)
    registry.planner("aten.linear", kernels.plan_linear)
    registry.planner("aten.int8_linear", int8.plan_linear)
    registry.planner("aten._attention", attention.plan_forward)
    registry.planner("aten._attention_backward", attention.plan_backward)
    for name, planner in (convolution.PLANNERS | fourier.PLANNERS).items():
        registry.planner(name, planner)
    registry.planner("aten._recurrence", recurrence.plan_forward)
    registry.planner("aten._recurrence_backward", recurrence.plan_backward)
    registry.planner("aten._compressed_matmul", sparse.plan_product)
    registry.planner("prims.item", kernels.plan_item, returns=True)
    registry.kernel("prims.argsort", ordering.argsort)
    registry.planner("aten._leading", ordering.plan_leading)
    registry.kernel("aten._first_true", ordering.first_true)
    for name, kernel in linalg.KERNELS.items():
        registry.kernel(f"prims.{name}", kernel)
