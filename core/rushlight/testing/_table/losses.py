"""Rows for loss functions."""

from __future__ import annotations

import math

import numpy as np

from rushlight.testing._table.activations import log_softmax
from rushlight.testing._table.families import (
    pointwise,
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

_REDUCTIONS = "mean", "sum", "none"


def _reduce(losses: Array, reduction: str, count: float | None = None) -> Array:
    if reduction == "none":
        return losses
    return losses.sum() / (1 if reduction == "sum" else losses.size if count is None else count)


def _cross_entropy(
    x: Array,
    target: Array,
    weight: Array = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Array:
    dim = min(1, x.ndim - 1)
    surprise, classes = -np.moveaxis(log_softmax(x, dim), dim, -1), x.shape[dim]
    weight = np.ones(classes) if weight is None else weight
    if target.shape == x.shape:
        wanted, kept, count = np.moveaxis(target, dim, -1), np.True_, None
    else:
        wanted, kept = target[..., None] == np.arange(classes), target != ignore_index
        count = (wanted * weight).sum(-1)[kept].sum()
    wanted = (1 - label_smoothing) * wanted + label_smoothing / classes
    losses = np.where(wanted == 0, 0, wanted * weight * surprise).sum(-1)
    return _reduce(np.where(kept, losses, 0), reduction, count)


def _classifications(make: Make) -> Samples:
    for how in _REDUCTIONS:
        yield call(make(4, 5), make.indices(5, 4), reduction=how)
    weight, target = make(5, low=0.5), np.array([1, 4, 0, 1])
    yield call(make(4, 5), target, weight=weight, ignore_index=1, label_smoothing=0.25)
    yield call(make(4, 5), make(4, 5, low=0, high=1), weight=weight, label_smoothing=0.25)
    yield from [call(make(5), np.array(2)), call(make(0, 5), target[:0])]
    yield from [call(make(2, 67), np.array([66, -100])), call(make(2, 5), np.array([-100, -100]))]
    if make.thorough:
        yield call(make(2, 5, 3), make.indices(5, 2, 3), weight=weight, reduction="none")
        yield call(make.of([[1000, -math.inf, 999]]), np.array([2]))
    yield from [call(make(1, 5), np.array([n])).raises(IndexError).reading() for n in (5, -1)]
    yield call(make(3, 5), target).raises(ValueError)


ROWS = [
    Row("cross_entropy_loss", _cross_entropy, _classifications, accepts=FLOATING, tolerance=SUMMED),
    Row(
        "mse_loss",
        lambda x, y, reduction="mean": _reduce((x - y) ** 2, reduction),
        pointwise(2),
        lambda make: [call(make(3, 5), make(3, 5), reduction=how) for how in _REDUCTIONS],
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
]
