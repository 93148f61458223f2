"""Attention with several heads, as a layer."""

from typing import Any

from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules._layer import Device, DType, blank
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = ["MultiheadAttention"]

_SEPARATE = "q_proj_weight", "k_proj_weight", "v_proj_weight"


class MultiheadAttention(Module):
    """Holds the projections for ``F.multi_head_attention_forward``, which describes the options.

    The queries, keys and values share ``in_proj_weight``, unless ``kdim`` or ``vdim`` gives one
    of them another width.
    """

    __module__ = "rushlight.nn.modules.activation"  # where a pickle must say that it is

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        got = f"got embed_dim={embed_dim} and num_heads={num_heads}"
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"MultiheadAttention: the sizes must be positive, {got}")
        if embed_dim % num_heads:
            raise AssertionError(
                f"MultiheadAttention: the heads must share the width evenly, {got}"
            )
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = shared = embed_dim == self.kdim == self.vdim

        def make(wanted: bool, *shape: int) -> Parameter | None:
            return blank(shape, device, dtype) if wanted else None

        self.register_parameter("in_proj_weight", make(shared, 3 * embed_dim, embed_dim))
        for name, width in zip(_SEPARATE, (embed_dim, self.kdim, self.vdim), strict=True):
            self.register_parameter(name, make(not shared, embed_dim, width))
        self.register_parameter("in_proj_bias", make(bias, 3 * embed_dim))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k, self.bias_v = (make(add_bias_kv, 1, 1, embed_dim) for _ in "kv")
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        weights = self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        rules: dict[Any, tuple[Tensor | None, ...]] = {
            init.xavier_uniform_: weights,
            init.zeros_: (self.in_proj_bias, self.out_proj.bias),
            init.xavier_normal_: (self.bias_k, self.bias_v),
        }
        for fill, tensors in rules.items():
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        swaps = self.batch_first and query.ndim == key.ndim == value.ndim == 3
        if swaps:  # inputs that were one tensor must stay so, to be projected in one product
            swapped = {id(x): x.transpose(0, 1) for x in (query, key, value)}
            query, key, value = (swapped[id(x)] for x in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return output.transpose(0, 1) if swaps else output, weights

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for the self-attention of a batch-first query, and its kind.

        Kind 1 is the padding mask alone, and kind 2 is ``(batch, heads, length, length)``.
        """
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        if attn_mask.ndim == 3:
            merged = attn_mask.reshape(batch, -1, length, length)
        else:
            merged = attn_mask.expand(batch, self.num_heads, length, length)
        if key_padding_mask is not None:
            merged = merged + key_padding_mask[:, None, None].expand(-1, self.num_heads, -1, -1)
        return merged, 2
