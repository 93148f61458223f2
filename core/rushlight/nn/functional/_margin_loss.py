"""Losses that want a score, or a distance, to win by a margin.

Each takes a ``reduction``: the "mean" of the losses, their "sum", or with "none", each of them.
"""

from collections.abc import Callable
from functools import partial

from rushlight.dispatch.overrides import overridable
from rushlight.nn import _reduction
from rushlight.ops import loss_terms
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.losses import check_floating, check_reduction, finish, reduced, widen
from rushlight.ops.rectifiers import log_sigmoid
from rushlight.ops.similarity import pairwise_distance
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere, first_where

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

_LEAST_SQUARE = 1e-12  # added to the squared norms in a cosine


def _check_ranks(name: str, *operands: Tensor) -> None:
    if len({x.ndim for x in operands}) > 1:
        shapes = ", ".join(str(x._impl.shape) for x in operands)
        raise RuntimeError(f"{name}: expected one number of dimensions, got shapes {shapes}")


@overridable
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``max(0, margin - target * (input1 - input2))``: a target of 1 ranks the first higher."""
    name, reduction = "margin_ranking_loss", _reduction.choose(size_average, reduce, reduction)
    _check_ranks(name, input1, input2, target)
    dtype, (input1, input2, target) = widen(input1, input2, target)
    return finish(name, (margin - target * (input1 - input2)).clamp(min=0), reduction, dtype)


@overridable
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is 1, and ``max(0, margin - input)`` where it is -1."""
    reduction = _reduction.choose(size_average, reduce, reduction)
    dtype, (input,) = widen(input)
    terms = where(target != -1, input, 0) + where(target != 1, (margin - input).clamp(min=0), 0)
    return finish("hinge_embedding_loss", terms, reduction, dtype)


@overridable
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For two rows, ``1 - cos`` where the target is 1, and ``max(0, cos - margin)`` at -1."""
    name, reduction = "cosine_embedding_loss", _reduction.choose(size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"{name}: expected two vectors and a 0-dim target, or a batch of those, got shapes "
            f"{input1._impl.shape}, {input2._impl.shape} and {target._impl.shape}"
        )
    dtype, (x, y) = widen(input1, input2)
    squares = ((x * x).sum(-1) + _LEAST_SQUARE) * ((y * y).sum(-1) + _LEAST_SQUARE)
    cosine = (x * y).sum(-1) / squares.sqrt()
    apart = where(target == -1, (cosine - margin).clamp(min=0), 0)
    return finish(name, where(target == 1, 1 - cosine, apart), reduction, dtype)


@overridable
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``log(1 + exp(-target * input))``, for targets of 1 and -1."""
    name, reduction = "soft_margin_loss", _reduction.choose(size_average, reduce, reduction)
    check_floating(name, input)
    dtype, (input,) = widen(input)
    return finish(name, -log_sigmoid(input * target.expand(input.shape)), reduction, dtype)


