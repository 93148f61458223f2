"""Rows for repeating and rotating a tensor's elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.testing._table.row import (
    FEW,
    Array,
    Make,
    Row,
    Samples,
    call,
)
from rushlight.testing._table.views import cases


def _repeat_interleave(x: Array, repeats: Any = None, dim: int | None = None, **size: int) -> Array:
    return np.repeat(np.arange(len(x)), x) if repeats is None else np.repeat(x, repeats, dim)


def _interleavings(make: Make) -> Samples:
    counts = np.array([2, 0, 3])
    yield from [call(make(2, 3), 2, 1), call(make(2, 3), 2), call(make(2), 0)]
    yield call(make(2, 3), counts, -1, output_size=5)
    yield call(make(3), counts).reading()
    yield call(make(3), -counts).raises(RuntimeError).reading()
    yield call(make(3), counts, output_size=4).raises(RuntimeError).reading()
    yield call(make(2), counts).raises(RuntimeError)


def _roll(x: Array, shifts: Any, dims: Any = None) -> Array:
    return np.roll(x, shifts, dims)


ROWS = [
    Row("repeat_interleave", _repeat_interleave, _interleavings),
    Row("tile", np.tile, cases(((2, 3), (2,)), ((2,), (2, 3)), ((), ())), dtypes=FEW),
    Row(
        "roll",
        _roll,
        cases(
            ((3, 4), 1, 1),
            ((3, 4), (-1, 9), (0, 1)),
            ((3, 4), 5),
            ((0, 2), 1, 0),
            ((3, 4), (1, 1), 0, RuntimeError),
        ),
        dtypes=FEW,
    ),
    Row(
        "rot90",
        np.rot90,
        cases(*[((2, 3), k) for k in (1, 2, -1, 4)], ((2, 3, 2), 1, (2, 1)), ((3,), RuntimeError)),
        dtypes=FEW,
    ),
    Row("flipud", np.flipud, cases(((2, 3),), ((), RuntimeError)), dtypes=FEW),
    Row("fliplr", np.fliplr, cases(((2, 3),), ((3,), RuntimeError)), dtypes=FEW),
]
