"""Products with a logarithm, which are zero wherever the factor is."""

from __future__ import annotations

import math

from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING, INT_TO_FLOAT
from rushlight.ops.arithmetic import either_number, where
from rushlight.special._common import special
from rushlight.tensors.tensor import Tensor


@special("entr", backward=lambda grad, self: grad * -(1 + self.log()))
def entr(self: Tensor) -> Tensor:
    """``-self * log(self)``: zero at zero, and minus infinity below it."""
    return where(self < 0, -math.inf, where(self == 0, 0, -self * self.log()))


def _factor_backward(grad: Tensor, self: Tensor, other: Tensor) -> Tensor:
    return xlog1py(grad, where((self == 0) & (other <= -1), 0, other))


@pointwise(
    "special_xlog1py(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    accepts=FLOATING,
    variants="",
    in_place=False,
    backward={
        "self": _factor_backward,
        "other": lambda grad, self, other: grad * self / (other + 1),
    },
    **either_number("xlog1py"),
)
def xlog1py(self: Tensor, other: Tensor) -> Tensor:
    """``self * log1p(other)``, but zero where ``self`` is, unless ``other`` is NaN."""
    return where((self == 0) & ~other.isnan(), 0, self * other.log1p())
