"""A linear layer whose weight is int8.

Each row of the input is scaled to fill int16, in ``blocks``. So the products are exact, x86 adds
sixteen of them in the time of eight floats, and no sum saturates as those of its 8-bit instruction
would. ``planning`` picks ``dots`` for a few rows, and ``panels`` for many.
"""

from rushlight_cpu_llvm.int8.planning import plan_linear

__all__ = ["plan_linear"]
