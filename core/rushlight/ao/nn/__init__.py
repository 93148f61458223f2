"""Layers that take the place of those in ``rushlight.nn``."""

from rushlight.ao.nn import quantized

__all__ = ["quantized"]
