"""Rows for counting values in bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    CLOSE,
    FLOATING,
    INTEGER,
    ONCE,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _bincounts(make: Make) -> Samples:
    yield call(make(19, low=0))
    if make.dtype is dtypes.int64:
        yield call(make(19, low=0), make(19, dtype=dtypes.float32), 7)
        yield call(make.of([1, -1])).raises(RuntimeError)


def _histc(x: Array, bins: int, *ends: float) -> Array:
    return np.histogram(x, bins, ends or None)[0].astype(np.float64)  # type: ignore[arg-type]


def _histcs(make: Make) -> Samples:
    yield call(make.of([-3, -2, -1, 0.5, 1, 2, 2.5]), 4, -2, 2).plainly()
    if make.thorough:
        yield call(make(3, 5), 4).plainly()
    yield call(make(3), 4, 2, 1).raises(RuntimeError)


def _histogram(x: Array, bins: Any, weight: Array = None, **options: Any) -> tuple[Array, Array]:
    counts, edges = np.histogram(x, bins, weights=weight, **options)
    return counts.astype(np.float64), edges.copy()


def _histograms(make: Make) -> Samples:
    yield call(make.of([-3, -2, -1, 0.5, 1, 2, 2.5]), 4, range=(-2, 2)).plainly()
    if make.thorough:
        edges = make.of([-2, 0, 0.5, 3])
        yield call(make(3, 5), edges, weight=make(3, 5, low=0), density=True).plainly()
    yield call(make(3), 0).raises(RuntimeError)


_COUNTING: dict[str, Any] = {"accepts": FLOATING, "tolerance": CLOSE, "differentiable": False}

ROWS = [
    Row(
        "bincount",
        np.bincount,
        _bincounts,
        accepts=INTEGER,
        tolerance=SUMMED,
        needs_data=True,
        differentiable=False,
    ),
    Row("histc", _histc, _histcs, **_COUNTING),
    Row("histogram", _histogram, _histograms, **_COUNTING),
    # The kit cannot compare a result that nests tuples, so this row has only refusals.
    Row(
        "histogramdd",
        np.histogramdd,
        lambda make: [call(x, [2, 2]).raises(RuntimeError) for x in (make(2), make(5, 3))],
        dtypes=ONCE,
    ),
]
