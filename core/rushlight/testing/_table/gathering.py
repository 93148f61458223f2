"""Rows for reading and writing the elements that indices point to, and for finding them."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.prims import gather, gathers, scatter, scatters
from rushlight.testing._table.row import (
    SUMMED,
    Array,
    Generator,
    Make,
    Row,
    Samples,
    call,
)

_OUT_OF_RANGE = IndexError, RuntimeError


def _gathers(make: Make) -> Samples:
    yield from gathers(make)
    yield call(make(), 0, np.array(0))
    yield call(make(3, 5), -1, make.indices(5, 2, 2).astype(np.int32))
    yield call(make(3, 5), 1, make.indices(5, 4, 2)).raises(RuntimeError)
    yield call(make(3), 0, make(2, dtype=dtypes.float32)).raises(RuntimeError)


def _scatters(duplicates: bool) -> Generator:
    def samples(make: Make) -> Samples:
        yield from scatters(make, duplicates=duplicates)
        yield call(make(), 0, np.array(0), make())
        yield call(make(3, 5), -1, np.array([[4, 0]]), make(2, 3))
        if not duplicates:
            yield call(make(3, 5), 1, make.indices(5, 3, 4), make.number)
        elif make.is_float:  # a half-precision sum of ones would stall
            yield call(make.of([0]), 0, np.zeros(4096, np.int64), make.of(np.ones(4096)))
        yield call(make(3), 0, np.array([0, 1]), make(1)).raises(RuntimeError)

    return samples


def _selections(make: Make) -> Samples:
    yield from [call(make(3, 5), dim, make.indices(3, 4)) for dim in (0, -1)]
    yield from [call(make(3, 5), 1, np.array(2)), call(make(3, 5), 0, make.indices(3, 0))]
    yield from [call(make(0, 5), 1, make.indices(5, 2)), call(make(), 0, np.array([0]))]
    yield from [call(make(3), 0, np.array([n])).raises(_OUT_OF_RANGE).reading() for n in (3, -1)]
    yield call(make(3), 0, make.indices(3, 2, 2)).raises(IndexError)


def _index_select(x: Array, dim: int, index: Array) -> Array:
    return np.take(x, index.reshape(-1), dim) if x.ndim else x


def _masked_fills(make: Make) -> Samples:
    yield call(make(3, 5), make.mask(3, 5), make.number)
    yield call(make(3, 5), make.mask(5), make())
    yield from [call(make(*shape), make.mask(*shape), make.number) for shape in ((), (0,), (67,))]
    if make.is_float:
        yield call(make(5), make.mask(3, 5), -math.inf)
    yield call(make(3), make.indices(2, 3), make.number).raises(RuntimeError)


def _masked_selects(make: Make) -> Samples:
    pairs = [((3, 5), (3, 5)), ((5,), (3, 1)), ((), ()), ((0,), (0,))]
    yield from [call(make(*shape), make.mask(*mask)) for shape, mask in pairs]
    yield call(make(3), make.indices(2, 3)).raises(RuntimeError)


def _masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


def _nonzeros(make: Make) -> Samples:
    for shape in ((3, 5), (), (0, 3), (2, 3, 19)):
        yield call(make.of(make.mask(*shape)))
    yield from [call(make.of([0, 0])), call(make.edges()), call(make(3, 5), as_tuple=True)]


ROWS = [
    Row("gather", gather, _gathers),
    Row("scatter", scatter, _scatters(duplicates=False)),
    Row("scatter_", scatter, _scatters(duplicates=False)),
    Row("scatter_add", partial(scatter, how="add"), _scatters(duplicates=True), tolerance=SUMMED),
    Row("index_select", _index_select, _selections),
    Row("masked_fill", lambda x, mask, value: np.where(mask, value, x), _masked_fills),
    Row("masked_select", _masked_select, _masked_selects, needs_data=True),
    Row(
        "nonzero",
        lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        _nonzeros,
        needs_data=True,
    ),
]
