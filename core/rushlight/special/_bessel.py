"""The Bessel functions of orders 0 and 1, and Airy's function.

Near zero each is its power series. Further out it is a wave or an exponential, times an envelope
that varies slowly enough for a short Chebyshev series.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.ops.arithmetic import where
from rushlight.ops.elementary import polynomial
from rushlight.ops.gamma import EULER, by_precision
from rushlight.ops.special_functions import bessel_i, i1_slope
from rushlight.special import _fits
from rushlight.special._common import special
from rushlight.tensors.tensor import Tensor

# Where the envelopes take over. Beyond these the terms of the power series cancel.
_WAVE_FROM, _DECAY_FROM = 3, 1
_HANKEL = (
    (_fits.HANKEL_0_REAL, _fits.HANKEL_0_IMAGINARY),
    (_fits.HANKEL_1_REAL, _fits.HANKEL_1_IMAGINARY),
)


def _series(order: int, sign: int, x: Tensor, weight: Callable[[int], float]) -> Tensor:
    """That of J if the sign is -1 and of I if it is 1, with a weight on each term."""
    count = by_precision(x, 10, 15) if sign < 0 else by_precision(x, 7, 11)
    terms = [
        weight(k) * (sign / 4) ** k / (math.factorial(k) * math.factorial(k + order))
        for k in range(count)
    ]
    total = polynomial(x * x, terms)
    return 0.5 * x * total if order else total


def _digamma(n: int) -> float:
    return math.fsum([-EULER, *[1 / k for k in range(1, n)]])


def _second_kind(order: int, sign: int, x: Tensor) -> Tensor:
    """Near zero: ``pi / 2 * Y`` if the sign is -1, and ``(-1) ** (order + 1) * K`` if it is 1."""

    def weight(k: int) -> float:
        return math.log(2) + (_digamma(k + 1) + _digamma(k + order + 1)) / 2

    total = x.log() * _series(order, sign, x, lambda k: 1) - _series(order, sign, x, weight)
    return where(x == 0, 0, total) + sign / x.abs() if order else total


def _hankel(order: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """J and Y far from zero. The envelope holds the phase shift, so the angle stays exact."""
    real, imaginary = [fit(1 / x) / x.sqrt() for fit in _HANKEL[order]]
    cos, sin = x.cos(), x.sin()
    return real * cos - imaginary * sin, real * sin + imaginary * cos


def _j(order: int, x: Tensor) -> Tensor:
    far, _ = _hankel(order, x.abs())
    far = where(x < 0, -far, far) if order else far
    return where(x.abs() < _WAVE_FROM, _series(order, -1, x, lambda k: 1), far)


def _y(order: int, x: Tensor) -> Tensor:
    return where(x < _WAVE_FROM, 2 / math.pi * _second_kind(order, -1, x), _hankel(order, x)[1])


def _k(order: int, x: Tensor, is_scaled: bool) -> Tensor:
    near = _second_kind(order, 1, x) * (1 if order else -1)
    far = (_fits.K0, _fits.K1)[order](1 / (x + 1)) / x.sqrt()
    if is_scaled:
        return where(x < _DECAY_FROM, near * x.exp(), far)
    return where(x < _DECAY_FROM, near, far * (-x).exp())


@special("bessel_j0")
def bessel_j0(self: Tensor) -> Tensor:
    """The Bessel function of the first kind and of order 0."""
    return _j(0, self)


@special("bessel_j1")
def bessel_j1(self: Tensor) -> Tensor:
    """The Bessel function of the first kind and of order 1."""
    return _j(1, self)


@special("bessel_y0")
def bessel_y0(self: Tensor) -> Tensor:
    """The Bessel function of the second kind and of order 0."""
    return _y(0, self)


@special("bessel_y1")
def bessel_y1(self: Tensor) -> Tensor:
    """The Bessel function of the second kind and of order 1."""
    return _y(1, self)


@special("spherical_bessel_j0", "x")
def spherical_bessel_j0(x: Tensor) -> Tensor:
    """``sin(x) / x``, with its limits at zero and at infinity."""
    return where(x == 0, 1, where(x.isinf(), 0, x.sin() / x))


def _i0e_backward(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (i1e(self) - self.sign() * result)


@special("i0e", backward=_i0e_backward)
def i0e(self: Tensor) -> Tensor:
    """``exp(-abs(self)) * i0(self)``, which does not overflow."""
    return bessel_i(0, self, is_scaled=True)


def _i1e_backward(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (i1_slope(self, i0e(self), result) - self.sign() * result)


@special("i1e", backward=_i1e_backward)
def i1e(self: Tensor) -> Tensor:
    """``exp(-abs(self)) * i1(self)``, which does not overflow."""
    return bessel_i(1, self, is_scaled=True)


@special("modified_bessel_i0")
def modified_bessel_i0(self: Tensor) -> Tensor:
    """``i0``, without a gradient."""
    return bessel_i(0, self)


@special("modified_bessel_i1")
def modified_bessel_i1(self: Tensor) -> Tensor:
    """``i1``, without a gradient."""
    return bessel_i(1, self)


@special("modified_bessel_k0")
def modified_bessel_k0(self: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and of order 0."""
    return _k(0, self, is_scaled=False)


@special("modified_bessel_k1")
def modified_bessel_k1(self: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and of order 1."""
    return _k(1, self, is_scaled=False)


@special("scaled_modified_bessel_k0", "x")
def scaled_modified_bessel_k0(x: Tensor) -> Tensor:
    """``exp(x) * modified_bessel_k0(x)``, which does not vanish."""
    return _k(0, x, is_scaled=True)


@special("scaled_modified_bessel_k1", "x")
def scaled_modified_bessel_k1(x: Tensor) -> Tensor:
    """``exp(x) * modified_bessel_k1(x)``, which does not vanish."""
    return _k(1, x, is_scaled=True)


@special("airy_ai", "x")
def airy_ai(x: Tensor) -> Tensor:
    """The solution of ``y'' = x * y`` that decays to the right."""
    root = x.abs().sqrt()
    zeta = x.abs() * root / 1.5
    right = _fits.AIRY_DECAY(1 / (zeta + 1)) * (-zeta).exp()
    real, imaginary = _fits.AIRY_WAVE_REAL(1 / zeta), _fits.AIRY_WAVE_IMAGINARY(1 / zeta)
    far = where(x > 0, right, real * zeta.cos() - imaginary * zeta.sin()) / root.sqrt()
    near = _fits.AIRY_NEAR
    return where((x >= near.low) & (x <= near.high), near(x), far)
