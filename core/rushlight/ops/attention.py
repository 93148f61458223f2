"""Scaled dot-product attention.

Without dropout it is one operator, ``_attention``, which saves no scores for its backward. So a
device may compute both in blocks, with memory linear in the number of keys.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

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
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_NAME = "scaled_dot_product_attention"


@rowwise("_attention_weights_backward(Tensor grad, Tensor result, float scale, int dim) -> Tensor")
def _scores_gradient(grad: Tensor, result: Tensor, scale: Tensor, dim: Shape) -> Tensor:
    return softmax_backward(grad, result, dim[0]) * scale


@rowwise(
    "_attention_weights(Tensor scores, Tensor? mask, Tensor? last, float scale, int dim)"
    " -> (Tensor, Tensor peak, Tensor share)",
    accepts=FLOATING,
    keep=("mask", "last"),
    derivative=Derivative("SafeSoftmaxBackward0", scores=_scores_gradient, mask=softmax_backward),
)
def _attention_weights(
    scores: Tensor, mask: Tensor | None, last: Tensor | None, scale: Tensor, dim: Shape
) -> tuple[Tensor, Tensor, Tensor]:
    """Softmax over the keys that ``mask`` allows, up to key ``last``; zeros if there are none."""
    logits = scores * scale
    if mask is not None:
        logits = where(mask, logits, -math.inf) if mask.dtype is dtypes.bool_ else logits + mask
    if last is not None:
        logits = where(prims.position(scores, dim) <= last, logits, -math.inf)
    top = prims.amax(logits, dim)
    peak = where(top == -math.inf, 0, top)
    powers = (logits - peak).exp()
    total = powers.sum(dim, keepdim=True)
    share = where(total == 0, 0, total.reciprocal())
    return powers * share, peak, share


def _share_heads(x: Tensor, heads: int) -> Tensor:
    """Repeat each key or value head for its group of query heads."""
    *batch, own, length, width = x.shape
    grouped = x.unsqueeze(-3).expand(*batch, own, heads // own, length, width)
    return grouped.reshape(*batch, heads, length, width)


def _sum_heads(x: Tensor, own: int) -> Tensor:
    """The gradient of ``_share_heads``."""
    *batch, heads, length, width = x.shape
    return x if own == heads else x.reshape(*batch, own, heads // own, length, width).sum(-3)


def _widened(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> list[Tensor]:
    if grouped:
        key, value = _share_heads(key, query.shape[-3]), _share_heads(value, query.shape[-3])
    return [x.to(dtypes.widened(x.dtype)) for x in (query, key, value)]


def _weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Sequence[Tensor]:
    last = arange.call(query.shape[-2], device=query.device).unsqueeze(1) if is_causal else None
    results: Any = _attention_weights.call(query @ key.mT, mask, last, scale, -1)
    return results  # type: ignore[no-any-return]


def _refusal(need: str, *operands: Tensor) -> RuntimeError:
    query, key, value = (x._impl for x in operands)
    return RuntimeError(f"{_NAME}: {need}, got {query}, {key} and {value}")


def _batch_shape(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
) -> Shape:
    """Check the operands, and broadcast all but their last two dimensions."""
    q, k, v, least = query._impl.shape, key._impl.shape, value._impl.shape, 2 + grouped
    if min(len(q), len(k), len(v)) < least or not query.dtype is key.dtype is value.dtype:
        need = f"query, key and value need one dtype and {least} or more dimensions"
        raise _refusal(need, query, key, value)
    if q[-1] != k[-1] or k[-2] != v[-2]:
        raise _refusal("keys must be as wide as queries and as many as values", query, key, value)
    if not query.dtype.is_floating_point:
        raise NotImplementedError(f"{_NAME}: not implemented for {query.dtype}")
    for own in (k[-3], v[-3]) if grouped else ():
        if not own or q[-3] % own:
            raise RuntimeError(f"{_NAME}: {own} heads cannot serve {q[-3]} query heads")
    batch = strides.broadcast(_NAME, [q[:-2], k[:-least] + q[-least:-2]])
    if mask is not None:
        if is_causal:
            raise RuntimeError(f"{_NAME}: attn_mask cannot be given together with is_causal")
        if mask.dtype not in (dtypes.bool_, dtypes.float32, query.dtype):
            raise RuntimeError(
                f"{_NAME}: attn_mask must be bool, float32 or {query.dtype}, got {mask.dtype}"
            )
        scores = (*batch, q[-2], k[-2])
        if strides.broadcast("attn_mask", [scores, mask._impl.shape]) != scores:
            raise RuntimeError(
                f"attn_mask of shape {mask._impl.shape} does not fit scores of {scores}"
            )
    return strides.broadcast(_NAME, [batch, v[:-least] + q[-least:-2]])


def _like(x: Tensor, shape: Shape, dtype: dtypes.dtype) -> TensorImpl:
    """A result whose heads interleave if those of ``x`` do, so that joining them costs no copy."""
    impl = x._impl
    interleaves = len(shape) == 4 and shape == impl.shape and 0 < impl.strides[1] < impl.strides[2]
    return TensorImpl.dense(shape, dtype, impl.device, (0, 2, 1, 3) if interleaves else None)


def _laid_out(x: Tensor, impl: TensorImpl) -> Tensor:
    x = x.to(impl.dtype).expand(impl.shape)
    return x.contiguous() if impl.is_contiguous else x.transpose(1, 2).contiguous().transpose(1, 2)


def _forward_shapes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
) -> tuple[TensorImpl, ...]:
    rows = (*_batch_shape(query, key, value, mask, is_causal, grouped), query._impl.shape[-2])
    statistic = TensorImpl.dense((*rows, 1), dtypes.widened(query.dtype), query.device)
    return _like(query, (*rows, value._impl.shape[-1]), statistic.dtype), statistic, statistic


def _backward_shapes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
    *results: Tensor,
) -> tuple[TensorImpl, ...]:
    """The gradients are summed over each group of heads, and otherwise left broadcast."""
    output, statistic, _ = _forward_shapes(query, key, value, mask, is_causal, grouped, scale)
    expected = [(x.shape, x.dtype) for x in (output, statistic, statistic, output)]
    if [(x._impl.shape, x.dtype) for x in results] != expected:
        raise RuntimeError(
            f"_attention_backward: expected results and a gradient like {output}, {statistic}, "
            f"{statistic} and {output}, got {[x._impl for x in results]}"
        )
    own = 2 + grouped
    batch = output.shape[:-own]
    return tuple([_like(x, batch + x._impl.shape[-own:], x.dtype) for x in (query, key, value)])


def _composed_gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
) -> list[Tensor]:
    """The gradients of query, key, value and logits, in operators that any transform can follow."""
    q, k, v = _widened(query, key, value, grouped)
    weights = _weights(q, k, mask, is_causal, scale)[0]
    logits = softmax_backward(grad @ v.mT, weights, -1)
    keys, values = logits.mT @ q * scale, weights.mT @ grad
    if grouped:
        keys, values = _sum_heads(keys, key.shape[-3]), _sum_heads(values, value.shape[-3])
    return [logits @ k * scale, keys, values, logits]


_OPERANDS = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, bool grouped, "
    "float scale"
)
_RESULTS = "Tensor output, Tensor peak, Tensor share"


@composite(
    f"_attention_backward({_OPERANDS}, {_RESULTS}, Tensor grad) -> (Tensor, Tensor, Tensor)",
    shape=_backward_shapes,
)
def _attention_backward(*args: Any) -> tuple[Tensor, ...]:
    """The forward's results only save work. Without them, this can be differentiated again."""
    gradients = _composed_gradients(args[-1], *args[:-4])
    return tuple(map(_laid_out, gradients, _backward_shapes(*args)))


