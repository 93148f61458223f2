"""Attention with several heads, and the projections around it."""

import math

from rushlight.dispatch.overrides import overridable
from rushlight.nn.functional._attention import scaled_dot_product_attention
from rushlight.nn.functional._dropout import dropout
from rushlight.nn.functional._linear import linear
from rushlight.nn.functional._padding import pad
from rushlight.ops.arithmetic import where
from rushlight.ops.joining import cat
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["multi_head_attention_forward"]

_NAME = "multi_head_attention_forward"


def _expect(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(f"{_NAME}: {message}")


def _project(
    inputs: list[Tensor], packed: Tensor | None, separate: list[Tensor | None], bias: Tensor | None
) -> list[Tensor]:
    """The queries, keys and values; from one product, if they share an input and a weight."""
    width = inputs[0].shape[-1]
    if packed is not None and inputs[0] is inputs[1] is inputs[2] and len(packed) == 3 * width:
        return list(linear(inputs[0], packed, bias).chunk(3, -1))
    weights = separate if packed is None else packed.chunk(3)
    biases = [None] * 3 if bias is None else bias.chunk(3)
    projected = []
    for x, weight, shift in zip(inputs, weights, biases, strict=True):
        shape, wanted = None if weight is None else weight._impl.shape, (width, x.shape[-1])
        if weight is None or shape != wanted:
            raise AssertionError(f"{_NAME}: expected a projection of shape {wanted}, got {shape}")
        projected.append(linear(x, weight, shift))
    return projected


def _heads(
    x: Tensor, heads: int, bias: Tensor | None = None, static: Tensor | None = None
) -> Tensor:
    """From ``(length, batch, width)`` to ``(batch, heads, length, width / heads)``."""
    _, batch, width = x.shape
    if static is not None:
        _expect(bias is None, "a bias cannot be added to static keys or values")
        wanted, shape = (batch * heads, width // heads), static._impl.shape
        _expect(shape[::2] == wanted, f"static keys and values need sizes {wanted}, got {shape}")
        return static.reshape(batch, heads, *shape[1:])
    x = x if bias is None else cat([x, bias.expand(1, batch, width)])
    return x.reshape(len(x), batch, heads, width // heads).permute(1, 2, 0, 3)


def additive(role: str, mask: Tensor, like: Tensor, added: int = 0) -> Tensor:
    """The mask as a term of the scores, with zeros for the keys that were added."""
    if mask.dtype is dtypes.bool_:
        mask = where(mask, -math.inf, like.new_zeros(()))
    _expect(mask.is_floating_point(), f"{role} must hold bools or floats, got {mask.dtype}")
    return pad(mask, (0, added)) if added else mask


def _merge_masks(
    attn_mask: Tensor | None, padding: Tensor | None, queries: Tensor, keys: int, added: int
) -> Tensor | None:
    """One mask that broadcasts to ``(batch, heads, queries, keys + added)``."""
    batch, heads, length, _ = queries.shape
    if attn_mask is not None:
        shape, allowed = attn_mask._impl.shape, [(length, keys), (batch * heads, length, keys)]
        _expect(len(shape) in (2, 3), f"attn_mask needs 2 or 3 dimensions, got shape {shape}")
        if shape not in allowed:
            raise RuntimeError(f"{_NAME}: attn_mask must have a shape in {allowed}, got {shape}")
        if len(shape) == 3:
            attn_mask = attn_mask.reshape(batch, heads, length, keys)
        attn_mask = additive("attn_mask", attn_mask, queries, added)
    if padding is None:
        return attn_mask
    shape = padding._impl.shape
    _expect(shape == (batch, keys), f"key_padding_mask needs shape {(batch, keys)}, got {shape}")
    padding = additive("key_padding_mask", padding, queries, added)[:, None, None]
    return padding if attn_mask is None else attn_mask + padding


@overridable
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Project inputs ``(length, [batch,] width)``, attend with each head, and project the result.

    Returns that and, if they are needed, the attention weights: for each head, or their mean. A
    bool mask is true where a key is hidden, and a float one is added to the scores. ``is_causal``
    promises that ``attn_mask`` is the causal mask. ``bias_k`` and ``bias_v`` are one more key and
    value, as are the zeros of ``add_zero_attn``. Static keys and values replace the projected ones.
    """
    inputs, batched = [query, key, value], query.ndim == 3
    got = f"got shapes {query._impl.shape}, {key._impl.shape} and {value._impl.shape}"
    _expect(query.ndim == key.ndim == value.ndim in (2, 3), f"expected 2 or 3 dimensions, {got}")
    _expect(key.shape[:-1] == value.shape[:-1], f"each key needs a value, {got}")
    if query.shape[1:-1] != key.shape[1:-1]:
        raise RuntimeError(f"{_NAME}: the batch sizes differ, {got}")
    width = query.shape[-1]
    _expect(width == embed_dim_to_check, f"expected a width of {embed_dim_to_check}, {got}")
    _expect(not width % num_heads, f"cannot split a width of {width} among {num_heads} heads")
    _expect((bias_k is None) == (bias_v is None), "got only one of bias_k and bias_v")
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: is_causal describes attn_mask, which is None")

    separate = [q_proj_weight, k_proj_weight, v_proj_weight]
    if use_separate_proj_weight:
        q, k, v = _project(inputs, None, separate, in_proj_bias)
    else:
        q, k, v = _project(inputs, in_proj_weight, [None] * 3, in_proj_bias)
    if not batched:
        q, k, v = q.unsqueeze(1), k.unsqueeze(1), v.unsqueeze(1)
        key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
    length, batch, _ = q.shape
    q = _heads(q, num_heads)
    k, v = _heads(k, num_heads, bias_k, static_k), _heads(v, num_heads, bias_v, static_v)
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))

    is_causal = is_causal and key_padding_mask is None and not need_weights
    added = (bias_k is not None) + add_zero_attn
    mask = _merge_masks(
        None if is_causal else attn_mask, key_padding_mask, q, k.shape[2] - added, added
    )
    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        scores = (q * (width // num_heads) ** -0.5) @ k.mT
        scores = scores if mask is None else scores + mask
        weights = dropout(scores.softmax(-1).to(v.dtype), dropout_p)
        mixed = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    merged = mixed.permute(2, 0, 1, 3).reshape(length, batch, width)
    return linear(merged if batched else merged.squeeze(1), out_proj_weight, out_proj_bias), weights
