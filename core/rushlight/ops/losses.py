"""Losses: their reductions, the cross entropy and its relatives, and the squared error."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import reduction, rowwise
from rushlight.ops._promotion import FLOATING, INT_TO_FLOAT, common_dtype, promoted
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere, first_where

_CLASSIFICATION = (
    "Tensor self, Tensor target, Tensor? weight, int dim, SymInt ignore_index, float? smoothing"
)


def check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def finish(name: str, losses: Tensor, reduction: str, dtype: dtypes.dtype) -> Tensor:
    """Reduce the losses, and only then round them."""
    check_reduction(name, reduction)
    return reduced(losses, reduction).to(dtype)


def widen(*operands: Tensor) -> tuple[dtypes.dtype, list[Tensor]]:
    """The float dtype that the operands promote to, and they in the dtype that it computes in."""
    dtype = promoted(common_dtype(operands), INT_TO_FLOAT)
    wide = dtypes.widened(dtype)
    return dtype, [x if x._impl.dtype is wide else x.to(wide) for x in operands]


def check_floating(name: str, *operands: Tensor) -> None:
    if not (dtype := common_dtype(operands)).is_floating_point:
        raise NotImplementedError(f"{name}: not implemented for {dtype}")


def _wanted(
    self: Tensor, target: Tensor, weight: Tensor | None, dim: Shape, smoothing: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each class's weight if it is the target and zero if not; and the same, smoothed."""
    weight = prims.full((), 1.0, self.dtype, self.device) if weight is None else weight
    hard = where(prims.position(self, dim) == target, weight, 0)
    if smoothing is None:
        return hard, hard
    return hard, hard * (1 - smoothing) + weight * (smoothing / prims.length(self, dim))


@rowwise(f"_cross_entropy_backward(Tensor grad, {_CLASSIFICATION}) -> Tensor", keep=("target",))
def _cross_entropy_backward(
    grad: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    dim: Shape,
    ignore_index: Tensor,
    smoothing: Tensor | None,
) -> Tensor:
    _, wanted = _wanted(self, target, weight, dim, smoothing)
    slope = self.softmax(dim[0]) * wanted.sum(dim, keepdim=True) - wanted
    return where(target == ignore_index, 0, grad * slope)


