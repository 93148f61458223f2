"""Logarithms and powers in other bases, and arithmetic on logarithms."""

from __future__ import annotations

import math

from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING, INEXACT, INT_TO_FLOAT, REAL
from rushlight.ops.arithmetic import either_number, where
from rushlight.ops.elementary import analytic_function
from rushlight.ops.floats import times_power_of_two
from rushlight.tensors.tensor import Tensor

_LN2, _LN10 = math.log(2), math.log(10)
# log10(2) in two parts. The first is short, so that an exponent times it is exact.
_LOG10_2_HEAD, _LOG10_2_TAIL = 1233 / 4096, 4.605038981195214e-06


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest whole power of 2, and the natural logarithm of the factor that is left.

    With these the powers of a base get exact logarithms, as they do not from ``log(x) / log(b)``.
    """
    mantissa, exponent = x._frexp()
    is_low = mantissa < math.sqrt(0.5)
    power = where(is_low, exponent - 1, exponent).to(x.dtype)
    return power, where(is_low, 2 * mantissa, mantissa).log()


@analytic_function("log2", lambda grad, self: grad / (self * _LN2))
def log2(self: Tensor) -> Tensor:
    """The logarithm to base 2."""
    power, rest = _split(self)
    return power + rest * (1 / _LN2)


@analytic_function("log10", lambda grad, self: grad / (self * _LN10))
def log10(self: Tensor) -> Tensor:
    """The logarithm to base 10."""
    power, rest = _split(self)
    return power * _LOG10_2_HEAD + (power * _LOG10_2_TAIL + rest * math.log10(math.e))


@analytic_function("exp2", lambda grad, result: grad * result * _LN2)
def exp2(self: Tensor) -> Tensor:
    """``2 ** self``."""
    return times_power_of_two(self._full_like(1), self, factors=2)


def _gap(x: Tensor, y: Tensor) -> Tensor:
    return where(x == y, 0, -(x - y).abs())  # equal infinities have no difference


@pointwise(
    "logaddexp(Tensor self, Tensor other) -> Tensor",
    accepts=INEXACT,
    in_place=False,
    backward={
        "self": lambda grad, self, other: grad * (self - other).sigmoid(),
        "other": lambda grad, self, other: grad * (other - self).sigmoid(),
    },
)
def logaddexp(self: Tensor, other: Tensor) -> Tensor:
    """``log(exp(self) + exp(other))``, without overflow."""
    return self.maximum(other) + _gap(self, other).exp().log1p()


@pointwise(
    "logaddexp2(Tensor self, Tensor other) -> Tensor",
    accepts=FLOATING,
    in_place=False,
    backward={
        "self": lambda grad, self, other: grad * ((self - other) * _LN2).sigmoid(),
        "other": lambda grad, self, other: grad * ((other - self) * _LN2).sigmoid(),
    },
)
def logaddexp2(self: Tensor, other: Tensor) -> Tensor:
    """``log2(2 ** self + 2 ** other)``, without overflow."""
    return self.maximum(other) + _gap(self, other).exp2().log1p() / _LN2


def _logit_backward(grad: Tensor, self: Tensor, eps: Tensor | None) -> Tensor:
    slope = where((self < 0) | (self > 1), math.nan, grad / (self * (1 - self)))
    return slope if eps is None else where((eps >= 0) & ((self < eps) | (self > 1 - eps)), 0, slope)


@pointwise(
    "logit(Tensor self, float? eps=None) -> Tensor",
    promotion=INT_TO_FLOAT,
    accepts=REAL,
    backward={"self": _logit_backward},
)
def logit(self: Tensor, eps: Tensor | None) -> Tensor:
    """The inverse of ``sigmoid``, after clamping to [eps, 1 - eps] if ``eps`` is given."""
    if eps is not None:
        self = where(self < eps, eps, self.minimum(1 - eps))
    return (self / (1 - self)).log()


@pointwise(
    "xlogy.Tensor(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    accepts=REAL,
    backward={
        "self": lambda grad, self, other: grad.xlogy(where((self == 0) & (other <= 0), 1, other)),
        "other": lambda grad, self, other: grad * self / other,
    },
    **either_number("xlogy"),
)
def xlogy(self: Tensor, other: Tensor) -> Tensor:
    """``self * log(other)``, but zero where ``self`` is, unless ``other`` is NaN."""
    return where((self == 0) & ~other.isnan(), 0, self * other.log())
