"""Rows for the relatives of ReLU, as operators and as functions of ``nn.functional``."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.activations import softmax
from rushlight.testing._table.families import briefly, real
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    FLOATING,
    NUMERIC,
    ONCE,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)

_NEAR = Tolerance(4, floor=1)


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))


def _leaky_relu(x: Array, negative_slope: Array = 0.01) -> Array:
    return np.where(x > 0, x, x * negative_slope)


def _prelu(x: Array, weight: Array) -> Array:
    return _leaky_relu(x, weight.reshape([-1 if dim == 1 else 1 for dim in range(x.ndim)]))


def _hardtanh(x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return np.clip(x, x.dtype.type(min_val), x.dtype.type(max_val))


def _hardsigmoid(x: Array) -> Array:
    return np.clip(x / 6 + 0.5, 0, 1)


def _glu(x: Array, dim: int = -1) -> Array:
    values, gates = np.split(x, 2, dim)
    return values / (1 + np.exp(-gates))


def _refusing(*args: Any, error: type[Exception] = RuntimeError) -> Generator:
    return lambda make: [call(make(3), *args).raises(error)]


def _corners(points: list[float], slopes: list[float], *args: Any) -> Generator:
    return lambda make: [call(make.of(points), *args).with_gradient(slopes).plainly()]


def _slopes(make: Make) -> Samples:
    yield call(make(2, 3, 4), make(3)).plainly()
    if make.thorough:
        yield call(make(5), make(1)).plainly()
        yield call(make(), make()).plainly()
    yield call(make(2, 3), make(2)).raises(RuntimeError)
    yield call(make(2, 3), make(1, 3)).raises(RuntimeError)


def _random_slopes(make: Make) -> Samples:
    def in_range(result: Array) -> bool:
        return bool(result.min() >= -0.5 and result.max() <= -0.25 and len(set(result)) > 9)

    yield call(make(3, 5)).plainly()
    yield call(make.of([-1] * 67), 0.25, 0.5, True).satisfying(in_range).plainly()
    yield call(make(3), 0.5, 0.25).raises(RuntimeError)


def _halves(make: Make) -> Samples:
    yield call(make(3, 4)).plainly()
    if make.thorough:
        yield call(make(4, 3), 0).plainly()
        yield call(make(3, 0)).plainly()
    yield from [call(make(3)).raises(RuntimeError), call(make()).raises(RuntimeError)]


def _functional(name: str, reference: Reference, *args: Any, **options: Any) -> Row:
    """One call shows that the function reaches its operator."""

    def samples(make: Make) -> Samples:
        yield call(make(3, 4), *[x(make) if callable(x) else x for x in args]).plainly()

    return Row(f"nn.functional.{name}", reference, samples, dtypes=ONCE, tolerance=_NEAR, **options)


def _rows(
    name: str,
    reference: Reference,
    *generators: Generator,
    args: tuple[Any, ...] = (),
    also: tuple[str, ...] = (),
    **options: Any,
) -> list[Row]:
    """The operator's row, and with ``args`` those of the functions named ``name`` and ``also``."""
    options = {"accepts": FLOATING, "tolerance": CLOSE} | options
    functions = [_functional(each, reference, *args) for each in (name, *also)]
    return [Row(name, reference, *generators, **options), *functions]


def _log_sigmoid(x: Array) -> Array:
    return -np.logaddexp(0, -x)


ROWS = [
    *_rows("softplus", _softplus, briefly(), briefly(beta=2, threshold=3), args=(0.5, 1)),
    Row("log_sigmoid", _log_sigmoid, briefly(), accepts=FLOATING, tolerance=CLOSE),
    _functional("logsigmoid", _log_sigmoid),
    *_rows("mish", lambda x: x * np.tanh(np.logaddexp(0, x)), briefly()),
    *_rows("elu", _elu, briefly(), _corners([0], [2], 2), args=(0.5,), also=("elu_",)),
    *_rows(
        "selu",
        lambda x: _elu(x, 1.6732632423543772, 1.0507009873554805),
        briefly(),
        also=("selu_",),
    ),
    *_rows(
        "celu",
        lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
        briefly(alpha=2.0),
        _refusing(0.0),
        args=(0.5,),
        also=("celu_",),
    ),
    *_rows(
        "leaky_relu",
        _leaky_relu,
        briefly(),
        _corners([0], [0.25], 0.25),
        args=(0.2,),
        also=("leaky_relu_",),
    ),
    *_rows("prelu", _prelu, _slopes, args=(lambda make: make(4),)),
    *_rows(
        "rrelu",
        lambda x, lower=1 / 8, upper=1 / 3, training=False: _leaky_relu(x, (lower + upper) / 2),
        _random_slopes,
        also=("rrelu_",),
    ),
    *_rows(
        "hardtanh",
        _hardtanh,
        briefly(min_val=1.0, max_val=2.0),
        _corners([0, 1, 2], [0, 1, 0], 0, 2),
        args=(-0.5, 2),
        also=("hardtanh_",),
        accepts=NUMERIC,
        tolerance=EQUAL,
    ),
    *_rows("relu6", lambda x: _hardtanh(x, 0, 6), briefly(high=9), accepts=NUMERIC),
    *_rows("hardsigmoid", _hardsigmoid, briefly(-5, 5), _corners([-3, 3], [0, 0]), tolerance=_NEAR),
    *_rows(
        "hardswish",
        lambda x: x * _hardsigmoid(x),
        briefly(-5, 5),
        _corners([-3, 3], [0, 1]),
        tolerance=_NEAR,
    ),
    *_rows(
        "threshold",
        lambda x, threshold, value: np.where(x <= threshold, x.dtype.type(value), x),
        briefly(threshold=1, value=7.0),
        args=(0.5, 2),
        also=("threshold_",),
        accepts=NUMERIC,
    ),
    *_rows(
        "hardshrink", lambda x, lambd=0.5: np.where(abs(x) <= lambd, 0, x), briefly(), args=(1.5,)
    ),
    *_rows(
        "softshrink",
        lambda x, lambd=0.5: np.sign(x) * np.maximum(abs(x) - lambd, 0),
        briefly(),
        _refusing(-1),
        args=(1.5,),
    ),
    *_rows("glu", _glu, _halves),
    *[
        Row(
            f"nn.functional.{name}",
            real(reference),
            briefly(),
            dtypes=(dtypes.int32, *FLOATING),
            tolerance=_NEAR,
        )
        for name, reference in (
            ("tanhshrink", lambda x: x - np.tanh(x)),
            ("softsign", lambda x: x / (1 + abs(x))),
        )
    ],
    _functional("relu_", lambda x: np.maximum(x, 0)),
    _functional("softmin", lambda x, dim: softmax(-x, dim), 1),
]
