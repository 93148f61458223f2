"""Functions that PyTorch has at its top level as well as in ``nn`` or ``distributions``.

The losses here take their reduction as a number: 0, the default, for none, 1 for the mean and 2
for the sum. Any other function of ``rushlight`` can be reached through this module too.
"""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.dispatch.overrides import overridable
from rushlight.distributions import _sampling
from rushlight.nn import functional as F
from rushlight.nn.utils import _norms
from rushlight.ops import lookup
from rushlight.ops.random import Source
from rushlight.tensors.tensor import Tensor


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(rushlight, name)


def _named(reduction: int) -> str:
    if reduction not in (0, 1, 2):
        raise TypeError(f"reduction must be 0 (none), 1 (mean) or 2 (sum), got {reduction!r}")
    return ("none", "mean", "sum")[reduction]


@overridable
def kl_div(
    input: Tensor, target: Tensor, reduction: int = 0, *, log_target: bool = False
) -> Tensor:
    """``nn.functional.kl_div``, with the reduction as a number."""
    if _named(reduction) == "mean":  # about which the function of nn warns
        return F.kl_div(input, target, reduction="none", log_target=log_target).mean()
    return F.kl_div(input, target, reduction=_named(reduction), log_target=log_target)


@overridable
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 0,
) -> Tensor:
    """``nn.functional.binary_cross_entropy_with_logits``, with the reduction as a number."""
    return F.binary_cross_entropy_with_logits(
        input, target, weight, reduction=_named(reduction), pos_weight=pos_weight
    )


@overridable
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    """``nn.functional.poisson_nll_loss``, with the reduction as a number."""
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_named(reduction))


@overridable
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 0
) -> Tensor:
    """``nn.functional.hinge_embedding_loss``, with the reduction as a number."""
    return F.hinge_embedding_loss(input, target, margin, reduction=_named(reduction))


@overridable
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """``nn.functional.margin_ranking_loss``, with the reduction as a number."""
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_named(reduction))


@overridable
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """``nn.functional.cosine_embedding_loss``, with the reduction as a number."""
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_named(reduction))


@overridable
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 0,
) -> Tensor:
    """``nn.functional.triplet_margin_loss``, with the reduction as a number."""
    return F.triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction=_named(reduction)
    )


@overridable
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 0,
    zero_infinity: bool = False,
) -> Tensor:
    """``nn.functional.ctc_loss``, with the reduction as a number."""
    return F.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, _named(reduction), zero_infinity
    )


@overridable
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """``nn.functional.embedding_bag``, with the mode as a number: 0 sum, 1 mean, 2 max.

    It also returns each index's bag, the bags' sizes, and the indices of the maxima.
    """
    if mode not in (0, 1, 2):
        raise RuntimeError(f"embedding_bag: mode must be 0 (sum), 1 (mean) or 2 (max), got {mode}")
    options = scale_grad_by_freq, ("sum", "mean", "max")[mode], sparse, per_sample_weights
    pooled = F.embedding_bag(
        indices, weight, offsets, None, 2, *options, include_last_offset, padding_idx
    )
    padding = -1 if padding_idx is None else padding_idx % len(weight)
    return pooled, *lookup.bag_contents(weight, indices, offsets, len(pooled), padding, mode == 2)


@overridable
def norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along ``dim``, shaped to broadcast. For -1, that of the whole."""
    return _norms.norm_except_dim(v, dim, pow)


@overridable
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return _norms.with_norm(v, g, dim)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return rushlight.tensor(input.shape, dtype=rushlight.int64, device="cpu")


def _check_floating(name: str, *operands: Tensor) -> None:
    if not all(operand.is_floating_point() for operand in operands):
        raise RuntimeError(f"{name}: expected floats, got {[each.dtype for each in operands]}")


@overridable
def poisson(input: Tensor, generator: Source = None) -> Tensor:
    """Counts, drawn at the given rates."""
    _check_floating("poisson", input)
    return _sampling.poisson(input, generator)


@overridable
def binomial(count: Tensor, prob: Tensor, generator: Source = None) -> Tensor:
    """The successes in ``count`` trials, each with the probability ``prob``."""
    _check_floating("binomial", count, prob)
    count, prob = rushlight.broadcast_tensors(count, prob)
    return _sampling.binomial(count, prob, generator)


def _standard_gamma(input: Tensor, generator: Source = None) -> Tensor:
    return _sampling.log_gamma(input, generator).exp().to(input.dtype)


def _sample_dirichlet(input: Tensor, generator: Source = None) -> Tensor:
    return _sampling.log_gamma(input, generator).softmax(-1).to(input.dtype)
