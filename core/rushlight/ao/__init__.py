"""Making models smaller and faster: ``quantization``, and the layers in ``nn`` that it makes."""

from rushlight.ao import nn, quantization

__all__ = ["nn", "quantization"]
