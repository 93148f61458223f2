"""Rows for running totals, differences and integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import on_rows, real
from rushlight.testing._table.row import (
    CLOSE,
    FLOATING,
    NUMERIC,
    SUMMED,
    Array,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def _rows(make: Make) -> Samples:
    yield call(make(2, 6), 1).plainly()
    if make.thorough:
        yield from [call(make(*shape), 0).plainly() for shape in ((), (0, 2), (5, 2))]
    yield call(make(2, 6), 2).raises(IndexError)


def _cumprod(x: Array, dim: int) -> Array:
    return np.cumprod(x if x.dtype.kind == "f" else x.astype(np.int64), dim)


def _running(extreme: np.ufunc) -> Reference:
    def reference(x: Array, dim: int) -> tuple[Array, Array]:
        values, indices = extreme.accumulate(x, dim), np.indices(x.shape)[dim]
        return values, np.maximum.accumulate(indices * ((x == values) | (x != x)), dim)

    return on_rows(reference)


def _records(make: Make) -> Samples:
    if make.thorough:
        yield call(make.of([1, 1, 0, 2, math.nan, 3, math.nan]), 0).plainly()


def _diffs(make: Make) -> Samples:
    yield call(make(3, 5)).plainly()
    if make.thorough:
        yield call(make(3, 5), 2, 0, make(1, 5), make(2, 5)).within(SUMMED).plainly()
    yield call(make(3), -1).raises(RuntimeError)


def _gradient(x: Array, spacing: Any = (), dim: Any = None, edge_order: Any = 1) -> Any:
    slopes = np.gradient(x.astype(np.float64), *spacing, axis=dim, edge_order=edge_order)
    return (slopes,) if isinstance(slopes, np.ndarray) else tuple(slopes)


def _gradients(make: Make) -> Samples:
    yield call(make(3, 5)).plainly()
    if make.thorough:
        yield call(make(3, 5), spacing=[make.of([0, 1, 3, 4, 7])], dim=1, edge_order=2).plainly()
    yield call(make(2), edge_order=2).raises(RuntimeError)


def _running_integral(y: Array, x: Array = None, dx: float = 1, dim: int = -1) -> Array:
    y = np.moveaxis(y, dim, -1)
    areas = (y[..., 1:] + y[..., :-1]) / 2 * (dx if x is None else np.diff(x))
    return np.moveaxis(areas.cumsum(-1), -1, dim)


def _integral(y: Array, x: Array = None, dx: float = 1, dim: int = -1) -> Array:
    return _running_integral(y, x, dx, dim).take(-1, dim)


def _integrals(make: Make) -> Samples:
    yield call(make(3, 5), dx=0.5).plainly()
    if make.thorough:
        yield call(make(3, 5), make(3), dim=0).plainly()
    yield call(make(3, 5), make(3)).raises(RuntimeError)


ROWS = [
    Row(
        "cumprod",
        on_rows(_cumprod),
        _rows,
        lambda make: [call(make.of([[2, 0, 3, 1], [0, 2, 0, 3]]), 1).plainly()],
        tolerance=SUMMED,
    ),
    Row("cummax", _running(np.maximum), _rows, _records),
    Row("cummin", _running(np.minimum), _rows, _records),
    Row(
        "logcumsumexp",
        on_rows(np.logaddexp.accumulate),
        _rows,
        lambda make: [call(make.of([-math.inf, -200, 0, 200, math.inf, 1]), 0).plainly()],
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
    Row("diff", np.diff, _diffs, tolerance=CLOSE),
    Row(
        "gradient",
        _gradient,
        _gradients,
        accepts=tuple([dtype for dtype in NUMERIC if dtype is not dtypes.uint8]),
        tolerance=SUMMED,
    ),
    Row("trapezoid", real(_integral), _integrals, accepts=NUMERIC, tolerance=SUMMED),
    Row(
        "cumulative_trapezoid",
        real(_running_integral),
        _integrals,
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
]
