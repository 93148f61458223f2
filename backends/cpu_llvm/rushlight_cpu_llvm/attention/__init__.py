"""Attention in blocks, with memory linear in the sequence length.

``planning`` cuts a call into ``units`` and picks a kernel. ``forward`` and ``backward`` work on the
``blocks`` that the GEMM's tile multiplies. ``decoding`` serves queries too few to fill a tile.
"""

from rushlight_cpu_llvm.attention.planning import plan_backward, plan_forward

__all__ = ["plan_backward", "plan_forward"]
