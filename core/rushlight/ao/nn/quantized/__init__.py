"""Layers with quantized weights."""

from rushlight.ao.nn.quantized import dynamic

__all__ = ["dynamic"]
