"""Losses that are cross entropies or negative log-likelihoods.

Each takes a ``reduction``: the "mean" of the losses, their "sum", or with "none", each of them.
"""

import math

from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.nn import _reduction
from rushlight.ops import loss_terms, losses
from rushlight.tensors.strides import broadcast
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere, innermost

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "gaussian_nll_loss",
    "kl_div",
    "nll_loss",
    "poisson_nll_loss",
]


@overridable
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy of logits ``(batch, classes, ...)`` with class indices or probabilities.

    ``weight`` scales each class. A target equal to ``ignore_index`` counts for nothing, in the
    mean's divisor too. ``label_smoothing`` is the share of each target spread over all classes.
    """
    reduction = _reduction.choose(size_average, reduce, reduction)
    return losses.cross_entropy_loss.call(
        input, target, weight, reduction, ignore_index, label_smoothing
    )


@overridable
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``cross_entropy`` with class indices, for an input that holds log-probabilities already."""
    reduction = _reduction.choose(size_average, reduce, reduction)
    return losses.nll_loss_nd.call(input, target, weight, reduction, ignore_index)


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    shape = input._impl.shape
    if target._impl.shape != shape:
        raise ValueError(f"{name}: the input has shape {shape}, the target {target._impl.shape}")
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"{name}: expected floats, got {input.dtype} and {target.dtype}")
    for weight in weights:
        if weight is not None and broadcast(name, [shape, weight._impl.shape]) != shape:
            raise RuntimeError(f"{name}: weights of shape {weight._impl.shape} exceed {shape}")


@overridable
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of probabilities, element by element. No logarithm goes below -100."""
    name, reduction = "binary_cross_entropy", _reduction.choose(size_average, reduce, reduction)
    _check_binary(name, input, target, weight)
    if input.dtype is not target.dtype:
        raise RuntimeError(f"{name}: the input is {input.dtype}, but the target {target.dtype}")
    dtype, operands = losses.widen(input, target)
    terms = loss_terms.binary_cross_entropy.call(*operands)
    return losses.finish(name, terms if weight is None else terms * weight, reduction, dtype)


@overridable
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """``binary_cross_entropy`` of ``sigmoid(input)``, without overflow.

    ``pos_weight`` scales the term of the positive class. The result has the target's dtype.
    """
    name = "binary_cross_entropy_with_logits"
    reduction = _reduction.choose(size_average, reduce, reduction)
    _check_binary(name, input, target, weight, pos_weight)
    terms = loss_terms.logistic.call(*losses.widen(input, target)[1], pos_weight)
    return losses.finish(name, terms if weight is None else terms * weight, reduction, target.dtype)


@overridable
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """``target * (log(target) - input)``, where the input holds log-probabilities.

    So does the target, with ``log_target``. The reduction "batchmean" divides the sum by the size
    of the first dimension, which gives the mean Kullback-Leibler divergence.
    """
    if reduction == "mean" and size_average is None and reduce is None:
        warn("kl_div: 'mean' averages over the classes too; the mean divergence is 'batchmean'")
    reduction = _reduction.choose(size_average, reduce, reduction)
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div: expected floats, got {input.dtype} and {target.dtype}")
    dtype, operands = losses.widen(input, target)
    terms = loss_terms.divergence.call(*operands, log_target)
    if reduction == "batchmean":
        return (terms.sum() / (len(input) if input.ndim else 1)).to(dtype)
    return losses.finish("kl_div", terms, reduction, dtype)


@overridable
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``rate - target * log(rate)``, where the input is the rate, or its logarithm.

    ``full`` adds Stirling's approximation to ``log(target!)``. ``eps`` keeps a rate from zero.
    """
    reduction = _reduction.choose(size_average, reduce, reduction)
    dtype, operands = losses.widen(input, target)
    terms = loss_terms.poisson.call(*operands, log_input, full, eps)
    return losses.finish("poisson_nll_loss", terms, reduction, dtype)


@overridable
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """``(log(var) + (input - target) ** 2 / var) / 2``, plus ``log(2 pi) / 2`` if ``full``.

    ``var`` counts as at least ``eps``. It may be a number, lack the input's last dimension, or have
    size 1 in one dimension.
    """
    name = "gaussian_nll_loss"
    dtype, (input, target, *given) = losses.widen(
        input, target, *([var] if isinstance(var, Tensor) else [])
    )
    variance = given[0] if given else input.new_full((), var).expand(input.shape)
    shape, own = input._impl.shape, variance._impl.shape
    if own != shape:
        if own == shape[:-1]:
            variance = variance.unsqueeze(-1)
        elif len(own) != len(shape) or [n for n, m in zip(own, shape, strict=True) if n != m] != [
            1
        ]:
            raise ValueError(f"{name}: a var of shape {own} does not suit an input of {shape}")
    if anywhere(variance < 0):
        least = innermost(variance).min().item()
        raise ValueError(f"{name}: var must not be negative, got {least}")
    variance = loss_terms.floored.call(variance, eps)
    terms = 0.5 * (variance.log() + (input - target).square() / variance)
    terms = terms + 0.5 * math.log(2 * math.pi) if full else terms
    return losses.finish(name, terms, reduction, dtype)
