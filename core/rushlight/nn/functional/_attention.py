"""Attention."""

from collections.abc import Callable

from rushlight.dispatch.overrides import overridable
from rushlight.ops import attention
from rushlight.tensors.tensor import Tensor

__all__ = ["scaled_dot_product_attention"]


scaled_dot_product_attention: Callable[..., Tensor] = overridable(
    attention.scaled_dot_product_attention.entry
)
