"""Rows for loss functions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from rushlight.nn import LinearCrossEntropyOptions
from rushlight.tensors import dtypes
from rushlight.testing._table.activations import log_softmax
from rushlight.testing._table.families import (
    pointwise,
)
from rushlight.testing._table.row import (
    FLOATING,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    call,
)

_REDUCTIONS = "mean", "sum", "none"


def layer(name: str, reference: Reference, *generators: Generator, **options: Any) -> Row:
    """The row of a function of floats that is made of operators which have rows of their own."""
    tried = dtypes.float16, dtypes.float32, dtypes.float64
    options = {"dtypes": tried, "tolerance": SUMMED} | options
    return Row(name, reference, *generators, **options)


def reduced(losses: Array, reduction: str, count: float | None = None) -> Array:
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
    return reduced(np.where(kept, losses, 0), reduction, count)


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


def _nll_loss(
    x: Array, target: Array, weight: Array = None, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    chosen = target[..., None] == np.arange(x.shape[1])
    counts = (chosen & (target != ignore_index)[..., None]) * (1 if weight is None else weight)
    return reduced(-(counts * np.moveaxis(x, 1, -1)).sum(-1), reduction, counts.sum())


def _likelihoods(make: Make) -> Samples:
    target = np.array([1, 4, 0, 1])
    yield call(make(4, 5), target, weight=make(5, low=0.5), ignore_index=1).plainly()
    yield call(make(2, 5, 2), np.array([[0, -100], [3, 3]]), reduction="none").plainly()
    yield call(make(1, 5), np.array([5])).raises(IndexError).reading()
    yield call(make(3, 5), target).raises(ValueError)


def _linear_cross_entropy(
    x: Array, matrix: Array, target: Array, linear_bias: Array = 0, options: Any = None, **rest: Any
) -> Array:
    return _cross_entropy(x @ matrix.T + linear_bias, target, **rest)


def _linear_classifications(make: Make) -> Samples:
    x, matrix, target = make(3, 2), make(4, 2), np.array([1, 3, 0])
    yield call(x, matrix, target, linear_bias=make(4)).plainly()
    options = LinearCrossEntropyOptions(batch_chunk_size=2)
    yield call(x, matrix, target, linear_bias=make(4), ignore_index=0, options=options).plainly()
    yield call(x, make(4, 3), target).raises(RuntimeError)


def _ctc_loss(x: Array, targets: Array, spans: Any, lengths: Any, reduction: str = "mean") -> Array:
    """By listing every path. The last term is zero, but gives the gradient for the logits."""
    losses = []
    for row, (span, length) in enumerate(zip(spans, lengths, strict=True)):
        frames, wanted = x[:span, row], list(targets[row, :length])
        total = sum(
            np.exp(frames[range(span), path].sum())
            for path in itertools.product(range(x.shape[2]), repeat=span)
            if [label for label, _ in itertools.groupby(path) if label] == wanted
        )
        losses.append(-np.log(total) + np.exp(frames).sum() - span)
    divisors = np.maximum(lengths, 1) if reduction == "mean" else 1
    return reduced(np.array(losses) / divisors, reduction)


def _alignments(make: Make) -> Samples:
    x, targets = make.of(log_softmax(make(3, 2, 3).astype(float), 2)), np.array([[1, 1], [2, 1]])
    yield call(x, targets, (3, 2), (2, 2)).plainly()
    yield call(x, targets, (3, 2), (1, 0), reduction="none").plainly()
    yield call(x, targets, (4, 2), (2, 2)).raises(RuntimeError)


ROWS = [
    layer("nll_loss_nd", _nll_loss, _likelihoods),
    layer("nn.functional.nll_loss", _nll_loss, _likelihoods),
    layer(
        "nn.functional.linear_cross_entropy",
        _linear_cross_entropy,
        _linear_classifications,
        dtypes=(dtypes.float32, dtypes.float64),
    ),
    layer(
        "nn.functional.ctc_loss", _ctc_loss, _alignments, dtypes=(dtypes.float32, dtypes.float64)
    ),
    Row("cross_entropy_loss", _cross_entropy, _classifications, accepts=FLOATING, tolerance=SUMMED),
    Row(
        "mse_loss",
        lambda x, y, reduction="mean": reduced((x - y) ** 2, reduction),
        pointwise(2),
        lambda make: [call(make(3, 5), make(3, 5), reduction=how) for how in _REDUCTIONS],
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
]
