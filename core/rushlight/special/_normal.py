"""The normal distribution, accurate in both tails. All of it rests on ``erfcx``."""

from __future__ import annotations

import math

from rushlight.ops._special import gaussian
from rushlight.ops.arithmetic import where
from rushlight.special import _fits
from rushlight.special._common import special
from rushlight.tensors.tensor import Tensor

_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(math.tau)
_BEYOND = 40  # exp(x ** 2 / 2) has overflowed here in every dtype


def _right_erfcx(size: Tensor) -> Tensor:
    return 1 / (1 + size * _fits.ERFCX(1 / (size + 3)))


@special("erfcx", backward=lambda grad, self, result: grad * _erfcx_slope(self, result))
def erfcx(self: Tensor) -> Tensor:
    """``exp(self ** 2) * erfc(self)``, which neither vanishes nor overflows on the right."""
    size = self.abs()
    right = _right_erfcx(size)
    return where(self < 0, 2 * gaussian(size.clamp(max=_BEYOND), 1) - right, right)


def _erfcx_slope(x: Tensor, result: Tensor) -> Tensor:
    return 2 * x * result - 2 / math.sqrt(math.pi)


def _tail(size: Tensor) -> tuple[Tensor, Tensor]:
    """The mass beyond ``size``: over ``exp(-size ** 2 / 2)``, and as it is."""
    scaled = 0.5 * _right_erfcx(size * _ROOT_HALF)
    return scaled, scaled * gaussian(size.clamp(max=_BEYOND), -0.5)


@special("ndtr", backward=lambda grad, self: grad * (-0.5 * self * self).exp() / _ROOT_TAU)
def ndtr(self: Tensor) -> Tensor:
    """The mass of the standard normal distribution below ``self``."""
    _, tail = _tail(self.abs())
    return where(self > 0, 1 - tail, tail)


def _log_ndtr_backward(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    # On the left the two terms of the exponent would cancel.
    is_left = self < 0
    left = 2 / erfcx(where(is_left, self, 0) * -_ROOT_HALF)
    right = where(is_left, 0, -0.5 * self * self - result).exp()
    return grad * where(is_left, left, right) / _ROOT_TAU


@special("log_ndtr", backward=_log_ndtr_backward)
def log_ndtr(self: Tensor) -> Tensor:
    """``log(ndtr(self))``, also where ``ndtr`` is too near 0 or 1 to tell."""
    scaled, tail = _tail(self.abs())
    return where(self > 0, (-tail).log1p(), scaled.log() - 0.5 * self * self)


@special("ndtri", backward=lambda grad, result: grad * _ROOT_TAU * (0.5 * result * result).exp())
def ndtri(self: Tensor) -> Tensor:
    """The quantile of the standard normal distribution: the inverse of ``ndtr``."""
    offset, tail = self - 0.5, self.minimum(1 - self)
    near = offset * _fits.QUANTILE_NEAR(offset * offset)
    radius = (-2 * tail.log()).sqrt()
    far = where(tail == 0, math.inf, radius * _fits.QUANTILE_FAR(radius.log()))
    return where(tail >= 0.25, near, where(offset < 0, -far, far))
