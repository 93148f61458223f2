"""Normalization."""

from collections.abc import Callable

from rushlight.dispatch.overrides import overridable
from rushlight.ops import normalization
from rushlight.tensors.tensor import Tensor

__all__ = ["layer_norm"]


layer_norm: Callable[..., Tensor] = overridable(normalization.layer_norm.entry)
