"""The CUDA device: kernels generated from the loop IR, and cuBLAS, through CuPy.

``driver`` makes every call into CuPy. Nothing else here imports it.
"""

from __future__ import annotations

from rushlight import plugin


@plugin.hookimpl
def rushlight_device() -> plugin.DeviceInfo:
    from rushlight_cuda_cupy.runtime import CudaRuntime  # fails, with the cause, without CuPy

    return plugin.DeviceInfo(api_version=1, runtime=CudaRuntime())


@plugin.hookimpl
def rushlight_register(registry: plugin.Registry) -> None:
    from rushlight_cuda_cupy import libraries, matmul, sort
    from rushlight_cuda_cupy.renderer import CudaRenderer

    registry.renderer(CudaRenderer())
    registry.kernel("prims.matmul", matmul.matmul)
    for name in ("aten.mm", "aten.bmm", "aten._matrix_product"):
        registry.planner(name, matmul.plan_matmul)
    registry.planner("aten.linear", matmul.plan_linear)
    registry.kernel("prims.argsort", sort.argsort)
    for name, kernel in libraries.KERNELS.items():
        registry.kernel(name, kernel)
