"""Rows for logarithms and powers in other bases."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.families import (
    briefly,
    briefly_paired,
    real,
    two_numbers,
    with_number,
)
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    FLOATING,
    Array,
    Generator,
    Row,
    Tolerance,
    call,
)

_NEAR = Tolerance(4, floor=1)


def _exactly(*values: float) -> Generator:
    return lambda make: [call(make.of(values)).within(EQUAL).plainly()] * make.thorough


def _logit(x: Array, eps: float | None = None) -> Array:
    x = x if eps is None else np.clip(x, eps, 1 - eps)
    return np.log(x / (1 - x))


def _xlogy(x: Array, y: Array) -> Array:
    return np.where((x == 0) & (y == y), 0, x * np.log(y))


ROWS = [
    Row("log2", real(np.log2), briefly(0.1), _exactly(*2.0 ** np.arange(99)), tolerance=CLOSE),
    Row("log10", real(np.log10), briefly(0.1), _exactly(*10.0 ** np.arange(11)), tolerance=CLOSE),
    Row("exp2", real(np.exp2), briefly(), _exactly(*range(-126, 128)), tolerance=CLOSE),
    Row("logaddexp", np.logaddexp, briefly_paired(), accepts=FLOATING, tolerance=_NEAR),
    Row("logaddexp2", np.logaddexp2, briefly_paired(), accepts=FLOATING, tolerance=_NEAR),
    Row("logit", real(_logit), briefly(0.1, 0.9), briefly(0, 1, eps=0.25), tolerance=_NEAR),
    Row("xlogy", real(_xlogy), briefly_paired(0.5), with_number, two_numbers, tolerance=CLOSE),
]
