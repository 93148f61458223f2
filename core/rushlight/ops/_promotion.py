"""Which dtype an operator computes in, and which it returns."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Any, cast

from rushlight.ops._declare import function
from rushlight.tensors import dtypes
from rushlight.tensors.dtypes import Category
from rushlight.tensors.tensor import Tensor


class Promotion(enum.Enum):
    """What an operator does with the dtype that its operands promote to."""

    DEFAULT = enum.auto()
    INT_TO_FLOAT = enum.auto()  # integers and bools become the default dtype
    INT_TO_LONG = enum.auto()  # integers and bools become int64
    COMPARE = enum.auto()  # as DEFAULT, but Python numbers are rounded to that dtype as well
    NONE = enum.auto()  # tensors keep their dtypes


DEFAULT, INT_TO_FLOAT, INT_TO_LONG, COMPARE, NONE = Promotion

# The categories that an operator accepts.
ANY = frozenset(Category)
NUMERIC = ANY - {Category.BOOL}
INTEGRAL = frozenset({Category.BOOL, Category.INTEGER})
INTEGER = frozenset({Category.INTEGER})
FLOATING = frozenset({Category.FLOAT})
INEXACT = FLOATING | {Category.COMPLEX}
REAL = ANY - {Category.COMPLEX}


def common_dtype(operands: Iterable[Any]) -> dtypes.dtype:
    """Tensors with dimensions decide first, then 0-dim tensors, then Python numbers."""
    tiers: tuple[list[dtypes.dtype], ...] = [], [], []
    for operand in operands:
        if isinstance(operand, Tensor):
            tiers[not operand._impl.shape].append(operand._impl.dtype)
        elif operand is not None:
            tiers[2].append(dtypes.of_python_type(type(operand)))
    return dtypes.promote_tiers(*tiers)


def promoted(common: dtypes.dtype, promotion: Promotion) -> dtypes.dtype:
    if common._category >= Category.FLOAT:
        return common
    if promotion is INT_TO_FLOAT:
        return dtypes.get_default_dtype()
    return dtypes.int64 if promotion is INT_TO_LONG else common


@function
def result_type(tensor1: Tensor | float, tensor2: Tensor | float) -> dtypes.dtype:
    """The dtype of arithmetic between two tensors or numbers."""
    for operand in (tensor1, tensor2):
        if not isinstance(operand, (Tensor, int, float, complex)):
            raise TypeError(f"result_type: expected a tensor or a number, got {operand!r}")
    return common_dtype((tensor1, tensor2))


def fit(name: str, number: float, dtype: dtypes.dtype) -> float:
    """The Python number that an element of the dtype would hold, if it does not overflow."""
    if dtype is dtypes.bool_:
        return bool(number)
    if dtype.is_complex:
        parts = [fit(name, part, dtype.to_real()) for part in (number.real, number.imag)]
        return cast(float, complex(*parts))
    if isinstance(number, complex):
        if not number.imag:
            return fit(name, number.real, dtype)
    elif dtype.is_floating_point:
        if (
            abs(number) <= 65504
            or not math.isfinite(number)
            or abs(number) <= dtypes.finfo(dtype).max
        ):
            return float(number)
    else:
        limits = dtypes.iinfo(dtype)
        if (limits.min or -limits.max) <= number <= limits.max:  # uint8 takes -1 for 255
            return wrap(int(number), dtype)
    raise RuntimeError(
        f"{name}: the value {number} cannot be converted to {dtype} without overflow"
    )


def wrap(number: float, dtype: dtypes.dtype) -> float:
    """A Python number as the dtype's kind of number; an integer keeps its low bits."""
    if dtype.is_complex:
        return number
    if dtype._category is not Category.INTEGER:
        return bool(number) if dtype is dtypes.bool_ else float(number)
    if not -(1 << 63) <= number < 1 << 63:
        raise OverflowError(f"the integer {number} does not fit in 64 bits")
    limits = dtypes.iinfo(dtype)
    return (int(number) - limits.min) % (1 << limits.bits) + limits.min
