"""Rows for norms and distances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.testing._table.row import FLOATING, Array, Make, Row, Samples, Tolerance, call


def _norm(x: Array, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Array:
    if dim is None:
        return np.linalg.norm(x.reshape(-1), p)
    return np.linalg.norm(x, p, dim, keepdim)


def _norms(make: Make) -> Samples:
    yield call(make(3, 5), 2, 1)
    yield from [call(make(0)).plainly(), call(make.of([0, 0])).with_gradient([0, 0]).plainly()]
    if make.thorough:
        for p in (0, 1, 3, -1.5, math.inf, -math.inf):
            yield call(make(3, 5), p, -1, True).plainly()
        yield call(make(3, 5), "fro", (0, 1)).plainly()
        yield call(make.of([2, -2, 1]), math.inf).with_gradient([0.5, -0.5, 0]).plainly()
    yield call(make(3), "nuc").raises(RuntimeError)
    yield call(make(0), math.inf).raises(RuntimeError)


def _renorm(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    norms = _norm(x, p, 1 - dim, keepdim=True)
    return x * np.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def _cdist(x: Array, y: Array, p: float = 2, compute_mode: str = "") -> Array:
    return _norm(x[..., None, :] - y[..., None, :, :], p, -1)


def _cdists(make: Make) -> Samples:
    yield call(make(2, 3, 4), make(5, 4)).plainly()
    if make.thorough:
        yield from [call(make(3, 4), make(5, 4), p).plainly() for p in (1.5, math.inf)]
        yield call(make(3, 4), make(5, 4), compute_mode="use_mm_for_euclid_dist").plainly()
    yield call(make(3, 4), make(4, 3)).raises(RuntimeError)


def _row(name: str, *args: Any) -> Row:
    return Row(name, *args, accepts=FLOATING, tolerance=Tolerance(16))


ROWS = [
    _row("norm", _norm, _norms),
    _row("dist", lambda x, y: _norm(x - y), lambda make: [call(make(3, 5), make(5)).plainly()]),
    _row(
        "renorm",
        _renorm,
        lambda make: [call(make(3, 5), 2, 0, 3.5), call(make(3), 2, 0, 1).raises(RuntimeError)],
    ),
    _row("cdist", _cdist, _cdists),
]
