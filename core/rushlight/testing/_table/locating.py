"""Rows for flat positions, coordinates, and one-hot rows."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import FEW, ONCE, Array, Make, Row, Samples, call
from rushlight.testing._table.views import cases


def _takes(make: Make) -> Samples:
    yield from [call(make(2, 3), np.array([[5, 0], [-2, 0]])), call(make(), np.array(0))]
    yield from [call(make(2, 3), np.array([n])).raises(IndexError).reading() for n in (6, -7)]


def _takes_along(make: Make) -> Samples:
    yield call(make(2, 3), np.array([[2, -3]]), 1)
    yield call(make(2, 3), np.array([5, 0]), None)
    yield call(make(2, 3), np.array([0]), 1).raises(RuntimeError)


def _nonzero_static(x: Array, size: int, fill_value: int = -1) -> Array:
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


def _static_nonzeros(make: Make) -> Samples:
    x = make.of([[0, 1, 1], [1, 0, 0]])
    yield from [call(x, size=2), call(x, size=5, fill_value=7), call(make(0, 2), size=1)]


def _one_hot(x: Array, classes: int = -1) -> Array:
    return np.eye(x.max() + 1 if classes < 0 else classes, dtype=np.int64)[x]


def _classes(make: Make) -> Samples:
    yield from [call(make.indices(3, 2, 2), 4), call(np.array(1), 2)]
    yield call(make.indices(3, 4)).reading()
    yield from [call(np.array([n]), 3).raises(RuntimeError).reading() for n in (3, -1)]
    yield call(make(2), 3).raises(RuntimeError)


ROWS = [
    Row("take", np.take, _takes, dtypes=FEW),
    Row("take_along_dim", np.take_along_axis, _takes_along, dtypes=FEW),
    Row(
        "unravel_index",
        np.unravel_index,
        lambda make: [call(make.indices(24, 5), (2, 3, 4)), call(make(2), 3).raises(TypeError)],
        dtypes=ONCE,
    ),
    Row("argwhere", np.argwhere, cases(((2, 3),), ((),)), dtypes=FEW, needs_data=True),
    Row("nonzero_static", _nonzero_static, _static_nonzeros, dtypes=FEW),
    Row("one_hot", _one_hot, _classes, dtypes=ONCE),
    Row("nn.functional.one_hot", _one_hot, _classes, dtypes=ONCE),
]
