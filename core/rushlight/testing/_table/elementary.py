"""Rows for exponentials, logarithms, roots, trigonometry and rounding."""

from __future__ import annotations

import math

import numpy as np

from rushlight.testing._table.families import (
    binary,
    briefly,
    by_element,
    real,
    unary,
)
from rushlight.testing._table.row import (
    CLOSE,
    FLOATING,
    NUMERIC,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)


def _rounding(function: Reference) -> Reference:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _decimals(make: Make) -> Samples:
    if make.is_float:
        yield call(make.of([0.125, -1.375, 2.71875, 30]), decimals=2).within(CLOSE).plainly()
        yield call(make.of([15, 25, -26, 4]), decimals=-1).plainly()


def _origin(make: Make) -> Samples:
    yield call(make.of([0]), make.of([0])).with_gradient([0])


ROWS = [
    Row("exp", real(np.exp), unary(), tolerance=CLOSE),
    Row("expm1", real(np.expm1), unary(), tolerance=CLOSE),
    Row("log", real(np.log), unary(low=0.1), tolerance=CLOSE),
    Row("log1p", real(np.log1p), unary(low=-0.9), tolerance=CLOSE),
    Row("sqrt", real(np.sqrt), unary(low=0.1), tolerance=CLOSE),
    Row("rsqrt", real(lambda x: 1 / np.sqrt(x)), unary(low=0.1), tolerance=CLOSE),
    Row("sin", real(np.sin), unary(), tolerance=CLOSE),
    Row("cos", real(np.cos), unary(), tolerance=CLOSE),
    Row("tanh", real(np.tanh), unary(), tolerance=CLOSE),
    Row("erf", real(by_element(math.erf)), unary(), tolerance=CLOSE),
    Row("erfc", real(by_element(math.erfc)), unary(), tolerance=Tolerance(8)),
    Row("atan2", real(np.arctan2), binary(), _origin, tolerance=CLOSE),
    Row("floor", _rounding(np.floor), unary(), accepts=NUMERIC),
    Row("ceil", _rounding(np.ceil), unary(), accepts=NUMERIC),
    Row("trunc", _rounding(np.trunc), unary(), accepts=NUMERIC),
    Row("round", np.round, unary(), _decimals, accepts=NUMERIC),
    Row("frac", lambda x: x - np.trunc(x), briefly(), accepts=FLOATING),
]
