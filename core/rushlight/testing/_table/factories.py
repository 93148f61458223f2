"""Rows for the less common ways to make a tensor."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import FEW, ONCE, Make, Row, Samples, call


def _permutations(make: Make) -> Samples:
    yield call((2, 3, 4), (2, 0, 1), device=make.device)
    yield call((2, 3), (0, 0), device=make.device).raises(RuntimeError)


ROWS = [
    Row(
        "scalar_tensor",
        lambda s: np.array(s, np.float64),
        lambda make: [call(3, device=make.device)],
        dtypes=ONCE,
    ),
    Row(
        "empty_permuted",
        lambda size, order: np.ma.array(np.zeros(size), mask=True),
        _permutations,
        dtypes=ONCE,
    ),
    Row(
        "fill",
        np.full_like,
        lambda make: [call(make(2, 3), make.number), call(make(2, 3), make())],
        dtypes=FEW,
    ),
    Row(
        "new_tensor",
        lambda x, data: np.array(data, x.dtype),
        lambda make: [call(make(2), [[1, 0, 1]])],
        dtypes=FEW,
        differentiable=False,
    ),
    Row(
        "resize_as_",
        lambda x, other: x[: other.size].reshape(other.shape),
        lambda make: [call(make(6), make(2, 2)).plainly()],
        dtypes=ONCE,
        view=True,
        differentiable=False,
    ),
]
