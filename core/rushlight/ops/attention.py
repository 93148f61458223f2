"""Scaled dot-product attention."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import Derivative
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.activations import softmax_backward
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.random import dropout
from rushlight.tensors import dtypes, strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


@rowwise("_attention_weights_backward(Tensor grad, Tensor result, float scale, int dim) -> Tensor")
def _scores_gradient(grad: Tensor, result: Tensor, scale: Tensor, dim: Shape) -> Tensor:
    return softmax_backward(grad, result, dim[0]) * scale


@rowwise(
    "_attention_weights(Tensor scores, Tensor? mask, Tensor? last, float scale, int dim) -> Tensor",
    accepts=FLOATING,
    keep=("mask", "last"),
    derivative=Derivative("SafeSoftmaxBackward0", scores=_scores_gradient, mask=softmax_backward),
)
def _attention_weights(
    scores: Tensor, mask: Tensor | None, last: Tensor | None, scale: Tensor, dim: Shape
) -> Tensor:
    """Softmax over the keys that ``mask`` allows, up to key ``last``; zeros if there are none."""
    logits = scores * scale
    if mask is not None:
        logits = where(mask, logits, -math.inf) if mask.dtype is dtypes.bool_ else logits + mask
    if last is not None:
        logits = where(prims.position(scores, dim) <= last, logits, -math.inf)
    top = prims.amax(logits, dim)
    powers = (logits - where(top == -math.inf, 0, top)).exp()
    total = powers.sum(dim, keepdim=True)
    return powers * where(total == 0, 0, total.reciprocal())


def _share_heads(x: Tensor, heads: int) -> Tensor:
    """Repeat each key or value head for its group of query heads."""
    *batch, own, length, width = x.shape
    if not own or heads % own:
        raise RuntimeError(
            f"scaled_dot_product_attention: {own} heads cannot serve {heads} query heads"
        )
    grouped = x.unsqueeze(-3).expand(*batch, own, heads // own, length, width)
    return grouped.reshape(*batch, heads, length, width)


def _check(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, least: int
) -> None:
    name, got = "scaled_dot_product_attention", f"got {query._impl}, {key._impl} and {value._impl}"
    if min(query.ndim, key.ndim, value.ndim) < least or not query.dtype is key.dtype is value.dtype:
        raise RuntimeError(
            f"{name}: query, key and value need one dtype and {least} or more dimensions, {got}"
        )
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(f"{name}: keys must be as wide as queries and as many as values, {got}")
    if mask is not None and is_causal:
        raise RuntimeError(f"{name}: attn_mask cannot be given together with is_causal")
    if mask is not None and mask.dtype not in (dtypes.bool_, dtypes.float32, query.dtype):
        raise RuntimeError(
            f"{name}: attn_mask must be bool, float32 or {query.dtype}, got {mask.dtype}"
        )


@composite(
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None,"
    " float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)"
    " -> Tensor",
    variants="",
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """``softmax(query @ key.mT * scale + attn_mask) @ value``.

    A bool mask says which keys may be seen. With ``is_causal``, query i sees keys 0 to i. The scale
    is ``1 / sqrt(width)`` by default. With ``enable_gqa``, groups of query heads share a key head.
    """
    _check(query, key, value, attn_mask, is_causal, 3 if enable_gqa else 2)
    if enable_gqa:
        key, value = _share_heads(key, query.shape[-3]), _share_heads(value, query.shape[-3])
    wide = dtypes.widened(query.dtype)
    scores = query.to(wide) @ key.to(wide).mT
    if attn_mask is not None:
        shape = scores._impl.shape
        if strides.broadcast("attn_mask", [shape, attn_mask._impl.shape]) != shape:
            raise RuntimeError(
                f"attn_mask of shape {attn_mask._impl.shape} does not fit scores of {shape}"
            )
    last = arange.call(query.shape[-2], device=query.device).unsqueeze(1) if is_causal else None
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    weights = _attention_weights.call(scores, attn_mask, last, scale, -1)
    return (dropout.call(weights, dropout_p, True) @ value.to(wide)).to(query.dtype)
