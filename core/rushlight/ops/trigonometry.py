"""Circular and hyperbolic functions, and their inverses, beyond those that are primitives."""

from __future__ import annotations

import math

from rushlight.ops._declare import synonyms
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.ops.elementary import analytic_function, polynomial, real_function
from rushlight.ops.floats import FORMATS
from rushlight.tensors.tensor import Tensor

# In every dtype, 1 is lost beside the exponential of the first, and beside the second's square.
_FAR, _HUGE = 20, 2.0**28


def _one_less_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)  # which does not cancel near 1


@analytic_function("tan", lambda grad, result: grad * (1 + result * result))
def tan(self: Tensor) -> Tensor:
    """The tangent."""
    return self.sin() / self.cos()


@analytic_function("asin", lambda grad, self: grad / _one_less_square(self).sqrt())
def asin(self: Tensor) -> Tensor:
    """The angle in [-pi/2, pi/2] whose sine this is."""
    return self.atan2(_one_less_square(self).sqrt())


@analytic_function("acos", lambda grad, self: -grad / _one_less_square(self).sqrt())
def acos(self: Tensor) -> Tensor:
    """The angle in [0, pi] whose cosine this is."""
    return _one_less_square(self).sqrt().atan2(self)


@analytic_function("atan", lambda grad, self: grad / (1 + self * self))
def atan(self: Tensor) -> Tensor:
    """The angle in [-pi/2, pi/2] whose tangent this is."""
    return self.atan2(self._full_like(1))


@analytic_function("sinh", lambda grad, self: grad * self.cosh())
def sinh(self: Tensor) -> Tensor:
    """The hyperbolic sine."""
    size = self.abs()
    rise = where(size > _FAR, size / 2, size).expm1()  # exp overflows before half of it does
    power = rise + 1
    return where(size > _FAR, 0.5 * power * power, 0.5 * (rise + rise / power)).copysign(self)


@analytic_function("cosh", lambda grad, self: grad * self.sinh())
def cosh(self: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    size = self.abs()
    power = where(size > _FAR, size / 2, size).exp()
    return where(size > _FAR, 0.5 * power * power, 0.5 * (power + 1 / power))


def _log_of_double_or(size: Tensor, excess: Tensor) -> Tensor:
    """``log1p(excess)``; but ``log(2 * size)`` where the square in ``excess`` might overflow."""
    logarithm = where(size > _HUGE, size - 1, excess).log1p()
    return where(size > _HUGE, logarithm + math.log(2), logarithm)


@analytic_function("asinh", lambda grad, self: grad / self.hypot(self._full_like(1)))
def asinh(self: Tensor) -> Tensor:
    """The inverse of ``sinh``."""
    size, square = self.abs(), self * self
    return _log_of_double_or(size, size + square / (1 + (1 + square).sqrt())).copysign(self)


@analytic_function("acosh", lambda grad, self: grad / ((self - 1) * (self + 1)).sqrt())
def acosh(self: Tensor) -> Tensor:
    """The inverse of ``cosh`` that is not negative."""
    excess = where(self < 1, math.nan, self - 1)
    return _log_of_double_or(self, excess + (excess * (self + 1)).sqrt())


@analytic_function("atanh", lambda grad, self: grad / _one_less_square(self))
def atanh(self: Tensor) -> Tensor:
    """The inverse of ``tanh``."""
    size = self.abs()
    return (0.5 * (2 * size / (1 - size)).log1p()).copysign(self)


def _sinc_backward(grad: Tensor, self: Tensor) -> Tensor:
    angle = math.pi * self
    is_near = angle.abs() < 1  # where the closed form cancels
    near, far = where(is_near, angle, 0), where(is_near, 1, angle)
    terms = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 10)]
    series = near * polynomial(near * near, terms)
    return grad * math.pi * where(is_near, series, (far.cos() - far.sin() / far) / far)


@analytic_function("sinc", _sinc_backward)
def sinc(self: Tensor) -> Tensor:
    """``sin(pi * self) / (pi * self)``, and 1 at zero."""
    return where(self == 0, 1, (math.pi * self).sin() / (math.pi * self))


@real_function("deg2rad", lambda grad: grad * (math.pi / 180))
def deg2rad(self: Tensor) -> Tensor:
    """From degrees to radians."""
    return self * (math.pi / 180)


@real_function("rad2deg", lambda grad: grad * (180 / math.pi))
def rad2deg(self: Tensor) -> Tensor:
    """From radians to degrees."""
    return self * (180 / math.pi)


@pointwise(
    "hypot(Tensor self, Tensor other) -> Tensor",
    accepts=FLOATING,
    backward={
        "self": lambda grad, self, result: grad * (self / result),
        "other": lambda grad, other, result: grad * (other / result),
    },
)
def hypot(self: Tensor, other: Tensor) -> Tensor:
    """``sqrt(self ** 2 + other ** 2)``, even where the squares would overflow or vanish."""
    reach = FORMATS[self.dtype].bias
    limit, step = 2.0 ** (reach * 4 // 10), 2.0 ** (reach * 7 // 10)
    size = self.abs().maximum(other.abs())
    scale = where(size > limit, 1 / step, where(size < 1 / limit, step, size._full_like(1)))
    length = ((self * scale).square() + (other * scale).square()).sqrt() / scale
    return where(self.isinf() | other.isinf(), math.inf, length)


for _inverse in (asin, acos, atan, asinh, acosh, atanh):
    synonyms(_inverse, "arc" + _inverse.name[1:])
