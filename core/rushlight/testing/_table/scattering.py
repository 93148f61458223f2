"""Rows for writing or accumulating into the places that an index names."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import SUMMED, Array, Make, Row, Samples, call

_FEW = dtypes.int32, dtypes.float16, dtypes.float32, dtypes.float64
_REDUCTIONS: dict[str, Any] = {
    "sum": np.sum,
    "prod": np.prod,
    "mean": lambda xs: np.mean(xs) if xs[0].dtype.kind == "f" else np.sum(xs) // len(xs),
    "amax": np.max,
    "amin": np.min,
}


def _scatter_reduce(
    x: Array, dim: int, index: Array, src: Array, reduce: str, include_self: bool = True
) -> Array:
    result = x.copy()
    groups: dict[tuple[int, ...], list[Any]] = {}
    for at in np.ndindex(index.shape):
        place = (*at[:dim], index[at], *at[dim:][1:])
        groups.setdefault(place, [x[place]] * include_self).append(src[at])
    for place, values in groups.items():
        result[place] = _REDUCTIONS[reduce](values)
    return result


def _scatter_reduces(make: Make) -> Samples:
    index = np.array([[0, 2, 0], [1, 1, 1]])
    for reduce in _REDUCTIONS:
        yield call(make(2, 4), 1, index, make(2, 4), reduce)
        if make.thorough:
            yield call(make(2, 4), -1, index, make(2, 3), reduce, include_self=False).plainly()
    if make.thorough:
        yield call(make(2, 4), 1, index, make.of([[0, 0, 2], [0, 3, 0]]), "prod").plainly()
    yield call(make(2, 4), 1, index, make(2, 3), "median").raises(RuntimeError)


def _index_add(x: Array, dim: int, index: Array, source: Array, alpha: float = 1) -> Array:
    result = x.copy()
    np.add.at(result.swapaxes(0, dim), index, alpha * source.swapaxes(0, dim))
    return result


def _index_adds(make: Make) -> Samples:
    yield call(make(3, 4), 1, np.array([0, 3, 0]), make(3, 3))
    yield call(make(3, 2), 0, np.array([2], np.int32), make(1, 2), alpha=2)
    yield call(make(3, 4), 1, np.array([0]), make(2, 1)).raises(RuntimeError)


ROWS = [
    Row("scatter_reduce", _scatter_reduce, _scatter_reduces, dtypes=_FEW, tolerance=SUMMED),
    Row("index_add", _index_add, _index_adds, dtypes=_FEW, tolerance=SUMMED),
]
