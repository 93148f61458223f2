"""Rows for the operators of normalization layers."""

from __future__ import annotations

import numpy as np

from rushlight.tensors.strides import Shape
from rushlight.testing._table.families import (
    with_nan,
)
from rushlight.testing._table.row import (
    FLOATING,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _layer_norm(
    x: Array, shape: Shape, weight: Array = None, bias: Array = 0, eps: float = 1e-5
) -> Array:
    dims = tuple(range(-len(shape), 0))
    unit = (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + eps)
    return unit * (1 if weight is None else weight) + bias


def _layer_norms(make: Make) -> Samples:
    for batch in ((3,), (), (0,)):
        yield call(make(*batch, 5), (5,), make(5), make(5))
    yield call(make(2, 3, 4), (3, 4), eps=0.5)
    if make.thorough:
        yield call(make(2, 2, 3, 4), (3, 4), make(3, 4))
        yield call(make(3, 5), (5,), None, make(5))
        yield call(make(3, 1), (1,), make(1), make(1))
        yield call(make(3, 0), (0,), make(0), make(0))
    yield call(make(3, 67), (67,), make(67), make(67))
    if make.is_float:
        yield call(with_nan(make), (67,))
        yield call(make.of(4096 + 32 * make.indices(3, 2, 64)), (64,))  # a mean far from zero
    yield call(make(3, 5), (3,)).raises(RuntimeError)
    yield call(make(3, 5), (5,), make(3)).raises(RuntimeError)


ROWS = [Row("layer_norm", _layer_norm, _layer_norms, accepts=FLOATING, tolerance=SUMMED)]
