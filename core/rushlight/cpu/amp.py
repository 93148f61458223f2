"""The older spellings of ``amp``, with the device type fixed to the CPU."""

from rushlight.amp._fixed import members

autocast, GradScaler, _, _ = members("cpu")
__all__ = ["GradScaler", "autocast"]
