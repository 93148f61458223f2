"""Rows for evenly spaced numbers, and patterns of indices."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.families import cast
from rushlight.testing._table.row import (
    CLOSE,
    NUMERIC,
    ONCE,
    Make,
    Row,
    Samples,
    call,
)


def _spacings(make: Make) -> Samples:
    options = {"dtype": make.dtype, "device": make.device}
    yield from [call(0, 2, steps, **options) for steps in (5, 1, 0)]
    yield call(2, 0, 19, **options)
    yield call(0, 1, -1, **options).raises(RuntimeError)


def _triangles(make: Make) -> Samples:
    for sizes in ((3, 4, 0), (4, 2, 1), (5, 3, -2), (2, 2, 5), (2, 2, -5), (3, 0, 0)):
        yield call(*sizes, device=make.device)
    yield call(-1, 2, device=make.device).raises(RuntimeError)


ROWS = [
    Row(
        "linspace",
        lambda *args, dtype: cast(np.linspace(*args), dtype),
        _spacings,
        dtypes=NUMERIC,
        tolerance=CLOSE,
    ),
    Row(
        "logspace",
        lambda *args, dtype: cast(np.logspace(*args), dtype),
        _spacings,
        dtypes=NUMERIC,
        tolerance=CLOSE,
    ),
    Row(
        "tril_indices", lambda n, m, k: np.stack(np.tril_indices(n, k, m)), _triangles, dtypes=ONCE
    ),
    Row(
        "triu_indices", lambda n, m, k: np.stack(np.triu_indices(n, k, m)), _triangles, dtypes=ONCE
    ),
]
