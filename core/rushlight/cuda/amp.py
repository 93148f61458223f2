"""The older spellings of ``amp``, with the device type fixed to CUDA."""

from rushlight.amp._fixed import members

autocast, GradScaler, custom_fwd, custom_bwd = members("cuda")
__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
