"""Layers that only change their input's shape."""

from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["Flatten"]


class Flatten(Module):
    """Merges dimensions ``start_dim`` to ``end_dim``: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"
