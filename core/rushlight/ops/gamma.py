"""The logarithm of the gamma function, and its derivatives.

All the coefficients come from the Bernoulli numbers, through the Euler-Maclaurin formula.
"""

from __future__ import annotations

import functools
import math

from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import INT_TO_FLOAT, promoted
from rushlight.ops.arithmetic import where
from rushlight.ops.elementary import polynomial, real_function
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor, extend

#: B(2), B(4) and so on.
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66),
    *(-691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330),
)
EULER = 0.5772156649015329
# The positive zero of digamma in two parts, of which every dtype holds the first exactly.
_ZERO_HEAD, _ZERO_TAIL = 187 / 128, 6.946449683623413e-4
_STIRLING_FROM = 8


def by_precision(x: Tensor, single: int, double: int) -> int:
    """How many terms or steps the dtype calls for."""
    return double if x.dtype is dtypes.float64 else single


def bernoulli_numbers(x: Tensor) -> list[tuple[int, float]]:
    """Each index with its number, as far as an asymptotic series for ``x`` needs them."""
    return [(2 * k, b) for k, b in enumerate(_BERNOULLI[: by_precision(x, 4, 10)], 1)]


def _zeta_tail(s: int, count: int) -> list[float]:
    """``c``, such that ``zeta(s, y) * y ** s`` nears ``y / (s - 1) + 1 / 2 + c(y ** -2) / y``."""
    pairs = enumerate(_BERNOULLI[:count], 1)
    return [b * math.comb(s + 2 * k - 2, 2 * k - 1) / (2 * k) for k, b in pairs]


@functools.cache
def _zeta_less_one(s: int) -> float:
    y = 20
    tail = [c / y ** (2 * k + 1) for k, c in enumerate(_zeta_tail(s, 10))]
    return math.fsum([*[n**-s for n in range(2, y)], math.fsum([y / (s - 1), 0.5, *tail]) / y**s])


def lgamma_from_two(t: Tensor) -> Tensor:
    """``lgamma(2 + t)`` for ``|t| <= 1 / 2``, by its Taylor series."""
    terms = [(-1) ** k * _zeta_less_one(k) / k for k in range(2, by_precision(t, 13, 27))]
    return t * polynomial(t, [1 - EULER, *terms])


def stirling_error(x: Tensor) -> Tensor:
    """``lgamma(x) - ((x - 1 / 2) * log(x) - x + log(2 * pi) / 2)``, for x of 8 or more."""
    inverse = 1 / x
    return inverse * polynomial(
        inverse * inverse, [b / (n * (n - 1)) for n, b in bernoulli_numbers(x)]
    )


def _from_nearest(x: Tensor) -> Tensor:
    """The exact distance from the nearest integer, which keeps a multiple of pi accurate."""
    return x - x.round()


