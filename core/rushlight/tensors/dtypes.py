"""Element types, and the rules by which they promote."""

from __future__ import annotations

import enum
import functools
import math
from typing import Any

import numpy as np


class Category(enum.IntEnum):
    """The kinds of number, each of which can hold those before it."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class dtype:
    """The type of a tensor's elements. There is one object for each."""

    __module__ = "rushlight"

    def __init__(self, name: str, category: Category, itemsize: int) -> None:
        self._name, self._category, self.itemsize = name, category, itemsize
        self.is_floating_point = category is Category.FLOAT
        self.is_complex = category is Category.COMPLEX
        self._is_inexact = category >= Category.FLOAT  # such a tensor can have a gradient
        self.is_signed = not name.startswith(("bool", "uint", "quint", "float8_e8m0"))
        BY_NAME[name] = self

    @functools.cached_property
    def _numpy(self) -> np.dtype[Any]:
        if self is float4_e2m1fn_x2 or self in QUANTIZED:
            raise TypeError(f"NumPy has no dtype like {self}")
        if not self._name.startswith(("bfloat", "float8")):
            return np.dtype(self._name)
        import ml_dtypes  # only now, since it takes longer to import than all the rest

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self._name))
        return found

    def to_real(self) -> dtype:
        """The dtype of each part of a complex number; any other dtype is itself."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        """The least complex dtype that holds a floating-point one."""
        if not self._is_inexact:
            raise RuntimeError(f"to_complex: no complex dtype has parts of {self}")
        return promote_types(self, complex64)

    def __repr__(self) -> str:
        return f"torch.{self._name}"  # libraries parse this

    def __reduce__(self) -> str:
        return self._name


BY_NAME: dict[str, dtype] = {}  # the names are NumPy's too

bool_ = dtype("bool", Category.BOOL, 1)
uint8 = dtype("uint8", Category.INTEGER, 1)
int8 = dtype("int8", Category.INTEGER, 1)
int16 = dtype("int16", Category.INTEGER, 2)
int32 = dtype("int32", Category.INTEGER, 4)
int64 = dtype("int64", Category.INTEGER, 8)
float16 = dtype("float16", Category.FLOAT, 2)
bfloat16 = dtype("bfloat16", Category.FLOAT, 2)
float32 = dtype("float32", Category.FLOAT, 4)
float64 = dtype("float64", Category.FLOAT, 8)
complex64 = dtype("complex64", Category.COMPLEX, 8)
complex128 = dtype("complex128", Category.COMPLEX, 16)

# Names that libraries and files use. No device computes with them.
uint16 = dtype("uint16", Category.INTEGER, 2)
uint32 = dtype("uint32", Category.INTEGER, 4)
uint64 = dtype("uint64", Category.INTEGER, 8)
float8_e4m3fn = dtype("float8_e4m3fn", Category.FLOAT, 1)
float8_e4m3fnuz = dtype("float8_e4m3fnuz", Category.FLOAT, 1)
float8_e5m2 = dtype("float8_e5m2", Category.FLOAT, 1)
float8_e5m2fnuz = dtype("float8_e5m2fnuz", Category.FLOAT, 1)
float8_e8m0fnu = dtype("float8_e8m0fnu", Category.FLOAT, 1)
float4_e2m1fn_x2 = dtype("float4_e2m1fn_x2", Category.FLOAT, 1)  # two numbers to an element

# Devices never meet these: the Quantized layer hands them the integers, in the plain dtype.
qint8 = dtype("qint8", Category.INTEGER, 1)
quint8 = dtype("quint8", Category.INTEGER, 1)
qint32 = dtype("qint32", Category.INTEGER, 4)
QUANTIZED = {qint8: int8, quint8: uint8, qint32: int32}

REAL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
COMPLEX = (complex64, complex128)

_PROMOTED = frozenset({*REAL, *COMPLEX})
# The bits of the fraction, the exponent of the least normal number, and the greatest number.
_FORMATS = {
    float8_e4m3fn: (3, -6, 448.0),
    float8_e4m3fnuz: (3, -7, 240.0),
    float8_e5m2: (2, -14, 57344.0),
    float8_e5m2fnuz: (2, -15, 57344.0),
    float8_e8m0fnu: (0, -127, 2.0**127),
    float16: (10, -14, 65504.0),
    bfloat16: (7, -126, (2 - 2**-7) * 2.0**127),
    float32: (23, -126, (2 - 2**-23) * 2.0**127),
    float64: (52, -1022, (2 - 2**-52) * 2.0**1023),
}
_default = float32


def get_default_dtype() -> dtype:
    """The dtype that Python floats become."""
    return _default


def replace_default(new: dtype) -> None:
    global _default
    _default = new


def of_python_type(kind: type) -> dtype:
    """The dtype that a Python number of this type has in promotion."""
    if kind is complex:
        return _default.to_complex()
    return bool_ if kind is bool else int64 if issubclass(kind, int) else _default


def widened(stored: dtype) -> dtype:
    """The dtype that arithmetic is done in: float32 for the half types."""
    return float32 if stored is float16 or stored is bfloat16 else stored


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that is as large as both, and of as high a category."""
    if type1 is type2:
        return type1
    if type1 not in _PROMOTED or type2 not in _PROMOTED:
        raise RuntimeError(f"promote_types: {type1} and {type2} have no common dtype")
    low, high = sorted((type1, type2), key=lambda each: (each._category, each.itemsize))
    if low is float64 and high is complex64:
        return complex128
    if low._category == high._category and low.itemsize == high.itemsize:
        return float32 if high.is_floating_point else int16  # neither holds the other
    return high


def promote_tiers(*tiers: list[dtype]) -> dtype:
    """Promote operands of falling priority: a later tier counts only if its category is higher."""
    result: dtype | None = None
    for tier in filter(None, tiers):
        merged = tier[0]
        for each in tier[1:]:
            merged = promote_types(merged, each)
        if result is not None and result.is_floating_point and merged.is_complex:
            result = result.to_complex()  # it keeps its precision
        elif result is None or merged._category > result._category:
            result = merged
    return result or _default


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of the first dtype may be written into a tensor of the second."""
    return from_._category <= to._category


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else type
        if not isinstance(type, dtype) or type._category < Category.FLOAT:
            raise TypeError(f"finfo: expected a floating-point dtype, got {type}; try iinfo")
        real = type.to_real()
        if real not in _FORMATS:
            raise NotImplementedError(f"finfo: an element of {real} is not one number")
        fraction, least, self.max = _FORMATS[real]
        self.dtype, self.bits, self.eps = real._name, 8 * real.itemsize, 2.0**-fraction
        self.tiny = self.smallest_normal = 2.0**least
        self.min = -self.max if real.is_signed else self.tiny
        self.resolution = 10.0 ** -int(-math.log10(self.eps))


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if not isinstance(type, dtype) or type._category is not Category.INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, got {type}; try finfo")
        self.dtype, self.bits = type._name, 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1
