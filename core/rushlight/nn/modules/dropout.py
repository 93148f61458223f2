"""Layers that zero random parts of their input in training."""

from rushlight.nn import functional as F
from rushlight.nn.functional import _dropout
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["Dropout"]


class Dropout(Module):
    """In training, zeroes each element with probability ``p`` and divides the rest by ``1 - p``."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        _dropout._check_probability("Dropout", p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"
