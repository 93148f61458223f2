"""Operators on how floats are represented: signs, exponents, neighbours, infinities and NaN."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING, INT_TO_FLOAT, NONE, common_dtype
from rushlight.ops.arithmetic import where, zero_gradient
from rushlight.ops.complex_parts import join, view_as_real
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

_INTEGERS = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


class Format(NamedTuple):
    """The fields of a dtype that bodies compute in."""

    fraction_bits: int
    bias: int  # which is also the greatest exponent


FORMATS = {dtypes.float32: Format(23, 127), dtypes.float64: Format(52, 1023)}


def _bits(x: Tensor) -> Tensor:
    return prims.bitcast(x, _INTEGERS[x.dtype.itemsize])


@pointwise("signbit(Tensor self) -> Tensor", in_place=False, derivative=CONSTANT)
def signbit(self: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return (_bits(self) if self.is_floating_point() else self) < 0


@pointwise(
    "copysign.Tensor(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    numbers=("other",),
    backward={
        "self": lambda grad, self, result: grad * (self.sign() * result.sign()),
        "other": zero_gradient,
    },
)
def copysign(self: Tensor, other: Tensor) -> Tensor:
    """The magnitude of ``self`` with the sign bit of ``other``."""
    sign = -1 << 8 * self.dtype.itemsize - 1
    return prims.bitcast(_bits(self) & ~sign | _bits(other) & sign, self.dtype)


@pointwise(
    "_frexp(Tensor self) -> (Tensor mantissa, Tensor exponent)",
    in_place=False,
    accepts=FLOATING,
    derivative=Derivative("FrexpBackward0", self=lambda grad, exponent: grad.ldexp(-exponent)),
)
def _frexp(self: Tensor) -> tuple[Tensor, Tensor]:
    width, bias = FORMATS[self.dtype]
    is_subnormal = self.abs() < dtypes.finfo(self.dtype).tiny
    bits = _bits(where(is_subnormal, self * 2.0**width, self))
    exponent = (bits >> width & 2 * bias + 1) - (bias - 1)
    mantissa = prims.bitcast(bits - (exponent << width), self.dtype)
    exponent = where(is_subnormal, exponent - width, exponent).int()
    is_ordinary = self.isfinite() & (self != 0)
    return where(is_ordinary, mantissa, self), where(is_ordinary, exponent, 0)


@composite("frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)")
def frexp(self: Tensor) -> Any:
    """A mantissa of magnitude in [0.5, 1), and the int32 power of 2 that scales it to ``self``."""
    return return_types.frexp(_frexp(self))


def times_power_of_two(x: Tensor, power: Tensor, factors: int) -> Tensor:
    """``x * 2 ** power``, exact for a whole power. Each of the factors spans half of all floats."""
    width, bias = FORMATS[x.dtype]
    power = power.clamp(factors * (1 - bias), factors * bias)
    whole = power.round()
    x = x * ((power - whole) * math.log(2)).exp()
    left, steps = whole.int(), []
    for _ in range(factors):
        steps.append(left.clamp(1 - bias, bias))
        left = left - steps[-1]
    for step in reversed(steps):  # the longest last, so that a subnormal is rounded only once
        x = x * prims.bitcast((step + bias).to(_INTEGERS[x.dtype.itemsize]) << width, x.dtype)
    return x


@pointwise(
    "ldexp.Tensor(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    backward={
        "self": lambda grad, other: grad.ldexp(other),
        "other": lambda grad, result: grad * result * math.log(2),
    },
)
def ldexp(self: Tensor, other: Tensor) -> Tensor:
    """``self * 2 ** other``, even where the power alone would overflow."""
    return times_power_of_two(self, other, factors=3)


@pointwise(
    "_nextafter(Tensor self, Tensor other) -> Tensor",
    promotion=NONE,  # a half type has other neighbours than float32
    accepts=FLOATING,
    in_place=False,
    node="NextafterBackward0",
    backward={
        "self": lambda grad, self, other: where(self != other, grad, 0),
        "other": zero_gradient,
    },
)
def _nextafter(self: Tensor, other: Tensor) -> Tensor:
    # Floats of one sign are ordered as their bits are.
    bits, sign = _bits(self), -1 << 8 * self.dtype.itemsize - 1
    moved = where((self < other) == (self > 0), bits + 1, bits - 1)
    moved = where(self == 0, _bits(other) & sign | 1, moved)
    result = where(self == other, other, prims.bitcast(moved, self.dtype))
    return where(self.isnan() | other.isnan(), math.nan, result)


@composite("nextafter(Tensor self, Tensor other) -> Tensor", in_place=True)
def nextafter(self: Tensor, other: Tensor) -> Tensor:
    """The float next to ``self`` in the direction of ``other``."""
    dtype = common_dtype((self, other))
    if not dtype.is_floating_point:
        raise NotImplementedError(f"nextafter: not implemented for {dtype}")
    return _nextafter.call(self.to(dtype), other.to(dtype))


@pointwise(
    "_nan_to_num(Tensor self, float nan, float posinf, float neginf) -> Tensor",
    node="NanToNumBackward0",
    backward={"self": lambda grad, self: grad * self.isfinite()},
)
def _nan_to_num(self: Tensor, nan: Tensor, posinf: Tensor, neginf: Tensor) -> Tensor:
    return where(self.isfinite(), self, where(self > 0, posinf, where(self < 0, neginf, nan)))


def _stand_ins(self: Tensor, *given: float | None) -> list[float]:
    most = dtypes.finfo(self.dtype).max
    defaults = 0.0, most, -most
    return [usual if x is None else x for x, usual in zip(given, defaults, strict=True)]


_STAND_INS = "float? nan=None, float? posinf=None, float? neginf=None"


@composite(f"nan_to_num(Tensor self, {_STAND_INS}) -> Tensor")
def nan_to_num(self: Tensor, *given: float | None) -> Tensor:
    """Replace NaN and the infinities: by default with zero and the ends of the dtype's range."""
    if self.is_complex():
        return join(nan_to_num(self.real, *given), nan_to_num(self.imag, *given))
    return self._nan_to_num(*_stand_ins(self, *given)) if self.is_floating_point() else self.clone()


@composite(f"nan_to_num_(Tensor(a!) self, {_STAND_INS}) -> Tensor(a!)")
def nan_to_num_(self: Tensor, *given: float | None) -> Tensor:
    """The in-place form of ``nan_to_num``."""
    if self.is_complex():
        nan_to_num_(view_as_real(self), *given)
    return self._nan_to_num_(*_stand_ins(self, *given)) if self.is_floating_point() else self
