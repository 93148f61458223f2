"""Rows for ``tensor[...]`` and ``tensor[...] = value``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    ONCE,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)

_S = np.s_


def _subscripts(make: Make) -> Iterator[tuple[Any, bool]]:
    """Subscripts for the shape (3, 4, 5) that pick no element twice, and whether each is a mask."""
    rows, columns = np.array([-1, 0]), np.array([[1], [3], [0]])
    subscript: Any
    for subscript in (
        _S[rows, columns],
        1,
        _S[1:, ::2, -1],
        _S[..., None, 2],
        _S[0, 1, 2],
        _S[2:1],
    ):
        yield subscript, False
    if make.thorough:
        for subscript in (
            _S[:, rows],
            _S[rows, :, columns],
            _S[:, columns, rows],
            _S[[0, 2], 1:],
            rows[:0],
            ...,
        ):
            yield subscript, False
        yield _S[:, make.mask(4, 5)], True
    yield make.mask(3, 4, 5), True


def _get(x: Array, subscript: Any) -> Array:
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    return x[items if any(item is ... for item in items) else (*items, ...)]


def _wrong(make: Make, *value: Any) -> Samples:
    for subscript in (3, _S[0, 0, 0], make.mask(2), make(2, dtype=dtypes.float32)):
        yield call(make(3, 2), subscript, *value).raises(IndexError)
    for index in (3, -4, 1 << 40):
        yield call(make(3, 2), np.array([0, index]), *value).raises(IndexError).reading()
    yield call(make(3), _S[::-1], *value).raises(ValueError)


def _reads(make: Make) -> Samples:
    for subscript, is_mask in _subscripts(make):
        yield replace(call(make(3, 4, 5), subscript), needs_data=is_mask)
    yield call(make(3, 2), make.indices(3, 2, 4))
    yield from _wrong(make)


def _writes(make: Make) -> Samples:
    for subscript, is_mask in _subscripts(make):
        x = make(3, 4, 5)
        picked = _get(x, subscript).shape
        for value in (make(*picked), make.number, make(*picked[-1:]))[: 3 if make.thorough else 2]:
            yield replace(call(x, subscript, value), needs_data=is_mask)
    yield call(make(3, 2), 0, make(3)).raises(RuntimeError)
    yield from _wrong(make, make.number)


def _put(x: Array, subscript: Any, value: Array, accumulate: bool = False) -> Array:
    result = x.copy()
    if accumulate:
        np.add.at(result, subscript, value)
    else:
        result[subscript] = value
    return result


def _puts(make: Make) -> Samples:
    yield call(make(3, 5), (np.array([2, 0]), np.array([1, -1])), make(2))
    yield call(make(3, 5), (np.array([1, 1, 0, 1]),), make(4, 5), accumulate=True).within(SUMMED)
    yield call(make(3, 5), (np.array([1, 1]),), make(), accumulate=True).within(SUMMED)
    yield call(make(3, 5), (make.mask(3, 5),), make()).reading()


def _indexings(make: Make) -> Samples:
    yield call(make(3, 5), [make.indices(3, 4)])
    yield call(make(3, 5), [None, make.indices(5, 2, 2)])


ROWS = [
    Row("__getitem__", _get, _reads, view=True),
    Row("__setitem__", _put, _writes, writes=True),
    Row("index_put", _put, _puts, dtypes=ONCE),
    Row("index_put_", _put, _puts),
    Row(
        "index",
        lambda x, indices: x[tuple([_S[:] if i is None else i for i in indices])],
        _indexings,
        dtypes=ONCE,
    ),
]
