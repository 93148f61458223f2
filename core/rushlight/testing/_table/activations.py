"""Rows for the nonlinearities of neural networks, and softmax."""

from __future__ import annotations

import math

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    along,
    by_element,
    cast,
    on_rows,
    real,
    unary,
)
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    FLOATING,
    NUMERIC,
    SUMMED,
    Array,
    DType,
    Make,
    Row,
    Samples,
    Tolerance,
    call,
)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * by_element(math.erfc)(-x / math.sqrt(2))


def log_softmax(x: Array, dim: int, dtype: DType | None = None) -> Array:
    shifted = cast(x, dtype) - np.max(cast(x, dtype), dim, keepdims=True, initial=-math.inf)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def softmax(x: Array, dim: int, dtype: DType | None = None) -> Array:
    return np.exp(log_softmax(x, dim, dtype))


def _logits(make: Make) -> Samples:
    yield from along()(make)
    yield call(make(3, 0), 1)
    yield call(make.of([[1000, 1001], [-1000, -1001]]), 1)
    yield call(make(3, 5), 1, dtype=dtypes.float32)


ROWS = [
    Row(
        "relu",
        lambda x: np.maximum(x, 0),
        unary(),
        lambda make: [call(make.of([0, 1])).with_gradient([0, 1])],
        accepts=NUMERIC,
        tolerance=EQUAL,
    ),
    Row("sigmoid", real(_sigmoid), unary(), tolerance=CLOSE),
    Row("silu", lambda x: x * _sigmoid(x), unary(), accepts=FLOATING, tolerance=CLOSE),
    Row(
        "gelu",
        _gelu,
        unary(),
        unary(approximate="tanh"),
        lambda make: [call(make(3), approximate="fast").raises(RuntimeError)],
        accepts=FLOATING,
        tolerance=Tolerance(4, floor=1),
    ),
    Row("softmax", on_rows(softmax), _logits, accepts=FLOATING, tolerance=Tolerance(16)),
    Row("log_softmax", on_rows(log_softmax), _logits, accepts=FLOATING, tolerance=SUMMED),
]
