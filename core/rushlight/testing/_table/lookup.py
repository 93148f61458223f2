"""Rows for looking up embeddings."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import Make, Row, Samples, call


def _embeddings(make: Make) -> Samples:
    yield from [call(make(4, 5), make.indices(4, *shape)) for shape in ((2, 3), (), (0,))]
    yield call(make(3, 1), np.array([0, 1, 2, 2]), 1).with_gradient([[1], [0], [2]])
    yield call(make(3, 1), np.array([0, 2, 2]), -1, True).with_gradient([[1], [0], [1]])
    yield from [call(make(3, 2), np.array([n])).raises(IndexError).reading() for n in (3, -1)]
    yield call(make(3), np.array([0])).raises(RuntimeError)


ROWS = [
    Row("embedding", lambda weight, indices, *options: weight[indices], _embeddings),
]
