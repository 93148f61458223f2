"""The inverse of the error function, and the modified Bessel functions of the first kind."""

from __future__ import annotations

import math

from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.ops.elementary import polynomial, real_function
from rushlight.ops.gamma import by_precision
from rushlight.tensors.tensor import Tensor

_WINITZKI = 0.147  # the constant of his approximation to erf, whose inverse is good to 0.2%


def _inverse_slope(x: Tensor) -> Tensor:
    """One over the derivative of ``erf``."""
    return math.sqrt(math.pi) / 2 * (x * x).exp()


@real_function("erfinv", lambda grad, result: grad * _inverse_slope(result))
def erfinv(self: Tensor) -> Tensor:
    """The inverse of ``erf``."""
    y = self.abs()
    depth = -((1 - y) * (1 + y)).log()
    middle = 2 / (math.pi * _WINITZKI) - depth / 2
    x = (depth / (_WINITZKI * ((middle * middle + depth / _WINITZKI).sqrt() + middle))).sqrt()
    x = where(y < 2**-4, math.sqrt(math.pi) / 2 * y, x)
    for _ in range(by_precision(y, 1, 2)):
        # Four terms of the inverse's Taylor series about erf(x), of which Newton's step is one.
        u = where(y < 0.5, y - x.erf(), x.erfc() - (1 - y)) * _inverse_slope(x)
        square = x * x
        x = x + u * (1 + u * (x + u * ((1 + 4 * square) / 3 + u * x * (7 / 6 + 2 * square))))
    return where(y == 1, math.inf, x).copysign(self)


def bessel_i(order: int, x: Tensor, is_scaled: bool = False) -> Tensor:
    """For order 0 or 1: the power series up to a switch, and the asymptotic one beyond it."""
    size, switch = x.abs(), by_precision(x, 9, 20)
    near = x._full_like(1)
    for k in range(by_precision(x, 16, 34), 0, -1):
        near = 1 + near * (x * x * (0.25 / (k * (k + order))))
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, by_precision(x, 10, 22)):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = polynomial(1 / size, terms) / size.sqrt()
    if is_scaled:
        near = near * (-size).exp()
    else:
        root = (size / 2).exp()  # the whole exponential would overflow before the result does
        far = where(root.isinf(), root, far * root * root)
    if order:
        near, far = near * x / 2, far.copysign(x)
    return where(size > switch, far, near)


def i1_slope(x: Tensor, i0: Tensor, i1: Tensor) -> Tensor:
    """The derivative of ``i1``, scaled as the two values are."""
    return i0 - where(x == 0, 0.5, i1 / where(x == 0, 1, x))


def _i1_backward(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * i1_slope(self, self.i0(), result)


@real_function("special_i1", _i1_backward, variants="", in_place=False, accepts=FLOATING)
def _i1(self: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order one."""
    return bessel_i(1, self)


@real_function("i0", lambda grad, self: grad * _i1(self), accepts=FLOATING)
def i0(self: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order zero."""
    return bessel_i(0, self)
