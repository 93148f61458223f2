"""Rows for sorting and order statistics."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import along, on_rows
from rushlight.testing._table.row import (
    NUMERIC,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def _argsort(x: Array, dim: int, descending: bool = False, stable: bool = True) -> Array:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, dim, kind="stable")


def _sort(x: Array, dim: int, descending: bool = False, stable: bool = True) -> tuple[Array, Array]:
    order = _argsort(x, dim, descending)
    return np.take_along_axis(x, order, dim), order


def _sorts(make: Make) -> Samples:
    for sample in along()(make):
        yield replace(sample, kwargs={"dim": sample.args[1], "stable": True}, args=sample.args[:1])
    yield call(np.tile(make.edges(), 3), descending=True, stable=True)
    yield call(make(3, 5), dim=0, descending=True, stable=True)
    yield call(make(3, 0))


def _topk(x: Array, k: int, dim: int = -1, largest: bool = True) -> tuple[Array, ...]:
    pair = on_rows(_sort)(x, dim, largest)
    return tuple([np.take(each, range(k), dim) if x.ndim else each for each in pair])


def _topks(make: Make) -> Samples:
    yield from [call(make(3, 5), 2), call(make(5, 3), 5, 0, largest=False), call(make(3), 0)]
    yield from [call(make(), 1), call(make.edges(), 3), call(make(3), 4).raises(RuntimeError)]
    if make.thorough:  # long enough to be cut into groups, with ties and NaN across them
        rows = make.edges()[make.indices(len(make.edges()), 3, 701)]
        rows[2] = math.nan
        rows[2, [400, 700]] = math.inf
        yield from [call(rows, 5, largest=largest).plainly() for largest in (True, False)]


def _selecting(index_of: Reference) -> Reference:
    """From a function that finds the index in one row."""

    def reference(x: Array, dim: int | None = None, **options: Any) -> Any:
        if dim is None:
            return x.flat[index_of(x.reshape(-1))]
        indices = np.apply_along_axis(index_of, dim, x, **options)
        return np.take_along_axis(x, np.expand_dims(indices, dim), dim).squeeze(dim), indices

    return reference


def _kth(row: Array, k: int) -> Any:
    return np.argsort(row, kind="stable")[k - 1]


def _nanmedian(row: Array) -> Any:
    return _kth(row, max(1, ((row == row).sum() + 1) // 2))


def _median(row: Array) -> Any:
    return np.argmax(row != row) if (row != row).any() else _nanmedian(row)


def _mode(row: Array) -> Any:
    values, counts = np.unique(row, return_counts=True)
    return np.flatnonzero(row == values[counts.argmax()])[-1]


def _selections(**options: int) -> Generator:
    return lambda make: [
        call(make(3, 6), dim=1, **options).plainly(),
        call(make(3, 0), dim=1, **options).raises(IndexError),
    ]


def _medians(make: Make) -> Samples:
    if make.thorough:
        yield call(make.of([[3, math.nan], [1, math.nan], [math.nan] * 2]), 0).plainly()
        yield call(make.of([2, 1, 2, 3])).with_gradient([0.5, 0, 0.5, 0]).plainly()


def _modes(make: Make) -> Samples:
    if make.thorough:
        yield call(make.of([3, 2, 3, 2, 1]), 0).with_gradient([0, 0, 0, 1, 0]).plainly()


def _quantile(name: str) -> Row:
    def reference(x: Array, q: Any, dim: int | None = None, interpolation: str = "linear") -> Array:
        return getattr(np, name)(x, q, dim, method=interpolation)

    def samples(make: Make) -> Samples:
        yield call(make(3, 6), make.of([0.3, 0.9]), 1).plainly()
        if make.thorough:
            for how in ("lower", "higher", "nearest", "midpoint"):
                yield call(make(6), 0.35, interpolation=how).plainly()
            yield call(make.of([[1, math.nan, 4], [1, 2, 4], [math.nan] * 3]), 0.25, 1).plainly()
        yield call(make(3), 1.5).raises(RuntimeError).reading()

    return Row(name, reference, samples, accepts=(dtypes.float32, dtypes.float64), tolerance=SUMMED)


ROWS = [
    Row("msort", lambda x: np.sort(x, 0), lambda make: [call(make(5, 3)).plainly()]),
    Row("kthvalue", _selecting(_kth), _selections(k=2), accepts=NUMERIC),
    Row("median", _selecting(_median), _selections(), _medians, accepts=NUMERIC),
    Row("nanmedian", _selecting(_nanmedian), _selections(), _medians, accepts=NUMERIC),
    Row("mode", _selecting(_mode), _selections(), _modes),
    _quantile("quantile"),
    _quantile("nanquantile"),
    Row("argsort", on_rows(_argsort), _sorts),
    Row("sort", on_rows(_sort), _sorts),
    Row("topk", _topk, _topks),
]
