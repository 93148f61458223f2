"""The renderer as the core gets it: one that can also run a kernel on each block of a product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import plugin
from rushlight_cpu_llvm import kernels
from rushlight_cpu_llvm.convolution.planners import launch_convolution
from rushlight_cpu_llvm.gemm import Epilogue
from rushlight_cpu_llvm.renderer import CpuRenderer

_LAUNCHES: dict[str, Callable[..., plugin.Launch | None]] = {
    **dict.fromkeys(("aten.mm", "aten.bmm", "aten._matrix_product"), kernels.launch_matmul),
    "aten.linear": kernels.launch_linear,
    "aten.convolution": launch_convolution,
}


class FusingRenderer(CpuRenderer):
    epilogues = frozenset(_LAUNCHES)

    def render_after(
        self,
        name: str,
        args: Sequence[Any],
        kernel: plugin.Kernel,
        strides: Sequence[tuple[int, ...]],
    ) -> plugin.Launch | None:
        return _LAUNCHES[name](*args, Epilogue(kernel, tuple(strides)))
