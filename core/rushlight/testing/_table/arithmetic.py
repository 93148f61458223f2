"""Rows for arithmetic."""

from __future__ import annotations

import math

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    binary,
    dividing,
    edge_pairs,
    pointwise,
    real,
    unary,
    with_floats,
    with_number,
)
from rushlight.testing._table.prims import selections
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    FLOATING,
    INTEGRAL,
    NUMERIC,
    SUMMED,
    Array,
    Generator,
    Make,
    Row,
    Samples,
    call,
)


def _with_alpha(make: Make) -> Samples:
    yield call(make(3, 5), make(3, 5), alpha=make.number).within(SUMMED)
    if not make.is_float:
        yield call(make(3), make(3), alpha=0.5).raises(RuntimeError)
        yield call(make(3), 1 << 64).raises((OverflowError, NotImplementedError)).reading()


def _promotions(make: Make) -> Samples:
    """A 0-dim tensor counts only if it is of a higher category; one with dimensions always."""
    for other in (dtypes.int64, dtypes.float32):
        is_higher = other._category > make.dtype._category
        sample = call(make(3), make(low=0, dtype=other)).within(SUMMED)
        yield sample.returns(other if is_higher else make.dtype)
    if make.dtype in (dtypes.uint8, dtypes.float16):
        yield call(make(3), make(3, dtype=dtypes.bfloat16 if make.is_float else dtypes.int8))


def _truncated(x: Array, y: Array) -> Array:
    if np.result_type(x, y).kind == "f":
        # A quotient that falls just short of an integer may be rounded up to it first.
        quotient = x / y
        short = abs(np.rint(quotient)) - abs(quotient)
        return np.ma.array(np.trunc(quotient), mask=(short > 0) & (short < 1e-7 * abs(quotient)))
    return (x - np.fmod(x, y)) // y


