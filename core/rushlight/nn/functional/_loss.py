"""Losses."""

import warnings

from rushlight.dispatch.overrides import overridable
from rushlight.nn import _reduction
from rushlight.ops import losses
from rushlight.tensors.tensor import Tensor

__all__ = ["cross_entropy", "mse_loss"]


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
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences: their "mean", their "sum" or "none", each times its ``weight``."""
    reduction = _reduction.choose(size_average, reduce, reduction)
    if input.shape != target.shape:
        warnings.warn(
            f"mse_loss: an input of shape {tuple(input.shape)} is broadcast with a target of shape "
            f"{tuple(target.shape)}, which is rarely what is meant",
            stacklevel=3,
        )
    if weight is None:
        return losses.mse_loss.call(input, target, reduction)
    if weight.shape != input.shape:
        raise ValueError(
            f"mse_loss: weights of shape {tuple(weight.shape)} do not suit an input of shape "
            f"{tuple(input.shape)}"
        )
    losses._check_reduction("mse_loss", reduction)
    errors = (input - target).square() * weight
    if reduction == "none":
        return errors
    return errors.sum() if reduction == "sum" else errors.sum() / weight.sum()
