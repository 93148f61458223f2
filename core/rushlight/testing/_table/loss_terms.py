"""Rows for the losses of ``nn.functional`` that reduce a term for each element or row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.testing._table.losses import layer, reduced
from rushlight.testing._table.row import Array, Make, Reference, Row, Samples, call

Operands = Callable[[Make], tuple[Array, ...]]


def _loss(name: str, terms: Reference, operands: Operands, *more: Any, **options: Any) -> Row:
    """Each loss with the ``options``, and their sum without. ``more`` has other generators."""

    def reference(*args: Any, reduction: str, **kwargs: Any) -> Array:
        return reduced(np.asarray(terms(*args, **kwargs)), reduction)

    def samples(make: Make) -> Samples:
        yield call(*operands(make), reduction="none", **options).plainly()
        if make.thorough:
            yield call(*operands(make), reduction="sum").plainly()
        yield call(*operands(make), reduction="all").raises(ValueError)

    return layer(f"nn.functional.{name}", reference, samples, *more)


def _floats(count: int, low: float = -3, high: float = 3) -> Operands:
    return lambda make: tuple([make(3, 4, low=low, high=high) for _ in range(count)])


def _signed(count: int, *shape: int) -> Operands:
    """Floats, and then a target of 1 and -1."""
    return lambda make: (*_floats(count)(make), 2 * make.indices(2, *shape) - 1)


def _huber(x: Array, y: Array, delta: float = 1) -> Array:
    return np.where(abs(x - y) < delta, (x - y) ** 2 / 2, delta * (abs(x - y) - delta / 2))


def _binary(x: Array, y: Array, weight: Array = 1) -> Array:
    return -weight * (y * np.maximum(np.log(x), -100) + (1 - y) * np.maximum(np.log1p(-x), -100))


def _certainties(make: Make) -> Samples:
    yield (
        call(make.of([0, 1, 0, 1]), make.of([0, 0, 1, 1]), reduction="none")
        .satisfying(lambda x: x.tolist() == [0, 100, 100, 0])
        .plainly()
    )
    yield call(make.of([1.5]), make.of([1])).raises(RuntimeError).reading()


def _logistic(x: Array, y: Array, pos_weight: Array = 1) -> Array:
    return pos_weight * y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x)


def _weighted_logits(make: Make) -> Samples:
    x, y = make.of([[-200, 0, 200], [1, -2, 3]]), make(2, 3, low=0, high=1)
    yield call(x[1], y[1], pos_weight=make(3, low=0), reduction="mean").plainly()
    yield call(x, y, reduction="none").satisfying(lambda x: np.isfinite(x).all()).plainly()


def _poisson(x: Array, y: Array, log_input: bool = True, full: bool = False) -> Array:
    stirling = np.where(y > 1, y * np.log(y) - y + np.log(2 * np.pi * y) / 2, 0)
    return (np.exp(x) - y * x if log_input else x - y * np.log(x + 1e-8)) + full * stirling


def _gaussian(x: Array, y: Array, var: Array, full: bool = False) -> Array:
    return (np.log(var) + (x - y) ** 2 / var + full * math.log(2 * math.pi)) / 2


def _cosine(x: Array, y: Array, floor: float = 0) -> Array:
    return (x * y).sum(1) / np.sqrt(((x * x).sum(1) + floor) * ((y * y).sum(1) + floor))


def _multi_margin(x: Array, target: Array, p: int = 1, margin: float = 1) -> Array:
    hinges = np.maximum(margin - x[range(len(x)), target, None] + x, 0) ** p
    return (hinges.sum(1) - margin**p) / x.shape[1]


def _multilabel_margin(x: Array, target: Array) -> Array:
    def of_row(scores: Array, labels: list[int]) -> Array:
        right = labels[: [*labels, -1].index(-1)]
        return np.maximum(1 - scores[right, None] + np.delete(scores, right), 0).sum()

    return np.array(list(map(of_row, x, target.tolist()))) / x.shape[1]


def _distance(x: Array, y: Array, p: float = 2, eps: float = 1e-6) -> Array:
    return np.linalg.norm(x - y + eps, p, -1)


def _triplet(x: Array, near: Array, far: Array, margin: float = 1, swap: bool = False) -> Array:
    apart = np.minimum(_distance(x, far), _distance(near, far) if swap else math.inf)
    return np.maximum(margin + _distance(x, near) - apart, 0)


def _pdist(x: Array, p: float = 2) -> Array:
    first, second = np.triu_indices(len(x), 1)
    return _distance(x[first], x[second], p, 0)


def _twice(name: str, reference: Reference, samples: Callable[[Make], Samples]) -> list[Row]:
    return [layer(prefix + name, reference, samples) for prefix in ("", "nn.functional.")]


_LABELS = np.array([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 1, 2, 0]])

ROWS = [
    _loss("l1_loss", lambda x, y: abs(x - y), _floats(2)),
    _loss("huber_loss", _huber, _floats(2), delta=2.0),
    _loss("smooth_l1_loss", lambda x, y, beta=1: _huber(x, y, beta) / beta, _floats(2), beta=2.0),
    _loss("binary_cross_entropy", _binary, _floats(2, 0.1, 0.9), _certainties),
    _loss("binary_cross_entropy_with_logits", _logistic, _floats(2), _weighted_logits),
    _loss("multilabel_soft_margin_loss", lambda x, y: _logistic(x, y).mean(1), _floats(2)),
    _loss("soft_margin_loss", lambda x, y: np.logaddexp(0, -x * y), _signed(1, 3, 4)),
    _loss(
        "kl_div",
        lambda x, y, log_target=False: np.exp(y) * (y - x) if log_target else y * (np.log(y) - x),
        _floats(2, 0.1, 1),
        log_target=True,
    ),
    _loss("poisson_nll_loss", _poisson, _floats(2, 0.5), log_input=False, full=True),
    _loss("gaussian_nll_loss", _gaussian, _floats(3, 0.5), full=True),
    _loss(
        "hinge_embedding_loss",
        lambda x, y, margin=1: np.where(y == 1, x, np.maximum(margin - x, 0)),
        _signed(1, 3, 4),
        margin=2.0,
    ),
    _loss(
        "margin_ranking_loss",
        lambda x, y, sign, margin=0: np.maximum(margin - sign * (x - y), 0),
        _signed(2, 3, 4),
        margin=0.5,
    ),
    _loss(
        "cosine_embedding_loss",
        lambda x, y, sign, margin=0: np.where(
            sign == 1, 1 - _cosine(x, y, 1e-12), np.maximum(_cosine(x, y, 1e-12) - margin, 0)
        ),
        lambda make: (*_floats(2)(make), np.array([-1, 1, -1])),
        margin=-0.5,
    ),
    _loss(
        "multi_margin_loss",
        _multi_margin,
        lambda make: (make(3, 4), _LABELS[2, 1:]),
        p=2,
        margin=0.5,
    ),
    _loss("multilabel_margin_loss", _multilabel_margin, lambda make: (make(3, 4), _LABELS)),
    _loss("triplet_margin_loss", _triplet, _floats(3), margin=2.0, swap=True),
    _loss("triplet_margin_with_distance_loss", _triplet, _floats(3), margin=2.0, swap=True),
    *_twice("cosine_similarity", _cosine, lambda make: [call(make(3, 4), make(1, 4)).plainly()]),
    *_twice(
        "pairwise_distance",
        _distance,
        lambda make: [call(make(3, 4), make(4), p).plainly() for p in (2, 1)],
    ),
    *_twice("pdist", _pdist, lambda make: [call(make(n, 3)).plainly() for n in (5, 2, 1, 0)]),
]
