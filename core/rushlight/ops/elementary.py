"""Exponentials, logarithms, roots, trigonometry and rounding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator
from rushlight.ops import prims
from rushlight.ops._declare import Declare, synonyms
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import ANY, FLOATING, INT_TO_FLOAT, NUMERIC, REAL
from rushlight.ops.arithmetic import where, zero_gradient
from rushlight.tensors.tensor import Tensor


def real_function(name: str, backward: Callable[..., Tensor], **options: Any) -> Declare:
    """A function of one real number, for which integers are promoted."""
    schema = f"{name}(Tensor self) -> Tensor"
    options = {"accepts": REAL} | options
    return pointwise(schema, promotion=INT_TO_FLOAT, backward={"self": backward}, **options)


def analytic_function(name: str, backward: Callable[..., Tensor]) -> Declare:
    """The same for a function that takes complex numbers too."""
    return real_function(name, backward, accepts=ANY)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule, from two or more coefficients of which the constant is the first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _function(primitive: Operator, backward: Callable[..., Tensor]) -> Operator:
    """The operator that is a primitive, once integers have been promoted."""

    def body(self: Tensor) -> Tensor:
        return primitive(self)

    body.__doc__ = primitive.__doc__
    return analytic_function(primitive.name, backward)(body)


def _gaussian(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * (-x * x).exp()


exp = _function(prims.exp, lambda grad, result: grad * result)
expm1 = _function(prims.expm1, lambda grad, result: grad * (result + 1))
log = _function(prims.log, lambda grad, self: grad / self)
log1p = _function(prims.log1p, lambda grad, self: grad / (self + 1))
sqrt = _function(prims.sqrt, lambda grad, result: grad / (2 * result))
sin = _function(prims.sin, lambda grad, self: grad * self.cos())
cos = _function(prims.cos, lambda grad, self: grad * -self.sin())
tanh = _function(prims.tanh, lambda grad, result: grad * (1 - result * result))
erf = _function(prims.erf, lambda grad, self: grad * _gaussian(self))
erfc = _function(prims.erfc, lambda grad, self: grad * -_gaussian(self))


@pointwise(
    "rsqrt(Tensor self) -> Tensor",
    promotion=INT_TO_FLOAT,
    backward={"self": lambda grad, result: -0.5 * grad * (result * result * result)},
)
def rsqrt(self: Tensor) -> Tensor:
    """``1 / sqrt(self)``."""
    return 1 / self.sqrt()


def _inverse_square(y: Tensor, x: Tensor) -> Tensor:
    """One over the squared distance from the origin; zero there, where the angle has no slope."""
    square = y * y + x * x
    return where(square == 0, 0, 1 / where(square == 0, 1, square))


@pointwise(
    "atan2(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    backward={
        "self": lambda grad, self, other: grad * other * _inverse_square(self, other),
        "other": lambda grad, self, other: -grad * self * _inverse_square(self, other),
    },
)
def atan2(self: Tensor, other: Tensor) -> Tensor:
    """The angle of the point with height ``self`` and abscissa ``other``."""
    return prims.atan2(self, other)


def _rounding(name: str, doc: str, rule: Callable[[Tensor], Tensor]) -> Operator:
    def body(self: Tensor) -> Tensor:
        return rule(self) if self.dtype._is_inexact else self

    body.__doc__ = doc
    derivative = Derivative(self=zero_gradient)
    return pointwise(f"{name}(Tensor self) -> Tensor", accepts=NUMERIC, derivative=derivative)(body)


floor = _rounding("floor", "Round down.", prims.floor)
ceil = _rounding("ceil", "Round up.", lambda x: -(-x).floor())
trunc = _rounding("trunc", "Round towards zero.", lambda x: where(x < 0, x.ceil(), x.floor()))
round = _rounding("round", "Round to the nearest integer, and halves to even.", prims.round)


@pointwise(
    "round.decimals(Tensor self, *, int decimals) -> Tensor",
    accepts=FLOATING,
    derivative=Derivative("RoundBackward1", self=zero_gradient),
)
def _round_decimals(self: Tensor, decimals: int) -> Tensor:
    """Round to that many decimal places; if negative, to tens, hundreds and so on."""
    scale = float(f"1e{abs(decimals)}")
    return (self / scale).round() * scale if decimals < 0 else (self * scale).round() / scale


@pointwise(
    "frac(Tensor self) -> Tensor", accepts=FLOATING, derivative=Derivative(self=lambda grad: grad)
)
def frac(self: Tensor) -> Tensor:
    """``self - trunc(self)``."""
    return self - self.trunc()


synonyms(atan2, "arctan2")
synonyms(trunc, "fix")
