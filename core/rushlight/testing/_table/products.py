"""Rows for matrix products."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import (
    ALL,
    CLOSE,
    NUMERIC,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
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


def _accumulating(name: str, multiply: Reference, base: Shape, left: Shape, right: Shape) -> Row:
    def reference(x: Array, y: Array, z: Array, beta: int = 1, alpha: int = 1) -> Array:
        return ((beta * x if beta else 0) + alpha * multiply(y, z)).astype(x.dtype)

    def samples(make: Make) -> Samples:
        factors = make(*left, low=-1, high=1), make(*right, low=-1, high=1)
        yield call(make(*base), *factors, beta=2, alpha=3).plainly()
        if make.thorough:
            yield call(make(base[-1]), *factors)
            yield call(make(*base) * np.float32("nan"), *factors, beta=0).plainly()
        yield call(make(2, *base), *factors).raises(RuntimeError)

    tried = NUMERIC if name == "addr" else ALL  # it alone takes bools
    return Row(name, reference, samples, accepts=NUMERIC, dtypes=tried, tolerance=SUMMED)


def _operands(*shapes: Shape) -> Generator:
    return lambda make: [call(*[make(*shape) for shape in shapes]).plainly()]


ROWS = [
    _accumulating("addmm", np.matmul, (3, 5), (3, 4), (4, 5)),
    _accumulating("addmv", np.matmul, (3,), (3, 4), (4,)),
    _accumulating("addr", np.outer, (3, 5), (3,), (5,)),
    _accumulating("baddbmm", np.matmul, (2, 3, 5), (2, 3, 4), (2, 4, 5)),
    _accumulating("addbmm", lambda x, y: (x @ y).sum(0), (3, 5), (2, 3, 4), (2, 4, 5)),
    _product("mv", _pairs(((3, 4), (4,)), wrong=((4,), (4,)))),
    _product("vdot", _pairs(((5,), (5,)), wrong=((1, 3), (3,)))),
    Row("outer", np.outer, _operands((3,), (5,)), tolerance=CLOSE),
    Row("kron", np.kron, _operands((2, 3), (2, 1, 2)), tolerance=CLOSE),
    Row("cross", np.cross, _operands((2, 3), (1, 3)), accepts=NUMERIC, tolerance=SUMMED),
    Row(
        "trace",
        lambda x: np.trace(x, dtype=None if x.dtype.kind == "f" else np.int64),
        _operands((3, 4)),
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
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
