"""Hurwitz's zeta function: a few of its terms, and the rest by the Euler-Maclaurin formula."""

from __future__ import annotations

import math
from typing import NoReturn

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops.arithmetic import BOTH, where
from rushlight.ops.gamma import bernoulli_numbers, by_precision
from rushlight.special._common import widened_pair
from rushlight.tensors.tensor import Tensor


@pointwise("_positive_zeta(Tensor s, Tensor q) -> Tensor")
def _positive_zeta(s: Tensor, q: Tensor) -> Tensor:
    shift = by_precision(q, 5, 8)
    y = q + shift
    inverse, tail = 1 / y, q._full_like(0)
    for n, number in reversed(bernoulli_numbers(q)):
        growth = (s + (n - 1)) * inverse * ((s + n) * inverse)
        tail = number / math.factorial(n) + growth * tail
    # One power short, since the whole may vanish long before the sum does.
    power = y.pow(1 - s)
    total = where(power == 0, 0, power * (1 / (s - 1) + inverse * (0.5 + s * inverse * tail)))
    for k in reversed(range(shift)):
        total = total + (q + k).pow(-s)
    return total


@pointwise("_joined_zeta(Tensor s, Tensor q, Tensor above, Tensor below) -> Tensor")
def _joined_zeta(s: Tensor, q: Tensor, above: Tensor, below: Tensor) -> Tensor:
    """From the sums of the sizes of the terms on either side of zero."""
    reflected = where(s == s.floor(), above + where(s % 2 == 0, below, -below), math.nan)
    value = where(q > 0, above, where(q == q.floor(), math.inf, reflected))
    return where(s == 1, math.inf, where(s > 1, value, math.nan))


def _not_differentiable(grad: Tensor) -> NoReturn:
    raise NotImplementedError("zeta has no derivative for its first argument")


def _shift_backward(grad: Tensor, self: Tensor | float, other: Tensor) -> Tensor:
    return grad * -(self * zeta(self + 1.0, other))


@composite(
    "special_zeta(Tensor self, Tensor other) -> Tensor",
    variants="",
    numbers=BOTH,
    derivative=Derivative(self=_not_differentiable, other=_shift_backward),
)
def zeta(self: Tensor | float, other: Tensor | float) -> Tensor:
    """The sum of ``(other + k) ** -self`` over k from 0."""
    s, q, dtype = widened_pair("zeta", self, other)
    # Three launches of one kernel, which would otherwise be thrice as long.
    above = below = _positive_zeta(s, where(q > 0, q, q - q.floor()))
    if isinstance(other, Tensor) or other <= 0:
        below = _positive_zeta(s, (q.ceil() - q).abs()) - _positive_zeta(s, (1 - q).abs())
    return _joined_zeta(s, q, above, below).to(dtype)
