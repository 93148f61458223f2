"""Default decompositions of the functions that array libraries tend to lack."""

from __future__ import annotations

import math

from rushlight.tensors.dtypes import float64, widened
from rushlight.tensors.tensor import Tensor

# The series serves below this size of argument, and the continued fraction above it. For erfc the
# switch comes early, at the price of a deeper fraction, because 1 - erf(x) soon cancels.
_ERF_SWITCH, _ERFC_SWITCH = 1.5, 0.625


def _erf_series(x: Tensor) -> Tensor:
    """``2 / sqrt(pi) * exp(-x^2) * sum(2^n x^(2n+1) / (2n+1)!!)``, whose terms do not cancel."""
    double_square, total = 2 * x * x, x * 0 + 1
    for n in range(24 if x.dtype is float64 else 14, 0, -1):
        total = 1 + total * double_square / (2 * n + 1)
    return 2 / math.sqrt(math.pi) * x * (-x * x).exp() * total


def gaussian(x: Tensor, scale: float) -> Tensor:
    """``exp(scale * x ** 2)``, for x from 0 to 64 and a scale whose size is a power of 2."""
    # exp would magnify the rounding of a large square, so take out a part that squares exactly.
    head = (x * 64).floor() / 64
    return (scale * head * head).exp() * (scale * (x - head) * (x + head)).exp()


def _erfc_fraction(x: Tensor, least: float) -> Tensor:
    """The even part of Laplace's continued fraction, for x of at least ``least``."""
    square = x * x
    depth = math.ceil((117 if x.dtype is float64 else 27) / least**2)
    denominator = square + (2 * depth + 0.5)
    for n in range(depth, 0, -1):
        denominator = square + (2 * n - 1.5) - n * (n - 0.5) / denominator
    return x * gaussian(x, -1) / (math.sqrt(math.pi) * denominator)


def _both(x: Tensor, switch: float) -> tuple[Tensor, Tensor, Tensor]:
    x = x.to(widened(x.dtype))
    near = _erf_series(x.clamp(-switch, switch))
    return x.abs() < switch, near, _erfc_fraction(x.abs().clamp(switch, 30), switch)


def erf(x: Tensor) -> Tensor:
    is_near, near, tail = _both(x, _ERF_SWITCH)
    return near.where(is_near, (1 - tail).where(x > 0, tail - 1)).to(x.dtype)


def erfc(x: Tensor) -> Tensor:
    is_near, near, tail = _both(x, _ERFC_SWITCH)
    return (1 - near).where(is_near, tail.where(x > 0, 2 - tail)).to(x.dtype)
