"""From the loop IR to vector code.

``schedule`` decides which dimension the lanes run along and how the work is shared, ``nest`` emits
the loops, ``access`` the loads and stores, and ``arithmetic`` the rest.
"""

from rushlight_cpu_llvm.renderer.schedule import CpuRenderer

__all__ = ["CpuRenderer"]