def _div(x: Array, y: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return real(np.divide)(x, y)
    return x // y if rounding_mode == "floor" else _truncated(x, y)


def _rounded_quotients(make: Make) -> Samples:
    if not make.is_bool:
        yield from dividing(rounding_mode="trunc")(make)
        yield call(make(3, 5), make(3, 5, low=1), rounding_mode="floor")
    yield call(make(3), make(3), rounding_mode="up").raises(RuntimeError)


def power(x: Array, y: Array) -> Array:
    if np.result_type(x, y).kind == "f":
        return np.power(x, y)
    # A negative power of an integer is a fraction, and so zero, unless the integer is 1 or -1.
    whole = np.power(x, np.where(y < 0, y & 1, y).astype(np.result_type(x, y)))
    return np.where((y < 0) & (x != 1) & (x != -1), 0, whole)


def _powers(make: Make) -> Samples:
    yield call(make(3, 5, low=0.5), make(3, 5))
    yield call(*edge_pairs(make))
    yield call(make(3, 1, low=0.5), make())
    yield call(make(0), make(0))
    yield call(make.number, make(5)).plainly()
    yield call(2, 3).raises(TypeError)
    for exponent in (0, 1, 2, 3, 5, 0.5, -0.5, 2.0, 1.5) if make.thorough else (2, 0.5):
        yield call(make(5, low=0.5), exponent).plainly()
    for exponent in (-1, -2):
        negative = call(make(5, low=0.5), exponent).plainly()
        yield negative if make.is_float else negative.raises(RuntimeError)
    if make.is_float:
        yield call(make.of([0, 0, 0]), make.of([0, 1, 2])).with_gradient([0, 1, 0])


def _clamp(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _clamps(make: Make) -> Samples:
    yield from pointwise(3)(make)
    yield call(make.edges(), 1, 2)
    yield call(make.of([0, 1, 2, 3]), 1, 2).with_gradient([0, 1, 1, 0])
    if make.thorough:
        yield call(make(3, 5), max=make.number)
        yield call(make(3, 5), min=math.nan)
    yield call(make(3)).raises(RuntimeError)
    if make.dtype is dtypes.uint8:
        yield call(make(3), 0, 256).raises(RuntimeError)


def _tie(gradient: list[float]) -> Generator:
    return lambda make: [call(make.of([0, 1, 2]), make.of([1, 1, 1])).with_gradient(gradient)]


def _with_value(make: Make) -> Samples:
    yield call(make(3, 5), make(3, 5), make(3, 5, low=1), value=make.number)


def _wheres(make: Make) -> Samples:
    yield from selections(make)
    yield call(make.mask(3, 5), make(3, 5), make.number)
    if make.dtype is dtypes.uint8:
        yield call(make.mask(3, 5), make(3, 5), 300).raises(RuntimeError)
    yield call(make.mask(3, 5)).reading()
    yield call(make(3, dtype=dtypes.float32), make(3), make(3)).raises(RuntimeError)


def _sign(x: Array) -> Array:
    return x if x.dtype == bool else np.where(np.isnan(x), 0, np.sign(x))


_BINARY = binary(), with_number, with_floats
_DIVIDING = dividing(), with_number, with_floats

ROWS = [
    Row(
        "result_type",
        lambda x, y: dtypes.float32,
        lambda make: [call(make(2), 1.5)],
        dtypes=INTEGRAL,
    ),
    Row("where", np.where, _wheres),
    Row(
        "add",
        lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
        *_BINARY,
        _with_alpha,
        _promotions,
    ),
    Row("sub", lambda x, y, alpha=1: x - alpha * y, *_BINARY, _with_alpha, accepts=NUMERIC),
    Row("mul", np.multiply, *_BINARY),
    Row("true_divide", real(np.divide), binary(low=1), with_number, tolerance=CLOSE),
    Row("div", _div, binary(low=1), with_number, _rounded_quotients, tolerance=CLOSE),
    Row("floor_divide", np.floor_divide, *_DIVIDING, accepts=NUMERIC, tolerance=CLOSE),
    Row("remainder", np.remainder, *_DIVIDING, accepts=NUMERIC, tolerance=EQUAL),
    Row("fmod", np.fmod, *_DIVIDING, accepts=NUMERIC),
    Row("neg", np.negative, unary(), accepts=NUMERIC),
    Row(
        "abs",
        np.abs,
        unary(),
        lambda make: [call(make.of([0])).with_gradient([0])],
        accepts=NUMERIC,
    ),
    Row("sign", _sign, unary(), tolerance=EQUAL),
    Row("reciprocal", real(np.reciprocal), unary(low=0.5), tolerance=CLOSE),
    Row("pow", power, _powers, accepts=NUMERIC, tolerance=CLOSE),
    Row("square", lambda x: x * x * 1, unary()),
    Row("maximum", np.maximum, binary(), _tie([0, 0.5, 1]), tolerance=EQUAL),
    Row("minimum", np.minimum, binary(), _tie([1, 0.5, 0]), tolerance=EQUAL),
    Row("clamp", _clamp, _clamps, dtypes=NUMERIC, tolerance=EQUAL),
    Row(
        "clamp_min",
        np.maximum,
        binary(),
        with_number,
        _tie([0, 1, 1]),
        dtypes=NUMERIC,
        tolerance=EQUAL,
    ),
    Row(
        "clamp_max",
        np.minimum,
        binary(),
        with_number,
        _tie([1, 1, 0]),
        dtypes=NUMERIC,
        tolerance=EQUAL,
    ),
    Row(
        "addcmul",
        lambda x, y, z, value=1: x + value * y * z,
        pointwise(3),
        _with_value,
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
    Row(
        "addcdiv",
        lambda x, y, z, value=1: x + value * y / z,
        pointwise(3, low=1),
        _with_value,
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
    Row(
        "lerp",
        lambda x, end, weight: x + weight * (end - x),
        pointwise(3, -1, 2),
        lambda make: [call(make(5), make(5), weight).within(EQUAL) for weight in (0, 1)],
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
]