@real_function("lgamma", lambda grad, self: grad * self.digamma())
def lgamma(self: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    is_reflected = self < -0.5
    x = where(is_reflected, -self, self)
    # Step from 2 + t to x. So the result keeps its relative accuracy at the zeros, 1 and 2.
    whole, t = x.round(), _from_nearest(x)
    steps = where(whole == 0, t.abs(), 1)
    for n in range(2, _STIRLING_FROM):
        steps = where(whole > n, steps * (t + n), steps)
    is_large = whole > _STIRLING_FROM
    logarithm = where(is_large, x, steps).log()
    near = lgamma_from_two(t) - where(whole < 2, t, 0).log1p()
    near = near + where(whole == 0, -logarithm, logarithm)
    far = (x - 0.5) * (logarithm - 1) + (stirling_error(x) + (math.log(2 * math.pi) - 1) / 2)
    direct = where(is_large, far, near)
    reflected = -(x * ((math.pi * t).sin().abs() / math.pi)).log() - direct
    is_pole = self.isinf() | (is_reflected & (t == 0))
    return where(is_pole, math.inf, where(is_reflected, reflected, direct))


@real_function("digamma", lambda grad, self: grad * self._polygamma(1))
def digamma(self: Tensor) -> Tensor:
    """The derivative of ``lgamma``."""
    x = where(self < 0, 1 - self, self)
    # Each term has its value at the zero taken from it, so that nothing cancels there.
    zero, shift = _ZERO_HEAD + _ZERO_TAIL, by_precision(x, 5, 8)
    gap, y, y0 = x - _ZERO_HEAD - _ZERO_TAIL, x + shift, zero + shift
    total = gap / y * (0.5 / y0)
    for k in reversed(range(shift)):
        total = total + gap / (x + k if k else x) * (1 / (zero + k))
    square, series = 1 / (y * y), bernoulli_numbers(x)
    bend_at_zero = sum([b / (n * y0**n) for n, b in series])
    bend = bend_at_zero - square * polynomial(square, [b / n for n, b in series])
    direct = where(x == math.inf, x, (gap / y0).log1p() + bend + total)
    angle = math.pi * _from_nearest(self)
    reflected = where(angle == 0, math.nan, direct - math.pi * angle.cos() / angle.sin())
    return where(self < 0, reflected, direct)


def _power(x: Tensor, n: int) -> Tensor:
    if n == 1:
        return x
    square = _power(x, n // 2).square()
    return square * x if n % 2 else square


def _scaled_zeta(n: int, x: Tensor) -> Tensor:
    """``n!`` times the sum of ``(x + k) ** -(n + 1)`` over k from 0, for x that is not negative."""
    # The factorial goes inside the powers, since alone it may overflow and they may vanish.
    root, shift = math.exp(math.lgamma(n + 1) / n), by_precision(x, 6, 12)
    inverse = 1 / (x + shift)
    tail = polynomial(inverse * inverse, _zeta_tail(n + 1, len(bernoulli_numbers(x))))
    total = _power(root * inverse, n) * (1 / n + inverse * (0.5 + inverse * tail))
    for k in reversed(range(shift)):
        inverse = 1 / (x + k)
        total = total + _power(root * inverse, n) * inverse
    return total


@pointwise(
    "_polygamma(Tensor self, int n) -> Tensor",
    promotion=INT_TO_FLOAT,
    node="PolygammaBackward0",
    backward={"self": lambda grad, self, n: grad * self._polygamma(n + 1)},
)
def _polygamma(self: Tensor, n: int) -> Tensor:
    if not n:
        return self.digamma()
    sign = 1 if n % 2 else -1
    # For a negative x, sum over all the integers k, and take away the terms below zero.
    t, direct = _from_nearest(self), _scaled_zeta(n, where(self < 0, 1 - self, self.abs()))
    periodic = _scaled_zeta(n, t.abs()) + sign * _scaled_zeta(n, 1 - t.abs())
    reflected = where(t < 0, sign * periodic, periodic) - sign * direct
    return sign * where(self < 0, reflected, direct)


def _order(n: int) -> int:
    if n < 0:
        raise RuntimeError(f"polygamma: the order must not be negative, got {n}")
    return n


@composite("polygamma(int n, Tensor self) -> Tensor")
def polygamma(n: int, self: Tensor) -> Tensor:
    """The derivative of order ``n`` of ``digamma``."""
    return self._polygamma(_order(n))


@composite("polygamma_(Tensor(a!) self, int n) -> Tensor(a!)")
def polygamma_(self: Tensor, n: int) -> Tensor:
    """The in-place form of ``polygamma``."""
    return self._polygamma_(_order(n))


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """``rushlight.polygamma(n, self)``."""
    return polygamma(n, self)


extend("polygamma", _polygamma_method)


@composite("mvlgamma(Tensor self, int p) -> Tensor", in_place=True)
def mvlgamma(self: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension ``p``."""
    if p < 1 or self.dtype is dtypes.bool_:
        raise RuntimeError(f"mvlgamma: expected numbers and a positive p, got {self.dtype} and {p}")
    dtype = promoted(self.dtype, INT_TO_FLOAT)
    halves = prims.iota(p, self.device).to(dtypes.widened(dtype)) / 2
    total = (self.unsqueeze(-1).to(halves.dtype) - halves).lgamma().sum(-1)
    return (total + p * (p - 1) / 4 * math.log(math.pi)).to(dtype)
