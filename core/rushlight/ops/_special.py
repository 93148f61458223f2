"""Default decompositions of the functions that array libraries tend to lack."""

from __future__ import annotations

import math

from rushlight.tensors.dtypes import float64
from rushlight.tensors.tensor import Tensor

# The series converges quickly below this size of argument, and the continued fraction above it.
_SWITCH = 1.5


def _erf_series(x: Tensor) -> Tensor:
    """``2 / sqrt(pi) * exp(-x^2) * sum(2^n x^(2n+1) / (2n+1)!!)``, whose terms do not cancel."""
    double_square, total = 2 * x * x, x * 0 + 1
    for n in range(24 if x.dtype is float64 else 14, 0, -1):
        total = 1 + total * double_square / (2 * n + 1)
    return 2 / math.sqrt(math.pi) * x * (-x * x).exp() * total


def _erfc_fraction(x: Tensor) -> Tensor:
    """The even part of Laplace's continued fraction, for positive x."""
    square = x * x
    depth = 52 if x.dtype is float64 else 12
    denominator = square + (2 * depth + 0.5)
    for n in range(depth, 0, -1):
        denominator = square + (2 * n - 1.5) - n * (n - 0.5) / denominator
    return x * (-square).exp() / (math.sqrt(math.pi) * denominator)


def _both(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    near = _erf_series(x.clamp(-_SWITCH, _SWITCH))
    return x.abs() < _SWITCH, near, _erfc_fraction(x.abs().clamp(_SWITCH, 30))


def erf(x: Tensor) -> Tensor:
    is_near, near, tail = _both(x)
    return near.where(is_near, (1 - tail).where(x > 0, tail - 1))


def erfc(x: Tensor) -> Tensor:
    is_near, near, tail = _both(x)
    return (1 - near).where(is_near, tail.where(x > 0, 2 - tail))
