"""Comparisons, and logical and bitwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch.operator import Operator
from rushlight.ops import prims
from rushlight.ops._declare import composite, synonyms
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import COMPARE, INTEGER, INTEGRAL, NONE, REAL
from rushlight.ops.arithmetic import either_number, where
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor


def _binary(
    name: str, doc: str, rule: Callable[[Tensor, Tensor], Tensor], **options: Any
) -> Operator:
    def body(self: Tensor, other: Tensor) -> Tensor:
        return rule(self, other)

    body.__doc__ = doc
    schema = f"{name}(Tensor self, Tensor other) -> Tensor"
    return pointwise(schema, derivative=CONSTANT, **options)(body)


_COMPARISON = {"promotion": COMPARE, "numbers": ("other",)}
eq = _binary("eq.Tensor", "``self == other``.", prims.eq, **_COMPARISON)
ne = _binary("ne.Tensor", "``self != other``.", lambda x, y: ~prims.eq(x, y), **_COMPARISON)
lt = _binary("lt.Tensor", "``self < other``.", prims.lt, **_COMPARISON)
le = _binary("le.Tensor", "``self <= other``.", prims.le, **_COMPARISON)
gt = _binary("gt.Tensor", "``self > other``.", lambda x, y: prims.lt(y, x), **_COMPARISON)
ge = _binary("ge.Tensor", "``self >= other``.", lambda x, y: prims.le(y, x), **_COMPARISON)


def _bitwise(
    name: str, doc: str, rule: Callable[[Tensor, Tensor], Tensor], accepts: Any = INTEGRAL
) -> Operator:
    return _binary(f"{name}.Tensor", doc, rule, accepts=accepts, **either_number(name))


bitwise_and = _bitwise("bitwise_and", "``self & other``.", prims.bitwise_and)
bitwise_or = _bitwise("bitwise_or", "``self | other``.", prims.bitwise_or)
bitwise_xor = _bitwise("bitwise_xor", "``self ^ other``.", prims.bitwise_xor)

logical_and = _binary(
    "logical_and", "Whether both are non-zero.", lambda x, y: x.bool() & y.bool(), promotion=NONE
)
logical_or = _binary(
    "logical_or", "Whether either is non-zero.", lambda x, y: x.bool() | y.bool(), promotion=NONE
)
logical_xor = _binary(
    "logical_xor", "Whether just one is non-zero.", lambda x, y: x.bool() ^ y.bool(), promotion=NONE
)


def _shift_left(x: Tensor, count: Tensor) -> Tensor:
    top = 8 * x.dtype.itemsize - 1
    return where((count >= 0) & (count <= top), prims.shift_left(x, count & top), 0)


def _shift_right(x: Tensor, count: Tensor) -> Tensor:
    top = 8 * x.dtype.itemsize - 1
    fits = (count >= 0) & (count <= top)
    shifted = prims.shift_right(x, where(fits, count, top))
    return shifted if x.dtype.is_signed else where(fits, shifted, 0)


bitwise_left_shift = _bitwise(
    "bitwise_left_shift", "``self << other``; zero if too far.", _shift_left, INTEGER
)
bitwise_right_shift = _bitwise(
    "bitwise_right_shift", "``self >> other``; the sign if too far.", _shift_right, INTEGER
)


@pointwise("bitwise_not(Tensor self) -> Tensor", accepts=INTEGRAL)
def bitwise_not(self: Tensor) -> Tensor:
    """``~self``."""
    return prims.bitwise_not(self)


@pointwise("logical_not(Tensor self) -> Tensor", promotion=NONE, derivative=CONSTANT)
def logical_not(self: Tensor) -> Tensor:
    """Whether it is zero."""
    return ~self.bool()


@pointwise("isnan(Tensor self) -> Tensor", in_place=False, derivative=CONSTANT)
def isnan(self: Tensor) -> Tensor:
    """Whether it is NaN."""
    return self != self


@pointwise("isinf(Tensor self) -> Tensor", in_place=False, derivative=CONSTANT)
def isinf(self: Tensor) -> Tensor:
    """Whether it is infinite."""
    return self.abs() == math.inf if self.is_floating_point() else self != self


@pointwise("isfinite(Tensor self) -> Tensor", in_place=False, derivative=CONSTANT)
def isfinite(self: Tensor) -> Tensor:
    """Whether it is neither infinite nor NaN."""
    return self.abs() < math.inf if self.is_floating_point() else self == self


@pointwise("isposinf(Tensor self) -> Tensor", accepts=REAL, in_place=False, derivative=CONSTANT)
def isposinf(self: Tensor) -> Tensor:
    """Whether it is positive infinity."""
    return self == math.inf if self.is_floating_point() else self != self


@pointwise("isneginf(Tensor self) -> Tensor", accepts=REAL, in_place=False, derivative=CONSTANT)
def isneginf(self: Tensor) -> Tensor:
    """Whether it is negative infinity."""
    return self == -math.inf if self.is_floating_point() else self != self


@composite(
    "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08,"
    " bool equal_nan=False) -> Tensor",
    derivative=CONSTANT,
)
def isclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    """Whether ``|self - other| <= atol + rtol * |other|``."""
    if self.dtype is not other.dtype:
        raise RuntimeError(f"isclose: the dtypes must match, got {self.dtype} and {other.dtype}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: the tolerances must not be negative, got {rtol} and {atol}")
    close = (self == other) | (self.isnan() & other.isnan() & equal_nan)
    if not rtol and not atol:  # large integers would round to the same float
        return close
    if not self.dtype._is_inexact:
        self, other = self.to(dtypes.get_default_dtype()), other.to(dtypes.get_default_dtype())
    error = (self - other).abs()
    return close | (error.isfinite() & (error <= atol + rtol * other.abs()))


@composite(
    "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08,"
    " bool equal_nan=False) -> bool",
    derivative=CONSTANT,
)
def allclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> bool:
    """Whether ``isclose`` holds everywhere."""
    return bool(self.isclose(other, rtol, atol, equal_nan).all())


@composite("equal(Tensor self, Tensor other) -> bool", derivative=CONSTANT)
def equal(self: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are the same."""
    return self.shape == other.shape and bool((self == other).all())


synonyms(ne, "not_equal")
synonyms(lt, "less")
synonyms(le, "less_equal")
synonyms(gt, "greater")
synonyms(ge, "greater_equal")
