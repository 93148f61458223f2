"""The row for filling a diagonal."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import FEW, Array, Make, Row, Samples, call


def _filled(x: Array, value: float, wrap: bool = False) -> Array:
    x = x.copy()
    np.fill_diagonal(x, value, wrap)
    return x


def _diagonals(make: Make) -> Samples:
    yield from [call(make(*shape), make.number) for shape in ((2, 3), (4, 2), (2, 2, 2))]
    yield call(make(7, 2), make.number, True)
    yield from [call(make(*shape), 1).raises(RuntimeError) for shape in ((3,), (2, 2, 3))]


ROWS = [Row("fill_diagonal_", _filled, _diagonals, dtypes=FEW)]
