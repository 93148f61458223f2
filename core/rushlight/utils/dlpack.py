"""DLPack by capsules, where PyTorch keeps it."""

from __future__ import annotations

from typing import Any

from rushlight.ops.dlpack import from_dlpack
from rushlight.tensors.tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule over the tensor's memory, which can be consumed once."""
    return tensor.detach().__dlpack__()
