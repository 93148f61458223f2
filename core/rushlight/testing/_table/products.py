"""Rows for matrix products."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import (
    NUMERIC,
    SUMMED,
    Generator,
    Make,
    Row,
    Samples,
    call,
)


def _pairs(*pairs: tuple[Shape, Shape], wrong: tuple[Shape, Shape]) -> Generator:
    def samples(make: Make) -> Samples:
        yield from [call(make(*left, low=-1, high=1), make(*right)) for left, right in pairs]
        yield call(make(*wrong[0]), make(*wrong[1])).raises(RuntimeError)
        if make.dtype is not dtypes.int32:
            left, right = pairs[0]
            yield call(make(*left), make(*right, dtype=dtypes.int32)).raises(RuntimeError)

    return samples


def _product(name: str, *generators: Generator) -> Row:
    return Row(name, np.matmul, *generators, accepts=NUMERIC, tolerance=SUMMED)


def _linears(make: Make) -> Samples:
    for batch in ((3,), (), (2, 3), (0,)):
        yield call(make(*batch, 4), make(5, 4), make(5))
    yield call(make(3, 4), make(5, 4))
    yield call(make(3, 0), make(5, 0), make(5))
    yield call(make(13, 19, low=-1, high=1), make(35, 19), make(35))
    yield call(make(3, 4), make(4, 5)).raises(RuntimeError)
    yield call(make(3, 4), make(5, 4), make(4)).raises(RuntimeError)


ROWS = [
    _product(
        "mm",
        _pairs(
            ((3, 4), (4, 5)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
            ((7, 19), (19, 35)),
            wrong=((3, 4), (3, 4)),
        ),
    ),
    _product(
        "bmm", _pairs(((2, 3, 4), (2, 4, 5)), ((0, 3, 4), (0, 4, 5)), wrong=((2, 3, 4), (1, 4, 5)))
    ),
    _product("dot", _pairs(((5,), (5,)), ((0,), (0,)), ((35,), (35,)), wrong=((3,), (4,)))),
    _product(
        "matmul",
        _pairs(
            *[
                (left, right)
                for left in ((3, 4), (4,), (2, 3, 4))
                for right in ((4, 5), (4,), (2, 4, 5))
            ],
            ((2, 1, 3, 4), (3, 4, 2)),
            ((2, 3, 0), (0, 5)),
            wrong=((), (3,)),
        ),
    ),
    Row(
        "linear",
        lambda x, weight, bias=0: x @ weight.T + bias,
        _linears,
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
]
