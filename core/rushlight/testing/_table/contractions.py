"""Rows for ``einsum`` and its kin."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.row import NUMERIC, SUMMED, Array, Make, Row, Samples, call


def _einsums(make: Make) -> Samples:
    yield call("ij,kj->ki", make(3, 4), make(2, 4))
    if make.thorough:
        yield call("...ij,...jk", make(2, 1, 2, 3), make(3, 3, 2)).plainly()
        yield call("iij,j,k->k", make(3, 3, 2), make(2), make(4)).plainly()
        yield call("ij,ij->i", make(3, 1), make(3, 4)).plainly()
        yield call("ij,jk", make(3, 0), make(0, 2)).plainly()
        yield call(make(3), [1], make(2), [0]).plainly()
    for equation in ("ij,ij", "i,jk", "ij,jk->ii", "ij,jk->l", "ij", "i.j,jk"):
        yield call(equation, make(3, 4), make(4, 2)).raises(RuntimeError)


def _tensordots(make: Make) -> Samples:
    yield call(make(2, 3, 4), make(3, 4, 2))
    yield call(make(3, 4), make(2, 3), ([0], [-1])).plainly()
    yield call(make(3, 4), make(3, 4), 1).raises(RuntimeError)


def _bilinear(x: Array, y: Array, weight: Array, bias: Array) -> Array:
    return np.einsum("...i,kij,...j->...k", x, weight, y) + bias


def _bilinears(make: Make) -> Samples:
    yield call(make(2, 3, low=-1, high=1), make(2, 4, low=-1, high=1), make(5, 3, 4), make(5))
    yield call(make(2, 3), make(1, 4), make(5, 3, 4), make(5)).raises(RuntimeError)


ROWS = [
    Row("einsum", np.einsum, _einsums, accepts=NUMERIC, tolerance=SUMMED),
    Row("tensordot", np.tensordot, _tensordots, accepts=NUMERIC, tolerance=SUMMED),
    Row(
        "inner",
        np.inner,
        lambda make: [call(make(3, 4), make(2, 4)), call(make(3), make(1)).raises(RuntimeError)],
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
    *[
        Row(name, _bilinear, _bilinears, accepts=NUMERIC, tolerance=SUMMED)
        for name in ("bilinear", "nn.functional.bilinear")
    ],
]
