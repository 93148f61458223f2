"""Helpers for writing distributions: broadcasting, lazy attributes, probabilities and logits."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import rushlight
from rushlight import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

_Value = TypeVar("_Value")


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and the device of the first tensor."""
    for value in values:
        if not isinstance(value, (Tensor, numbers.Number)):
            raise ValueError(f"expected a tensor or a number, got {type(value).__name__}")
    model = next((x for x in values if isinstance(x, Tensor)), None)
    dtype = rushlight.get_default_dtype() if model is None else model.dtype
    device = None if model is None else model.device
    if not dtype.is_floating_point and any(isinstance(x, float) for x in values):
        dtype = rushlight.get_default_dtype()  # else 0.5 would be cut to 0
    tensors = [
        x if isinstance(x, Tensor) else rushlight.tensor(x, dtype=dtype, device=device)
        for x in values
    ]
    return tuple(rushlight.broadcast_tensors(*tensors))


def _standard_normal(shape: Any, dtype: rushlight.dtype, device: rushlight.device) -> Tensor:
    return rushlight.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """From log-odds, or else from log-weights along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities the dtype's ``eps`` away from 0 and from 1."""
    eps = rushlight.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-odds, or else log-probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property(Generic[_Value]):
    """A property that is computed once, and recorded for backward even under ``no_grad``."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: Any, obj_type: Any = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with rushlight.enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value
