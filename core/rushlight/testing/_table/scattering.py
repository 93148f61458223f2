"""Rows for writing or accumulating into the places that an index names."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    FEW,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)

_SUMMABLE = dtypes.int32, dtypes.float16, dtypes.float32, dtypes.float64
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


def _index_reduce(
    x: Array, dim: int, index: Array, source: Array, *how: Any, **options: Any
) -> Array:
    spread = np.broadcast_to(index, source.swapaxes(dim, -1).shape).swapaxes(dim, -1)
    return _scatter_reduce(x, dim, spread, source, *how, **options)


def _index_reduces(make: Make) -> Samples:
    yield call(make(2, 4), 1, np.array([0, 2, 0]), make(2, 3), "amax")
    yield call(make(2, 4), 1, np.array([0, 2, 0]), make(2, 3), "mean", include_self=False).plainly()
    yield call(make(2), 0, np.array([0]), make(1), "sum").raises(RuntimeError)


def _index_copy(x: Array, dim: int, index: Array, source: Any) -> Array:
    result = x.copy()
    result[(*[slice(None)] * dim, index)] = source
    return result


def _index_copies(make: Make) -> Samples:
    yield call(make(2, 4), 1, np.array([3, 0]), make(2, 2))
    yield call(make(2, 4), 1, np.array([3]), make(2, 2)).raises(IndexError)


def _index_fills(make: Make) -> Samples:
    yield from [call(make(2, 4), 1, np.array([-1, 0, 0]), x) for x in (make.number, make())]
    yield call(make(2), 0, np.array([-3]), make.number).raises(IndexError).reading()


def _put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    flat = x.flatten()
    (np.add.at if accumulate else np.put)(flat, index.ravel(), source.ravel())
    return flat.reshape(x.shape)


def _puts(make: Make) -> Samples:
    yield call(make(2, 3), np.array([[4], [-1]]), make(2))
    yield call(make(2, 3), np.array([1, 1]), make(2), True)
    yield call(make(2, 3), np.array([1, 1]), make(3)).raises(IndexError)


def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    result, mask = x.copy(), np.broadcast_to(mask, x.shape)
    result[mask] = source.ravel()[: mask.sum()]
    return result


def _masked_scatters(make: Make) -> Samples:
    mask = np.array([False, True, True])
    yield call(make(2, 3), mask, make(3, 2))
    yield call(make(2, 3), mask, make(3)).raises(RuntimeError).reading()


ROWS = [
    Row("scatter_reduce", _scatter_reduce, _scatter_reduces, dtypes=_SUMMABLE, tolerance=SUMMED),
    Row("index_add", _index_add, _index_adds, dtypes=_SUMMABLE, tolerance=SUMMED),
    Row("index_reduce", _index_reduce, _index_reduces, dtypes=_SUMMABLE, tolerance=SUMMED),
    Row("index_copy", _index_copy, _index_copies, dtypes=FEW),
    Row("index_fill", _index_copy, _index_fills, dtypes=FEW),
    Row("put", _put, _puts, dtypes=_SUMMABLE, tolerance=SUMMED),
    Row("masked_scatter", _masked_scatter, _masked_scatters, dtypes=FEW),
]
