"""The switches of matrix products and attention on CUDA."""

from __future__ import annotations

from rushlight import _settings
from rushlight.accelerator import _choice

__all__ = ["enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "is_built", "matmul"]


def is_built() -> bool:
    """Whether the CUDA plugin is installed, with or without a GPU to run on."""
    return "cuda" in _choice.installed()


class _Matmul:
    # They only give leave to be less exact, which is never taken.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True

    @property
    def allow_tf32(self) -> bool:
        """Whether float32 products may use TF32: another face of the float32 matmul precision."""
        return _settings.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _settings.set_float32_matmul_precision("high" if allowed else "highest")

    @property
    def fp32_precision(self) -> str:
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("ieee", "tf32", "none"):
            raise RuntimeError(f"the precision must be 'ieee', 'tf32' or 'none', got {precision!r}")
        self.allow_tf32 = precision == "tf32"


matmul = _Matmul()


def _choose_attention(enabled: bool) -> None:
    """A hint: each device has one way to compute attention."""


enable_flash_sdp = enable_math_sdp = enable_mem_efficient_sdp = _choose_attention
