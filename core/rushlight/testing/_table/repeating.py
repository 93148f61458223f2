"""Rows for repeating and rotating a tensor's elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.testing._table.row import Array, Make, Row, Samples, call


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


ROWS = [
    Row("repeat_interleave", _repeat_interleave, _interleavings),
]
