"""Rows for joining tensors, and rearranging their elements."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    shapes,
)
from rushlight.testing._table.row import (
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _cat(arrays: list[Array], dim: int = 0) -> Array:
    return np.concatenate([x for x in arrays if x.shape != (0,)] or arrays, dim)


def _cats(make: Make) -> Samples:
    yield call([make(3, 2), make(3, 0), make(3, 5)], -1)
    yield call([make(2, 19), make(0), make(1, 19)])
    yield call([make(0), make(0)])
    yield call([make(3)])
    yield call([make(2), make(3, dtype=dtypes.float32)])
    yield call([make(2, 3), make(2, 4)]).raises(RuntimeError)
    yield call([make(), make()]).raises(RuntimeError)
    yield call([make(2)], 1).raises(IndexError)


def _stacks(make: Make) -> Samples:
    yield from [call([make(3, 5), make(3, 5)], dim) for dim in (0, 1, -1)]
    yield from [call([make(), make()]), call([make(0), make(0)], 1)]
    yield call([make(2), make(3)]).raises(RuntimeError)


def _flips(make: Make) -> Samples:
    yield from shapes((0,))(make)
    yield from [call(make(2, 3, 4), (0, -1)), call(make(3), ())]
    yield call(make(2, 3), (0, 0)).raises(RuntimeError)


def _repeats(make: Make) -> Samples:
    yield from shapes((2, 1, 3))(make)
    yield from [
        call(make(3), (1,)),
        call(make(3), (0,)),
        call(make(2, 3), (2,)).raises(RuntimeError),
    ]


def _triangles(make: Make) -> Samples:
    yield from [call(make(3, 5), diagonal) for diagonal in (0, 1, -1, 9, -9)]
    yield from [call(make(2, 4, 3)), call(make(0, 3)), call(np.tile(make.edges(), (3, 1)))]
    yield call(make(3)).raises(RuntimeError)


ROWS = [
    Row("cat", _cat, _cats),
    Row("stack", np.stack, _stacks),
    Row("flip", lambda x, dims: np.flip(x, dims if x.ndim else None), _flips),
    Row("repeat", np.tile, _repeats),
    Row("tril", np.tril, _triangles),
    Row("triu", np.triu, _triangles),
]
