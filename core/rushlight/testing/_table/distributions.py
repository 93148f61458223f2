"""Rows for the distributions that are made from others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.random import MANY, follows, normal, randint, randn, unit, with_shares
from rushlight.testing._table.row import Array, Make, Row, Samples, Tolerance, call

_F32 = dtypes.float32
_FLOATS = dtypes.float16, _F32
_KINDS = dtypes.bool_, dtypes.int8, dtypes.int64, _F32


def _bernoulli(x: Array, p: Array = None) -> Array:
    return (unit(x.shape, 24) < (x if p is None else p)).astype(x.dtype)


def _chances(make: Make) -> Samples:
    yield call(make(3, 5), 0.25)  # only with ``p`` is ``bernoulli_`` the in-place form
    yield call(make(3, 5, low=0, high=1)).plainly()
    yield call(make.of([0, 1] * 9)).plainly()
    yield call(make.of([0.5, 1.5])).raises(RuntimeError).reading()


def _trials(make: Make) -> Samples:
    yield call(make(3, 5), 0.25).plainly()
    yield call(make(3, 5), p=make(5, low=0, high=1, dtype=_F32)).plainly()
    yield call(make(3), 1.5).raises(RuntimeError)


def _normal(mean: Array, std: Array, size: Any = None) -> Array:
    return mean + std * randn(size or np.broadcast(mean, std).shape, _F32)


def _normals(make: Make) -> Samples:
    pairs = (make(3, 1), make(5, low=0)), (make(3, 5), 0.5), (0.5, make(3, 5, low=0))
    yield from [call(*pair).plainly() for pair in pairs]
    yield call(1.0, 0.5, (3, 5), device=make.device)
    yield call(make(2), make.of([1, -1])).raises(RuntimeError).reading()


def _filler(name: str, args: Any, test: Callable[[Array], bool], wrong: Any) -> Row:
    def samples(make: Make) -> Samples:
        yield call(make(MANY), *args).satisfying(test).plainly()
        yield call(make(3), *wrong).raises(RuntimeError)

    return Row(name, lambda x, *args: x, samples, dtypes=_FLOATS)


def _integers(x: Array, *bounds: int | None) -> Array:
    return x if not bounds or None in bounds else randint(*bounds, x.shape).astype(x.dtype)


def _ranges(make: Make) -> Samples:
    yield from [call(make(3, 5), *bounds).plainly() for bounds in ((2,), (1, 2))]
    yield call(make(3), 1, 1).raises(RuntimeError)


def _whole_ranges(make: Make) -> Samples:
    if make.dtype is dtypes.int64:
        for low, args in ((0, ()), (-(2**63), (-(2**63), None))):
            evenly = follows(lambda x, low=low: (x - low) / (2.0**63 - low))
            yield call(make(MANY), *args).satisfying(evenly).plainly()


ROWS = [
    Row("bernoulli", _bernoulli, _chances, dtypes=_FLOATS),
    Row("bernoulli_", _bernoulli, _trials, dtypes=_KINDS),
    Row(
        "normal",
        _normal,
        _normals,
        dtypes=_FLOATS,
        tolerance=Tolerance(32, floor=3),
        differentiable=False,
    ),
    _filler("log_normal_", (1, 0.5), follows(lambda x: normal(1, 0.5)(np.log(x))), (0, 0)),
    _filler("cauchy_", (1, 2), follows(lambda x: 0.5 + np.arctan((x - 1) / 2) / np.pi), (0, 0)),
    _filler(
        "geometric_",
        (0.5,),
        lambda x: with_shares([0.5, 0.25, 0.125, 0.125], 1)(np.minimum(x, 4).astype(int)),
        (1,),
    ),
    Row("random_", _integers, _ranges, _whole_ranges, dtypes=_KINDS),
    Row("randint_like", _integers, _ranges, dtypes=_KINDS),
]