@rowwise(
    f"_cross_entropy({_CLASSIFICATION}) -> (Tensor losses, Tensor counts)",
    accepts=FLOATING,
    keep=("target", "losses", "counts"),
    derivative=Derivative("NllLossBackward0", self=_cross_entropy_backward),
)
def _cross_entropy(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    dim: Shape,
    ignore_index: Tensor,
    smoothing: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and what it counts for in the mean."""
    ignored = target == ignore_index
    in_range = (target >= 0) & (target < prims.length(self, dim))
    target = prims.check(target, ignored | in_range, "IndexError", "a target is out of bounds")
    hard, wanted = _wanted(self, target, weight, dim, smoothing)
    # A class that is not wanted may have probability zero, and 0 * inf would be NaN.
    losses = where(wanted == 0, 0, wanted * -self.log_softmax(dim[0])).sum(dim, keepdim=True)
    return where(ignored, 0, losses), where(ignored, 0, hard.sum(dim, keepdim=True))


def _mean_gradient(grad: Tensor, self_impl: TensorImpl, total: Tensor, dim: Shape | None) -> Tensor:
    share = grad / total
    for each in dim or ():
        share = share.unsqueeze(each)
    return share.expand(self_impl.shape)


@reduction(
    "_weighted_mean(Tensor self, Tensor counts, int[1]? dim=None) -> (Tensor, Tensor total)",
    derivative=Derivative("NllLossBackward0", self=_mean_gradient),
)
def _weighted_mean(self: Tensor, counts: Tensor, dim: Shape) -> tuple[Tensor, Tensor]:
    total = counts.sum(dim, keepdim=True)
    return self.sum(dim, keepdim=True) / total, total


def _class_dim(name: str, self: Tensor, weight: Tensor | None) -> int:
    shape = self._impl.shape
    dim = min(1, len(shape) - 1)
    if weight is not None and weight._impl.shape != (shape[dim],):
        raise RuntimeError(
            f"{name}: {shape[dim]} classes, but weights of shape {weight._impl.shape}"
        )
    return dim


def _class_indices(
    name: str, self: Tensor, target: Tensor, weight: Tensor | None, dim: int
) -> Tensor:
    """The targets as int64, with a dimension of size 1 where the input has its classes."""
    shape, targets = self._impl.shape, target._impl.shape
    if len(shape) == 1 and targets == (1,):
        target, targets = target.squeeze(0), ()
    if (targets[:1] != shape[:1]) if len(shape) > 1 else len(targets) == 1:
        raise ValueError(f"{name}: the batch sizes of input {shape} and target {targets} differ")
    if targets != shape[:dim] + shape[dim + 1 :]:
        raise RuntimeError(f"{name}: a target of shape {targets} does not suit an input of {shape}")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{name}: class indices must be int64, got {target.dtype}")
    if weight is not None and weight.requires_grad and is_grad_enabled():
        raise RuntimeError(f"{name}: the class weights cannot require grad")
    return target.to(dtypes.int64).unsqueeze(dim)


def _out_of_bounds(name: str, target: Tensor, ignore_index: int, classes: int) -> IndexError:
    bad = first_where(target, (target != ignore_index) & ((target < 0) | (target >= classes)))
    return IndexError(f"{name}: target {bad} is out of bounds for {classes} classes")


def _reduce_rows(losses: Tensor, counts: Tensor, dim: int, reduction: str) -> Tensor:
    if reduction == "mean":
        return _weighted_mean.call(losses, counts)[0]
    return reduced(losses.squeeze(dim), reduction)


@composite(
    "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, str reduction='mean',"
    " SymInt ignore_index=-100, float label_smoothing=0.0) -> Tensor",
    variants="",
)
def cross_entropy_loss(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    """The cross entropy of logits, along dimension 1, with class indices or probabilities."""
    check_reduction("cross_entropy", reduction)
    shape = self._impl.shape
    if not shape or not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"cross_entropy: the input needs a class dimension and label_smoothing must be in "
            f"[0, 1], got shape {shape} and {label_smoothing}"
        )
    dim = _class_dim("cross_entropy", self, weight)
    if weight is not None:
        weight = weight.view(shape[dim], *[1] * (len(shape) - dim - 1))
    if target._impl.shape == shape:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                "cross_entropy: probabilities must be floating point, with no ignore_index"
            )
        check_floating("cross_entropy", self)
        dtype, (logits, target) = widen(self, target)
        wanted = target * (1 - label_smoothing) + label_smoothing / max(shape[dim], 1)
        wanted = wanted if weight is None else wanted * weight
        return reduced(-(wanted * logits.log_softmax(dim)).sum(dim), reduction).to(dtype)
    standing = _class_indices("cross_entropy", self, target, weight, dim)
    try:
        losses, counts = _cross_entropy.call(
            self, standing, weight, dim, ignore_index, label_smoothing or None
        )
    except IndexError:
        raise _out_of_bounds("cross_entropy", standing, ignore_index, shape[dim]) from None
    return _reduce_rows(losses, counts, dim, reduction).to(self.dtype)


@composite(
    "nll_loss_nd(Tensor self, Tensor target, Tensor? weight=None, str reduction='mean',"
    " SymInt ignore_index=-100) -> Tensor",
    variants="",
)
def nll_loss_nd(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignore_index: int
) -> Tensor:
    """Minus the log-probability, along dimension 1, of each target class."""
    check_reduction("nll_loss", reduction)
    check_floating("nll_loss", self)
    if not self.ndim:
        raise ValueError("nll_loss: the input needs a class dimension, got a 0-dim tensor")
    dim, wide = _class_dim("nll_loss", self, weight), dtypes.widened(self.dtype)
    standing = _class_indices("nll_loss", self, target, weight, dim)
    kept = standing != ignore_index
    index = where(kept, standing, 0)
    try:
        losses = -self.gather(dim, index).to(wide)
    except IndexError:
        if not anywhere(kept):
            raise
        raise _out_of_bounds("nll_loss", standing, ignore_index, self.shape[dim]) from None
    counts = kept.to(wide)
    if weight is not None:
        counts = where(kept, weight[index].to(wide), 0)
        losses = losses * counts
    return _reduce_rows(where(kept, losses, 0), counts, dim, reduction).to(self.dtype)


@composite("mse_loss(Tensor self, Tensor target, str reduction='mean') -> Tensor", variants="")
def mse_loss(self: Tensor, target: Tensor, reduction: str) -> Tensor:
    """The squared differences."""
    check_reduction("mse_loss", reduction)
    check_floating("mse_loss", self, target)
    dtype, (self, target) = widen(self, target)
    return reduced((self - target).square(), reduction).to(dtype)
