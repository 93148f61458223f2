"""The regularized incomplete gamma functions, P and Q.

Three expansions share the plane, so that each needs only a fixed number of terms: a power series
for small x, Legendre's continued fraction for large x, and Temme's for x near a large a.
"""

from __future__ import annotations

import functools
import math
from typing import NoReturn

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import common_dtype
from rushlight.ops.arithmetic import where
from rushlight.ops.elementary import polynomial
from rushlight.ops.gamma import by_precision, lgamma_from_two, stirling_error
from rushlight.tensors.tensor import Tensor

_LARGE_A, _SMALL_X = 12, 1.5


def _deviance(a: Tensor, x: Tensor) -> Tensor:
    """``x / a - 1 - log(x / a)``, by a series where that would cancel."""
    excess, s = (x - a) / a, (x - a) / a / (1 + x / a)
    odd = polynomial(s * s, [2 / (2 * k + 3) for k in range(by_precision(a, 7, 16))])
    return where(s.abs() < 1 / 3, s * (excess - s * s * odd), excess - (x / a).log())


def _lower_series(a: Tensor, x: Tensor) -> Tensor:
    """P over ``x ** a * exp(-x) / gamma(a + 1)``."""
    total = x._full_like(1)
    for n in range(by_precision(a, 24, 44), 0, -1):
        total = 1 + total * x / (a + n)
    return total


def _upper_fraction(a: Tensor, x: Tensor) -> Tensor:
    """``x ** a * exp(-x) / gamma(a)`` over Q."""
    depth, gap = by_precision(a, 14, 56), x - a
    denominator = gap + (2 * depth + 1)
    for n in range(depth, 0, -1):
        denominator = gap + (2 * n - 1) + n * ((a - n) / denominator)
    return denominator


def _upper_for_small_a(a: Tensor, x: Tensor) -> Tensor:
    """Q for a up to 1 / 2 and small x, where ``1 - P`` would cancel."""
    total = x._full_like(0)
    for n in range(by_precision(a, 12, 21), 0, -1):
        total = (total + (-1) ** n / math.factorial(n) / (a + n)) * x
    exponent = a * x.log() - (lgamma_from_two(a) - a.log1p())
    return -exponent.expm1() - exponent.exp() * a * total


@functools.cache
def _temme_coefficients(count: int) -> list[float]:
    """The Taylor series of ``eta / mu``, where ``eta ** 2 / 2 = mu - log(1 + mu)``."""
    mu = [0.0, 1.0]  # term by term from mu * mu' = eta * (1 + mu)
    for m in range(2, count + 1):
        cross = math.fsum([j * mu[j] * mu[m + 1 - j] for j in range(2, m)])
        mu.append((mu[m - 1] - cross) / (m + 1))
    quotient = [1.0]
    for m in range(1, count):
        quotient.append(-math.fsum([mu[j + 1] * quotient[m - j] for j in range(1, m + 1)]))
    return quotient


def _temme_sum(a: Tensor, eta: Tensor) -> Tensor:
    """What Q exceeds the normal tail by, over ``exp(-a * eta ** 2 / 2) / sqrt(2 * pi * a)``."""
    series, inverse = _temme_coefficients(by_precision(a, 14, 28)), 1 / a
    total = last = before = a._full_like(0)
    for m in reversed(range(1, len(series))):
        last, before = series[m] + (m + 1) * inverse * before, last
        total = total * eta + last
    return total / (1 + before * inverse)


def _not_differentiable(grad: Tensor) -> NoReturn:
    raise NotImplementedError("igamma and igammac have no derivative for their first argument")


def _backward(grad: Tensor, self: Tensor, other: Tensor, sign: int) -> Tensor:
    return grad * sign * ((self - 1).xlogy(other) - other - self.lgamma()).exp()


# The sign is 1 for P and -1 for Q. It is a launch argument, so that one long kernel serves both.
@pointwise(
    "_incomplete_gamma(Tensor self, Tensor other, SymInt sign) -> Tensor",
    variants="",
    in_place=False,
    derivative=Derivative("IgammaBackward0", self=_not_differentiable, other=_backward),
)
def _incomplete_gamma(self: Tensor, other: Tensor, sign: Tensor) -> Tensor:
    a, x = self, other
    is_large, deviance = a >= _LARGE_A, _deviance(a, x)
    # x ** a * exp(-x) / gamma(a + 1)
    exponent = where(
        is_large, -a * deviance - stirling_error(a), a * x.log() - x - (a + 1).lgamma()
    )
    spread = math.sqrt(2 * math.pi) * a.sqrt()
    weight = exponent.exp() / where(is_large, spread, 1)

    # Find one of the two tails, the lesser if there is much between them.
    is_lower = (x < a) | (x < _SMALL_X)
    tail = weight * where(is_lower, _lower_series(a, x), a / _upper_fraction(a, x))
    eta = (2 * deviance).sqrt()
    correction = (-a * deviance).exp() / spread * _temme_sum(a, where(is_lower, -eta, eta))
    uniform = 0.5 * (a * deviance).sqrt().erfc() + where(is_lower, -correction, correction)
    tail = where(is_large & (eta <= 1), uniform, tail)
    tail = where((x == 0) | (a == 0) | x.isinf() | a.isinf() | deviance.isinf() & is_large, 0, tail)
    is_lower, wants_lower = is_lower & (a != 0), sign > 0

    result = where(is_lower == wants_lower, tail, 1 - tail)
    is_small = (a <= 0.5) & is_lower & (x > 0) & ~wants_lower
    result = where(is_small, _upper_for_small_a(a, x), result)
    is_defined = (a >= 0) & (x >= 0) & ~((a == x) & ((a == 0) | a.isinf()))
    return where(is_defined, result, math.nan)


def _tail(name: str, sign: int, doc: str) -> Operator:
    def body(self: Tensor, other: Tensor) -> Tensor:
        if not (dtype := common_dtype((self, other))).is_floating_point:
            raise NotImplementedError(f"{name}: not implemented for {dtype}")
        return _incomplete_gamma.call(self, other, sign)

    body.__doc__ = doc
    return composite(f"{name}(Tensor self, Tensor other) -> Tensor", in_place=True)(body)


igamma = _tail("igamma", 1, "The mass below ``other`` of the gamma distribution of shape ``self``.")
igammac = _tail("igammac", -1, "``1 - igamma(self, other)``, accurately.")
