"""Matrix multiplication: a register tile, the packing that feeds it, and plans that use both."""

from rushlight_cpu_llvm.gemm.planning import plan_gemm

__all__ = ["plan_gemm"]
