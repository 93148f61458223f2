"""Reverse-mode differentiation, as two dispatch layers and an engine."""

from rushlight.autograd import _methods, _recording  # noqa: F401  (they install themselves)
from rushlight.autograd._engine import backward, grad
from rushlight.autograd.function import Function
from rushlight.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
