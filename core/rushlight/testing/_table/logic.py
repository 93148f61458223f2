"""Rows for comparisons, and logical and bitwise operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    binary,
    briefly,
    edge_pairs,
    real,
    two_numbers,
    unary,
    with_floats,
    with_number,
)
from rushlight.testing._table.row import (
    INTEGER,
    INTEGRAL,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _near_pairs(make: Make) -> Samples:
    x = make(3, 5)
    yield call(x, x.copy())
    yield call(x, make(5), rtol=0.25, atol=0.75)
    yield call(*edge_pairs(make))
    yield call(make.edges(), make.edges(), equal_nan=True)
    yield call(make(0), make(0))
    if make.dtype is dtypes.int64:
        yield call(make.of([1 << 40]), make.of([(1 << 40) + 1]), rtol=0, atol=0)
    yield call(x, x, rtol=-1.0).raises(RuntimeError)


def _isclose(x: Array, y: Array, **options: Any) -> Array:
    return x == y if options.get("rtol") == 0 else real(np.isclose)(x, y, **options)


def _equal_pairs(make: Make) -> Samples:
    x = make(3, 5)
    yield from [call(x, x.copy()), call(x, make(3, 5)), call(x, x[:1]), call(x[:0], x[:0])]
    yield call(make.edges(), make.edges())


def _rounded_number(make: Make) -> Samples:
    """A Python number is compared as the tensor's dtype holds it."""
    if make.is_float:
        yield call(make.of([0.1]), 0.1).satisfying(np.all).plainly()


_COMPARING = binary(), with_number, with_floats

ROWS = [
    Row("eq", np.equal, *_COMPARING, _rounded_number),
    Row("ne", np.not_equal, *_COMPARING),
    Row("lt", np.less, *_COMPARING),
    Row("le", np.less_equal, *_COMPARING, _rounded_number),
    Row("gt", np.greater, *_COMPARING),
    Row("ge", np.greater_equal, *_COMPARING, _rounded_number),
    Row("bitwise_and", np.bitwise_and, binary(), with_number, two_numbers, accepts=INTEGRAL),
    Row("bitwise_or", np.bitwise_or, binary(), with_number, accepts=INTEGRAL),
    Row("bitwise_xor", np.bitwise_xor, binary(), with_number, accepts=INTEGRAL),
    Row("bitwise_not", np.invert, unary(), accepts=INTEGRAL),
    Row("bitwise_left_shift", np.left_shift, binary(), with_number, accepts=INTEGER),
    Row("bitwise_right_shift", np.right_shift, binary(), with_number, accepts=INTEGER),
    Row("logical_and", np.logical_and, binary()),
    Row("logical_or", np.logical_or, binary()),
    Row("logical_xor", np.logical_xor, binary()),
    Row("logical_not", np.logical_not, unary()),
    Row("isnan", np.isnan, unary()),
    Row("isinf", np.isinf, unary()),
    Row("isposinf", lambda x: x == np.inf, briefly()),
    Row("isneginf", lambda x: x == -np.inf, briefly()),
    Row("isfinite", np.isfinite, unary()),
    Row("isclose", _isclose, _near_pairs),
    Row(
        "allclose",
        lambda x, y, **options: bool(_isclose(x, y, **options).all()),
        _near_pairs,
        needs_data=True,
    ),
    Row("equal", np.array_equal, _equal_pairs, needs_data=True),
]
