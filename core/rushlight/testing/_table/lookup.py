"""Rows for looking up embeddings."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.losses import layer
from rushlight.testing._table.row import Array, Make, Row, Samples, call


def _embeddings(make: Make) -> Samples:
    yield from [call(make(4, 5), make.indices(4, *shape)) for shape in ((2, 3), (), (0,))]
    yield call(make(3, 1), np.array([0, 1, 2, 2]), 1).with_gradient([[1], [0], [2]])
    yield call(make(3, 1), np.array([0, 2, 2]), -1, True).with_gradient([[1], [0], [1]])
    yield from [call(make(3, 2), np.array([n])).raises(IndexError).reading() for n in (3, -1)]
    yield call(make(3), np.array([0])).raises(RuntimeError)


def _embedding_bag(
    indices: Array,
    weight: Array,
    offsets: Array = None,
    mode: str = "mean",
    per_sample_weights: Array = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    rows = weight[indices] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    if offsets is not None:
        cuts = offsets[1 : len(offsets) - include_last_offset]
        rows, indices = np.split(rows, cuts), np.split(indices, cuts)
    bags = [each[names != padding_idx] for each, names in zip(rows, indices, strict=True)]
    return np.array([getattr(x, mode)(0) if len(x) else np.zeros(x.shape[1]) for x in bags])


def _bags(make: Make) -> Samples:
    indices, offsets, weight = np.array([1, 3, 3, 0, 2]), np.array([0, 3, 3, 5]), make(4, 2)
    yield call(indices[:4].reshape(2, 2), weight, padding_idx=1).plainly()
    yield call(indices, weight, offsets, mode="max", include_last_offset=True).plainly()
    yield call(indices, weight, offsets, mode="sum", per_sample_weights=make(5)).plainly()
    yield call(indices, weight, offsets + 1).raises(RuntimeError).reading()
    yield call(indices, weight).raises(ValueError)


ROWS = [
    layer("nn.functional.embedding_bag", _embedding_bag, _bags),
    Row("embedding", lambda weight, indices, *options: weight[indices], _embeddings),
]
