"""Matrix multiplication: a register tile, the packing that feeds it, and plans that use both.

``planning`` picks one of two kernels, ``tiled`` or ``dots``, and cuts the work into ``blocks``,
each of which an ``epilogue`` may follow.

The tiled kernel calls functions from ``packing`` and ``tile`` by address, so each is compiled once
and only when it is needed. Other kernels can call those functions too, or inline their emitters.
"""

from rushlight_cpu_llvm.gemm.epilogue import Epilogue
from rushlight_cpu_llvm.gemm.planning import plan_gemm

__all__ = ["Epilogue", "plan_gemm"]
