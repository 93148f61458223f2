"""Rows for ranges, counts, sums that skip NaN, and covariance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.testing._table.families import real, reducing
from rushlight.testing._table.row import (
    EQUAL,
    FLOATING,
    NUMERIC,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _some_nan(make: Make) -> Samples:
    yield call(make(3, 5), 1).plainly()
    if make.is_float:
        yield call(make.of([[1, math.nan, 2], [math.nan] * 3]), 1, keepdim=True).plainly()


def _nansum(x: Array, **options: Any) -> Array:
    return np.nansum(x if x.dtype.kind == "f" else x.astype(np.int64), **options)


def _cov(x: Array, correction: int = 1, **weights: Array) -> Array:
    return np.cov(x, ddof=correction, **weights)


def _covariances(make: Make) -> Samples:
    yield call(make(3, 5)).plainly()
    if make.thorough:
        weights = {"fweights": make.indices(3, 5) + 1, "aweights": make(5, low=0.5)}
        yield call(make(3, 5), correction=2, **weights).plainly()
        yield call(make(5)).plainly()
    yield call(make(2), fweights=np.array([1, -1])).raises(RuntimeError).reading()
    yield call(make(2, 2, 2)).raises(RuntimeError)


ROWS = [
    Row(
        "aminmax",
        lambda x, dim=None: (x.min(dim), x.max(dim)),
        lambda make: [call(make(3, 5), dim=1), call(make(0)).raises(RuntimeError)],
        tolerance=EQUAL,
    ),
    Row("count_nonzero", np.count_nonzero, lambda make: [call(make.of(make.mask(3, 5)), 1)]),
    Row("nansum", reducing(_nansum), _some_nan, tolerance=SUMMED),
    Row("nanmean", reducing(np.nanmean), _some_nan, accepts=FLOATING, tolerance=SUMMED),
    Row("cov", real(_cov), _covariances, accepts=NUMERIC, tolerance=SUMMED),
    Row(
        "corrcoef",
        real(np.corrcoef),
        lambda make: [call(make(3, 7)).plainly()],
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
]
