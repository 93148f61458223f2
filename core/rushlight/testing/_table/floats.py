"""Rows for the operators on how floats are represented."""

from __future__ import annotations

import functools

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import briefly, briefly_paired, edge_pairs, real, with_number
from rushlight.testing._table.row import CLOSE, FLOATING, Array, Make, Row, Samples, call


def _exponents(make: Make) -> Samples:
    yield call(make(3, 5), make(3, 5))
    if make.is_float:
        powers = make.of([[-2000], [-200], [-3], [0], [5], [200], [2000]], dtypes.int32)
        yield call(make.edges(), powers).plainly()


def _ldexp(x: Array, power: Array) -> Array:
    return np.ldexp(x * 2 ** (power % 1), (power // 1).astype(np.int32))


def _neighbours(make: Make) -> Samples:
    """The step depends on the dtype, which a reference is not told."""

    def are_next(x: Array, y: Array, result: Array) -> bool:
        return np.array_equal(result.astype(float), np.nextafter(x, y).astype(float), True)

    for x, y in ((make(3, 5), make(3, 5)), edge_pairs(make)):
        yield call(x, y).satisfying(functools.partial(are_next, x, y)).plainly()


def _stand_ins(make: Make) -> Samples:
    yield call(make(3, 5))
    yield call(make.edges(), 1.5, 2, neginf=-3).plainly()
    if make.is_float:
        most = dtypes.finfo(make.dtype).max
        odd = call(make.of([np.nan, np.inf, -np.inf])).plainly()
        yield odd.satisfying(lambda result: result.astype(float).tolist() == [0, most, -most])


ROWS = [
    Row("signbit", np.signbit, briefly()),
    Row("copysign", real(np.copysign), briefly_paired(), with_number),
    Row("frexp", np.frexp, briefly(), accepts=FLOATING),
    Row("ldexp", real(_ldexp), _exponents, tolerance=CLOSE),
    Row("nextafter", np.nextafter, _neighbours, accepts=FLOATING),
    Row("nan_to_num", lambda x, *rest, **named: np.nan_to_num(x, True, *rest, **named), _stand_ins),
]
