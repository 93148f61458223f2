"""Rows for the operator that sparse products come down to."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import NUMERIC, SUMMED, Array, Make, Row, Samples, call


def _product(starts: Array, indices: Array, values: Array, dense: Array) -> Array:
    total = np.zeros((len(starts) - 1, dense.shape[1]), dense.dtype)
    rows = np.repeat(np.arange(len(total)), np.diff(starts))
    np.add.at(total, rows, values[:, None] * dense[indices])
    return total


def _products(make: Make) -> Samples:
    starts, indices = np.array([0, 3, 3, 5]), np.array([3, 0, 3, 1, 2])
    yield call(starts, indices, make(5), make(4, 3))
    if make.thorough:
        yield call(starts.astype(np.int32), indices.astype(np.int32), make(5), make(4, 1)).plainly()
        yield call(starts * 0, indices[:0], make(0), make(4, 3)).plainly()
    for wrong in (indices + 1, indices - 1):
        yield call(starts, wrong, make(5), make(4, 3)).raises(IndexError).reading()
    for wrong in ([0, 4, 3, 5], [1, 3, 3, 5], [0, 3, 3, 6], [0, -1, 3, 5]):
        yield call(np.array(wrong), indices, make(5), make(4, 3)).raises(RuntimeError).reading()
    yield call(starts, indices, make(4), make(4, 3)).raises(RuntimeError)


ROWS = [
    Row(
        "_compressed_matmul",
        _product,
        _products,
        accepts=NUMERIC,
        tolerance=SUMMED,
        differentiable=False,
    )
]
