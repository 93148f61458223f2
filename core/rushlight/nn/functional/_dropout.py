"""Dropout."""

from rushlight.dispatch.overrides import overridable
from rushlight.ops import random
from rushlight.tensors.tensor import Tensor

__all__ = ["dropout"]


def _check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the probability must be in [0, 1], got {p}")


@overridable
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``."""
    _check_probability("dropout", p)
    result = random.dropout.call(input, p, training)
    return input.copy_(result) if inplace and result is not input else result
