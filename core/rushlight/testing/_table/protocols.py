"""Rows for Python's operators and protocols. The operators behind them have rows of their own."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    shapes,
)
from rushlight.testing._table.row import (
    CLOSE,
    INTEGRAL,
    ONCE,
    SUMMED,
    DType,
    Generator,
    Make,
    Row,
    Samples,
    call,
)

_ARITHMETIC = "add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow"
_BITWISE = "and", "or", "xor", "lshift", "rshift"
_INT = (dtypes.int32,)


def _operands(make: Make) -> Samples:
    yield call(make(3, 5, low=1), make(3, 5, low=1)).plainly()
    yield call(make(3, 5, low=1), make.number).plainly()


def _binary(symbol: str, tried: tuple[DType, ...]) -> list[Row]:
    function = operator.truediv if symbol == "div" else getattr(operator, f"__{symbol}__")
    options: dict[str, Any] = {"dtypes": tried, "tolerance": CLOSE}
    return [
        Row(f"__{symbol}__", function, _operands, **options),
        Row(f"__r{symbol}__", lambda x, y: function(y, x), _operands, **options),
        Row(f"__i{symbol}__", function, _operands, writes=True, **options),
    ]


def _comparison(symbol: str) -> Row:
    return Row(f"__{symbol}__", getattr(operator, symbol), _operands, dtypes=_INT)


def _matrices(make: Make) -> Samples:
    yield call(make(3, 3), make(3, 3))


def _number(error: type[Exception]) -> Generator:
    return lambda make: [call(make()), call(make(1, 1)), call(make(2)).raises(error)]


ROWS = [
    *[row for symbol in _ARITHMETIC for row in _binary(symbol, ONCE)],
    *[row for symbol in _BITWISE for row in _binary(symbol, _INT)],
    *map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge")),
    Row("__matmul__", np.matmul, _matrices, dtypes=ONCE, tolerance=SUMMED),
    Row("__rmatmul__", lambda x, y: y @ x, _matrices, dtypes=ONCE, tolerance=SUMMED),
    Row("__neg__", np.negative, shapes(), dtypes=ONCE),
    Row("__pos__", lambda x: x, shapes(), dtypes=ONCE, view=True),
    Row("__abs__", np.abs, shapes(), dtypes=ONCE),
    Row("__invert__", np.invert, shapes(), dtypes=_INT),
    Row("__bool__", lambda x: bool(x.item()), _number(RuntimeError), needs_data=True),
    Row("__float__", lambda x: float(x.item()), _number(ValueError), needs_data=True),
    Row("__int__", lambda x: int(x.item()), _number(ValueError), needs_data=True),
    Row(
        "__index__", lambda x: int(x.item()), _number(TypeError), accepts=INTEGRAL, needs_data=True
    ),
    Row("__reversed__", lambda x: x[::-1], lambda make: [call(make(3, 5))], dtypes=ONCE),
    Row(
        "__contains__",
        operator.contains,
        lambda make: [call(make.of([1, 2]), n) for n in (2, 3)],
        dtypes=ONCE,
        needs_data=True,
    ),
    Row(
        "__format__",
        lambda x, spec: format(x.item(), spec),
        lambda make: [call(make(), ".2f")],
        dtypes=ONCE,
        needs_data=True,
    ),
    Row("__copy__", lambda x: x, shapes(), dtypes=ONCE, view=True, differentiable=False),
    Row(
        "__deepcopy__", lambda x, memo: x, lambda make: [call(make(3, 5), {})], differentiable=False
    ),
]
