"""Losses on the difference between an input and its target.

Each takes a ``reduction``: the "mean" of the losses, their "sum", or with "none", each of them.
"""

from collections.abc import Callable

from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.nn import _reduction
from rushlight.ops import loss_terms, losses
from rushlight.ops.arithmetic import square
from rushlight.tensors.tensor import Tensor

__all__ = ["huber_loss", "l1_loss", "mse_loss", "smooth_l1_loss"]


def _check(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
    shape = input._impl.shape
    if shape != target._impl.shape:
        warn(
            f"{name}: an input of shape {shape} is broadcast with a target of shape "
            f"{target._impl.shape}, which is rarely what is meant"
        )
    if weight is not None and weight._impl.shape != shape:
        raise ValueError(
            f"{name}: weights of shape {weight._impl.shape} do not suit an input of shape {shape}"
        )


def _errors(
    name: str,
    size: Callable[[Tensor], Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    """Reduce the sizes of the differences. A mean with weights is divided by their sum."""
    dtype, (input, target, *given) = losses.widen(
        input, target, *([] if weight is None else [weight])
    )
    errors = size(input - target) * given[0] if given else size(input - target)
    if given and reduction == "mean":
        return (errors.sum() / given[0].sum()).to(dtype)
    return losses.finish(name, errors, reduction, dtype)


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
    _check("mse_loss", input, target, weight)
    if weight is None:
        return losses.mse_loss.call(input, target, reduction)
    return _errors("mse_loss", square.call, input, target, weight, reduction)


@overridable
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences, each times its ``weight``."""
    reduction = _reduction.choose(size_average, reduce, reduction)
    _check("l1_loss", input, target, weight)
    if input.is_complex() or target.is_complex():
        input = (input - target).abs()
        target = input.new_zeros(())
    if weight is None and not (input.is_floating_point() or target.is_floating_point()):
        losses.check_reduction("l1_loss", reduction)
        return losses.reduced(abs(input - target), reduction)
    return _errors("l1_loss", abs, input, target, weight, reduction)


@overridable
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """``d ** 2 / (2 * beta)`` for a difference d smaller than ``beta``; else ``|d| - beta / 2``."""
    name, reduction = "smooth_l1_loss", _reduction.choose(size_average, reduce, reduction)
    _check(name, input, target)
    losses.check_floating(name, input, target)
    if not beta >= 0:
        raise RuntimeError(f"{name}: beta must not be negative, got {beta}")
    if not beta:
        return _errors(name, abs, input, target, None, reduction)
    dtype, operands = losses.widen(input, target)
    return losses.finish(name, loss_terms.huber.call(*operands, beta, beta), reduction, dtype)


@overridable
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """``delta`` times ``smooth_l1_loss`` with ``beta=delta``, each term times its ``weight``."""
    _check("huber_loss", input, target, weight)
    losses.check_floating("huber_loss", input, target)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    dtype, (input, target, *given) = losses.widen(
        input, target, *([] if weight is None else [weight])
    )
    terms = loss_terms.huber.call(input, target, delta, 1.0)
    return losses.finish("huber_loss", terms * given[0] if given else terms, reduction, dtype)
