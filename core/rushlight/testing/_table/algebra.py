"""Rows for the less common arithmetic."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import briefly_paired, shapes, with_number
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    INTEGER,
    NUMERIC,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _wide_powers(make: Make) -> Samples:
    for args in ((make(3, 5, low=1), make(3, 5)), (make(5, low=1), -2), (3, make(5))):
        yield call(*args).returns(dtypes.float64).plainly()


def _divisors(make: Make) -> Samples:
    yield call(make(3, 5, low=-11, high=11), make(5, low=-11, high=11)).plainly()
    yield call(make.of([0, 0, 6]), make.of([0, 4, 0])).plainly()


def _slowest(make: Make) -> Samples:
    """The greatest Fibonacci numbers of the dtype."""
    if make.dtype in INTEGER:
        x, y = 1, 2
        while x + y <= dtypes.iinfo(make.dtype).max:
            x, y = y, x + y
        yield call(make.of([x, y]), make.of([y, x])).plainly()


def _float_power(x: Array, y: Array) -> Array:
    return np.power(np.asarray(x, float), np.asarray(y, float))


ROWS = [
    Row(
        "rsub",
        lambda x, y, alpha=1: y - alpha * x,
        lambda make: [call(make(3, 5), make(5), alpha=2).plainly()],
        with_number,
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
    Row("positive", lambda x: x, shapes(), accepts=NUMERIC, view=True),
    Row("float_power", _float_power, _wide_powers, dtypes=(dtypes.float64,), tolerance=CLOSE),
    Row("fmax", np.fmax, briefly_paired(), tolerance=EQUAL),
    Row("fmin", np.fmin, briefly_paired(), tolerance=EQUAL),
    Row(
        "heaviside",
        lambda x, values: np.where(x == 0, values, x > 0),
        briefly_paired(),
        differentiable=False,
    ),
    Row("gcd", np.gcd, _divisors, _slowest, accepts=INTEGER),
    Row("lcm", np.lcm, _divisors, accepts=INTEGER),
]
