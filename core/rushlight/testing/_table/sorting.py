"""Rows for sorting and order statistics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rushlight.testing._table.families import along, on_rows
from rushlight.testing._table.row import Array, Make, Row, Samples, call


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


ROWS = [
    Row("argsort", on_rows(_argsort), _sorts),
    Row("sort", on_rows(_sort), _sorts),
    Row("topk", _topk, _topks),
]
