"""What PyTorch keeps under this name."""

from rushlight.fx.experimental import proxy_tensor, symbolic_shapes

__all__ = ["proxy_tensor", "symbolic_shapes"]
