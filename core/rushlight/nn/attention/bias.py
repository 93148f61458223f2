"""Causal masks for ``scaled_dot_product_attention`` where queries and keys differ in number."""

from __future__ import annotations

import enum
from typing import Any, Self

import rushlight
from rushlight.dispatch.overrides import disabled
from rushlight.nn.functional import scaled_dot_product_attention
from rushlight.tensors.tensor import Tensor

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(enum.IntEnum):
    """The corner that the diagonal starts from: the first query and key, or the last."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class CausalBias(Tensor):
    """A bool mask, on the CPU, which attention takes as ``attn_mask`` on any device."""

    variant: CausalVariant
    seq_len_q: int
    seq_len_kv: int

    def __new__(cls, variant: CausalVariant, seq_len_q: int, seq_len_kv: int) -> Self:
        if not isinstance(variant, CausalVariant):
            raise AssertionError(f"CausalBias: expected a CausalVariant, got {variant!r}")
        diagonal = 0 if variant is CausalVariant.UPPER_LEFT else seq_len_kv - seq_len_q
        allowed = rushlight.ones(seq_len_q, seq_len_kv, dtype=rushlight.bool, device="cpu")
        self: Any = allowed.tril(diagonal).as_subclass(cls)
        self.variant, self.seq_len_q, self.seq_len_kv = variant, seq_len_q, seq_len_kv
        return self  # type: ignore[no-any-return]

    def _materialize(self, device: rushlight.device | None = None) -> Tensor:
        return self.as_subclass(Tensor).to(device)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is scaled_dot_product_attention:
            return _attend(*args, **(kwargs or {}))
        return disabled(func, types, args, kwargs)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: CausalBias,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if is_causal:
        raise ValueError("scaled_dot_product_attention: a CausalBias stands in for is_causal")
    mask = attn_mask._materialize(query.device)
    return scaled_dot_product_attention(query, key, value, mask, dropout_p, **options)


def causal_upper_left(*size: int) -> CausalBias:
    """For ``(queries, keys)``, the mask in which the first query sees only the first key."""
    return CausalBias(CausalVariant.UPPER_LEFT, *size)


def causal_lower_right(*size: int) -> CausalBias:
    """For ``(queries, keys)``, the mask in which the last query sees every key."""
    return CausalBias(CausalVariant.LOWER_RIGHT, *size)