def _gradients(
    grad: Tensor,
    needs: Sequence[object],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
    output: Tensor,
    peak: Tensor,
    share: Tensor,
) -> list[Tensor | None]:
    operands = query, key, value, mask, is_causal, grouped, scale
    if needs[3]:  # the mask's gradient is as large as the scores
        return [*_composed_gradients(grad, *operands)]
    return [*_attention_backward.call(*operands, output, peak, share, grad), None]


@composite(
    f"_attention({_OPERANDS}) -> ({_RESULTS})",
    shape=_forward_shapes,
    derivative=Derivative(
        "ScaledDotProductFlashAttentionBackward0", (("query", "key", "value", "mask"), _gradients)
    ),
)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
) -> tuple[Tensor, ...]:
    """The output, and two numbers for each query: a weight is ``exp(logit - peak) * share``.

    They are the log-sum-exp in two parts. As one number it would lose the share under a mask
    that adds -1e9 to a whole row. Half types give a float32 output, since the backward
    subtracts nearly equal sums, of which one is taken from it.
    """
    q, k, v = _widened(query, key, value, grouped)
    weights, peak, share = _weights(q, k, mask, is_causal, scale)
    impls = _forward_shapes(query, key, value, mask, is_causal, grouped, scale)
    return tuple(map(_laid_out, (weights @ v, peak, share), impls))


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
    if scale is None:
        shape = query._impl.shape
        scale = 1 / math.sqrt(shape[-1]) if shape and shape[-1] else 1.0
    if dropout_p:
        _batch_shape(query, key, value, attn_mask, is_causal, enable_gqa)
        q, k, v = _widened(query, key, value, enable_gqa)
        output = dropout.call(_weights(q, k, attn_mask, is_causal, scale)[0], dropout_p, True) @ v
    else:
        output = _attention.call(query, key, value, attn_mask, is_causal, enable_gqa, scale)[0]
    dtype = query._impl.dtype
    return output if output._impl.dtype is dtype else output.to(dtype)
