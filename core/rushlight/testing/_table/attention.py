"""Rows for attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.activations import softmax
from rushlight.testing._table.losses import layer
from rushlight.testing._table.random import dropout
from rushlight.testing._table.row import (
    FLOATING,
    SUMMED,
    Array,
    Make,
    Row,
    Samples,
    call,
)


def _attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = scores + (
            np.where(attn_mask, 0, -math.inf) if attn_mask.dtype == bool else attn_mask
        )
    weights = np.where((scores == -math.inf).all(-1, keepdims=True), 0, softmax(scores, -1))
    return dropout(weights, dropout_p, True) @ value


def _attentions(make: Make) -> Samples:
    def operands(*batch: int, queries: int = 3, keys: int = 4) -> tuple[Array, Array, Array]:
        return make(*batch, queries, 2), make(*batch, keys, 2), make(*batch, keys, 3)

    yield call(*operands(2))
    yield call(*operands(1, 2), is_causal=True)
    yield call(*operands(2, queries=19, keys=35), is_causal=True, scale=0.25)
    yield call(*operands(2), np.tri(3, 4, -1, dtype=bool))  # the first query may see nothing
    yield call(*operands(2), make(3, 4))
    yield from [call(*operands(0)), call(*operands(2, keys=0))]
    if make.thorough:
        yield call(*operands(queries=4, keys=1), is_causal=True)
        yield call(*operands(2), make(2, 3, 1))
        yield call(*operands(2), dropout_p=0.25)
        yield call(make(4, 3, 2), *operands(2)[1:], enable_gqa=True)
    yield call(make(3, 2), make(4, 3), make(4, 3)).raises(RuntimeError)
    yield call(*operands(), make.mask(4, 3)).raises(RuntimeError)


def _multi_head(
    query: Array, key: Array, value: Array, width: int, heads: int, packed: Array, **options: Any
) -> Array:
    triples = zip(
        (query, key, value), np.split(packed, 3), np.split(options["in_proj_bias"], 3), strict=True
    )
    q, k, v = [(x @ w.T + b).reshape(*x.shape[:2], heads, -1) for x, w, b in triples]
    scores = np.einsum("qnhd,knhd->nhqk", q, k) / math.sqrt(width // heads)
    hidden = options["attn_mask"] | options["key_padding_mask"][:, None, None]
    weights = softmax(np.where(hidden, -math.inf, scores), -1)
    mixed = np.einsum("nhqk,knhd->qnhd", weights, v).reshape(query.shape)
    return mixed @ options["out_proj_weight"].T, weights.mean(1)


def _multi_heads(make: Make) -> Samples:
    def small(*shape: int) -> Array:
        return make(*shape, low=-1, high=1)

    inputs = small(2, 1, 4), small(3, 1, 4), small(3, 1, 4)
    options: dict[str, Any] = dict.fromkeys(["bias_k", "bias_v", "out_proj_bias"])
    options |= {"in_proj_bias": small(12), "out_proj_weight": small(4, 4), "add_zero_attn": False}
    options |= {"dropout_p": 0.0, "key_padding_mask": np.array([[False, False, True]])}
    options["attn_mask"] = ~np.tri(2, 3, dtype=bool)
    yield call(*inputs, 4, 2, small(12, 4), **options).plainly()
    yield call(*inputs, 4, 3, small(12, 4), **options).raises(AssertionError)


ROWS = [
    layer(
        "nn.functional.multi_head_attention_forward",
        _multi_head,
        _multi_heads,
        dtypes=(dtypes.float32, dtypes.float64),
    ),
    Row(
        "scaled_dot_product_attention", _attention, _attentions, accepts=FLOATING, tolerance=SUMMED
    ),
]
