"""Bodies for complex operands, of the operators whose own hold for real numbers alone.

The inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.dispatch.operator import operators
from rushlight.ops import floats, logarithms, logic, trigonometry  # noqa: F401  (for their operators)
from rushlight.ops._loop import complex_bodies
from rushlight.ops.arithmetic import where
from rushlight.ops.complex_parts import join
from rushlight.tensors.tensor import Tensor

Body = Callable[..., Tensor]


def _body(name: str) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        complex_bodies[operators[f"aten.{name}"].loop.body] = body
        return body

    return register


def _scaled(z: Tensor, factor: float) -> Tensor:
    return join(z.real * factor, z.imag * factor)


def _turned(function: Callable[[Tensor], Tensor]) -> Body:
    """``-i * function(i * z)``, which makes a circular function hyperbolic, and the reverse."""

    def body(self: Tensor) -> Tensor:
        result = function(join(-self.imag, self.real))
        return join(result.imag, -result.real)

    return body


def _roots(z: Tensor) -> tuple[Tensor, Tensor]:
    """Of ``1 - z`` and of ``1 + z``."""
    return join(1 - z.real, -z.imag).sqrt(), join(1 + z.real, z.imag).sqrt()


@_body("asin")
def _asin(self: Tensor) -> Tensor:
    less, more = _roots(self)
    return join(self.real.atan2((less * more).real), (less.conj() * more).imag.asinh())


@_body("acos")
def _acos(self: Tensor) -> Tensor:
    less, more = _roots(self)
    return join(2 * less.real.atan2(more.real), (more.conj() * less).imag.asinh())


@_body("acosh")
def _acosh(self: Tensor) -> Tensor:
    angle = self.acos()
    return join(angle.imag.abs(), angle.real.copysign(self.imag))


@_body("atanh")
def _atanh(self: Tensor) -> Tensor:
    x, y = self.real.abs(), self.imag
    gap = (1 - x).hypot(y)
    real = (4 * (x / gap) / gap).log1p() / 4
    # Both are divided by the gap, which keeps the squares from overflowing.
    scale = 1 / gap.clamp(min=1)
    imag = (2 * y * scale).atan2((1 - x) * scale * (1 + x) - y * scale * y) / 2
    return join(real.copysign(self.real), imag)


@_body("logaddexp")
def _logaddexp(self: Tensor, other: Tensor) -> Tensor:
    is_larger = self.real > other.real
    large, small = where(is_larger, self, other), where(is_larger, other, self)
    return where(large.real == -math.inf, large, large + (small - large).exp().log1p())


_body("tan")(_turned(lambda z: z.tanh()))
_body("sinh")(_turned(lambda z: z.sin()))
_body("atan")(_turned(lambda z: z.atanh()))
_body("asinh")(_turned(lambda z: z.asin()))
_body("cosh")(lambda self: join(-self.imag, self.real).cos())
_body("log2")(lambda self: _scaled(self.log(), 1 / math.log(2)))
_body("log10")(lambda self: _scaled(self.log(), 1 / math.log(10)))
_body("exp2")(lambda self: _scaled(self, math.log(2)).exp())
_body("ldexp.Tensor")(lambda self, other: self * other.exp2())
_body("isinf")(lambda self: self.real.isinf() | self.imag.isinf())
_body("isfinite")(lambda self: self.real.isfinite() & self.imag.isfinite())
_body("asinh_backward.self")(lambda grad, self: grad / (1 + self * self).sqrt())
_body("acosh_backward.self")(lambda grad, self: grad / ((self - 1).sqrt() * (self + 1).sqrt()))
