"""Rows for looking values up, and for finding the distinct ones."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from rushlight.testing._table.row import NUMERIC, Array, Make, Row, Samples, call

_EVERYTHING = {"return_inverse": True, "return_counts": True}


def _searchsorted(rows: Array, values: Array, right: bool = False, sorter: Array = None) -> Array:
    if rows.ndim > 1:
        return np.array([_searchsorted(*pair, right) for pair in zip(rows, values, strict=True)])
    return np.searchsorted(rows, values, "right" if right else "left", sorter)


def _searches(make: Make) -> Samples:
    yield call(make.of([0, 1, 1, 1, 2, 3]), make.of([[1, 0, 3], [2, 4, 1]])).plainly()
    if make.thorough:
        shuffled = make(7)
        yield call(np.sort(make(2, 5)), make(2, 3), right=True).plainly()
        yield call(shuffled, make.of([math.nan, 0]), sorter=np.argsort(shuffled)).plainly()
        yield from [call(make(0), make(3)).plainly(), call(np.sort(shuffled), 0.5).plainly()]
    yield call(make(2, 3), make(3, 3)).raises(RuntimeError)


def _buckets(make: Make) -> Samples:
    yield call(make.of([[1, 0, 3], [2, 4, 1]]), make.of([1, 1, 3]), right=True).plainly()
    yield call(make(3), make(2, 2)).raises(RuntimeError)


def _memberships(make: Make) -> Samples:
    yield call(make.of(make.indices(9, 3, 5)), make.of([1, 4, 7])).plainly()
    if make.thorough:
        many = np.concatenate([make.edges()[::2], make.of([math.nan] * 20)])
        yield call(make.edges(), many, invert=True).plainly()


def _unique(x: Array, dim: int | None = None, **options: bool) -> Any:
    values, inverse, counts = np.unique(x, axis=dim, return_inverse=True, return_counts=True)
    return (values, inverse.reshape(x.shape if dim is None else -1), counts) if options else values


def _unique_consecutive(x: Array, dim: int | None = None, **options: bool) -> Any:
    rows = x.reshape(-1) if dim is None else x
    counts = np.array([len(list(run)) for _, run in itertools.groupby(rows.tolist())], np.int64)
    values, inverse = rows[counts.cumsum() - 1], np.arange(len(counts)).repeat(counts)
    return (values, inverse.reshape(x.shape if dim is None else -1), counts) if options else values


def _repeats(make: Make) -> Samples:
    yield call(make.of(make.indices(3, 3, 5)), **_EVERYTHING).plainly()
    if make.thorough:
        yield call(make.of(make.indices(2, 19, 3)), dim=0, **_EVERYTHING).plainly()
        yield call(make(0)).plainly()


ROWS = [
    Row("searchsorted", _searchsorted, _searches),
    Row("bucketize", lambda x, bounds, right: _searchsorted(bounds, x, right), _buckets),
    Row("isin", np.isin, _memberships, accepts=NUMERIC),
    Row("unique", _unique, _repeats, needs_data=True, differentiable=False),
    Row("unique_consecutive", _unique_consecutive, _repeats, needs_data=True, differentiable=False),
]