@overridable
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``binary_cross_entropy_with_logits``, averaged over the classes in the last dimension."""
    name = "multilabel_soft_margin_loss"
    reduction = _reduction.choose(size_average, reduce, reduction)
    check_floating(name, input)
    dtype, (input, target, *given) = widen(input, target, *([] if weight is None else [weight]))
    terms = loss_terms.logistic.call(input, target, None)
    terms = terms * given[0] if given else terms
    return finish(name, terms.sum(input.ndim - 1) / input.size(-1), reduction, dtype)


def _score_rows(name: str, input: Tensor) -> Tensor:
    """The scores as a matrix, in the dtype that is computed in."""
    shape = input._impl.shape
    check_floating(name, input)
    if len(shape) > 2 or shape[-1:] == (0,):
        raise RuntimeError(f"{name}: expected scores ([batch,] classes), got shape {shape}")
    return widen(input if len(shape) == 2 else input.reshape(1, -1))[1][0]


def _check_classes(name: str, target: Tensor, least: int, classes: int) -> None:
    if target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: class indices must be int64, got {target.dtype}")
    is_bad = (target < least) | (target >= classes)
    if anywhere(is_bad):
        bad = first_where(target, is_bad)
        raise RuntimeError(f"{name}: target {bad} is out of bounds for {classes} classes")


@overridable
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``max(0, margin - right + wrong) ** p`` over a row's wrong scores, divided by its length.

    ``weight`` scales a row by its target class.
    """
    name, reduction = "multi_margin_loss", _reduction.choose(size_average, reduce, reduction)
    check_reduction(name, reduction)
    if p not in (1, 2):
        raise ValueError(f"{name}: p must be 1 or 2, got {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"{name}: the weight must be a vector, got shape {weight._impl.shape}")
    scores = _score_rows(name, input)
    rows, classes = scores.shape
    if target.ndim > 1 or target.numel() != rows:
        raise RuntimeError(f"{name}: {rows} rows, but a target of shape {target._impl.shape}")
    if weight is not None and len(weight) != classes:
        raise RuntimeError(f"{name}: {classes} classes, but {len(weight)} weights")
    _check_classes(name, target, 0, classes)
    index = target.reshape(rows, 1)
    hinges = (margin - scores.gather(1, index) + scores).relu() ** p
    terms = where(arange.call(classes, device=input.device) == index, 0, hinges).sum(1) / classes
    terms = terms if weight is None else terms * weight[index.squeeze(1)]
    return finish(name, terms.view(target.shape), reduction, input.dtype)


@overridable
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``max(0, 1 - right + wrong)`` over a row's pairs of scores, divided by its length.

    A row of ``target`` lists the right classes, up to its first -1.
    """
    name, reduction = "multilabel_margin_loss", _reduction.choose(size_average, reduce, reduction)
    check_reduction(name, reduction)
    scores = _score_rows(name, input)
    rows, classes = scores.shape
    if target.numel() != scores.numel() or (
        target.shape != input.shape and max(input.ndim, target.ndim) > 1
    ):
        raise RuntimeError(
            f"{name}: the input has shape {input._impl.shape}, the target {target._impl.shape}"
        )
    _check_classes(name, target, -1, classes)
    target = target.reshape(rows, classes)
    listed = (target < 0).cumsum(1) == 0
    is_wrong = listed.new_ones(rows, classes + 1).scatter(1, where(listed, target, classes), False)
    right = scores.gather(1, target.clamp(min=0))
    hinges = loss_terms.pair_hinges.call(
        right[:, :, None], scores[:, None], listed[:, :, None], is_wrong[:, None, :classes], (1, 2)
    )
    return finish(name, hinges.view(input.shape[:-1]) / classes, reduction, input.dtype)


def _triplets(
    name: str,
    distance: Callable[[Tensor, Tensor], Tensor],
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    check_reduction(name, reduction)
    if margin <= 0:
        raise ValueError(f"{name}: the margin must be positive, got {margin}")
    _check_ranks(name, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced((margin + near - far).clamp(min=0), reduction)


@overridable
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``max(0, margin + d(anchor, positive) - d(anchor, negative))``, by ``pairwise_distance``.

    With ``swap``, the negative's distance is to the nearer of the anchor and the positive.
    """
    name, reduction = "triplet_margin_loss", _reduction.choose(size_average, reduce, reduction)
    dtype, (anchor, positive, negative) = widen(anchor, positive, negative)
    distance = partial(pairwise_distance.call, p=p, eps=eps)
    return _triplets(name, distance, anchor, positive, negative, margin, swap, reduction).to(
        dtype.to_real()
    )


@overridable
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """``triplet_margin_loss`` with a distance of your own."""
    name, distance = (
        "triplet_margin_with_distance_loss",
        distance_function or pairwise_distance.call,
    )
    if distance_function is not None:
        return _triplets(name, distance, anchor, positive, negative, margin, swap, reduction)
    dtype, (anchor, positive, negative) = widen(anchor, positive, negative)
    return _triplets(name, distance, anchor, positive, negative, margin, swap, reduction).to(
        dtype.to_real()
    )
