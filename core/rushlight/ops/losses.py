"""Loss functions."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import reduction, rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_CLASSIFICATION = (
    "Tensor self, Tensor target, Tensor? weight, int dim, SymInt ignore_index, float? smoothing"
)


def _check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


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


@reduction(
    "_weighted_mean(Tensor self, Tensor counts, int[1]? dim=None) -> (Tensor, Tensor total)",
    derivative=Derivative(
        "NllLossBackward0",
        self=lambda grad, self_impl, total: (grad / total).expand(self_impl.shape),
    ),
)
def _weighted_mean(self: Tensor, counts: Tensor, dim: Shape) -> tuple[Tensor, Tensor]:
    total = counts.sum(dim, keepdim=True)
    return self.sum(dim, keepdim=True) / total, total


def _check_classification(self: Tensor, target: Tensor, weight: Tensor | None, dim: int) -> None:
    shape, targets = self._impl.shape, target._impl.shape
    if len(shape) > 1 and targets[:1] != shape[:1]:
        raise ValueError(
            f"cross_entropy: the batch sizes of input {shape} and target {targets} differ"
        )
    if targets != shape[:dim] + shape[dim + 1 :]:
        raise RuntimeError(
            f"cross_entropy: a target of shape {targets} does not suit an input of {shape}"
        )
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"cross_entropy: class indices must be int64, got {target.dtype}")
    if weight is not None and weight.requires_grad:
        raise RuntimeError("cross_entropy: the class weights cannot require grad")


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
    _check_reduction("cross_entropy", reduction)
    shape = self._impl.shape
    if not shape or not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"cross_entropy: the input needs a class dimension and label_smoothing must be in "
            f"[0, 1], got shape {shape} and {label_smoothing}"
        )
    dim = min(1, len(shape) - 1)
    if weight is not None:
        if weight._impl.shape != (shape[dim],):
            raise RuntimeError(
                f"cross_entropy: {shape[dim]} classes, but weights of shape {weight._impl.shape}"
            )
        weight = weight.view(-1, *[1] * (len(shape) - dim - 1))
    if target._impl.shape == shape:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                "cross_entropy: probabilities must be floating point, with no ignore_index"
            )
        wanted = target * (1 - label_smoothing) + label_smoothing / max(shape[dim], 1)
        wanted = wanted if weight is None else wanted * weight
        return _reduce(-(wanted * self.log_softmax(dim)).sum(dim), reduction)
    _check_classification(self, target, weight, dim)
    standing = target.to(dtypes.int64).unsqueeze(dim)
    try:
        losses, counts = _cross_entropy.call(
            self, standing, weight, dim, ignore_index, label_smoothing or None
        )
    except IndexError:
        bad = target[(target != ignore_index) & ((target < 0) | (target >= shape[dim]))][0].item()
        raise IndexError(
            f"cross_entropy: target {bad} is out of bounds for {shape[dim]} classes"
        ) from None
    if reduction == "mean":
        return _weighted_mean.call(losses, counts)[0].to(self.dtype)
    return _reduce(losses.squeeze(dim), reduction).to(self.dtype)


@composite("mse_loss(Tensor self, Tensor target, str reduction='mean') -> Tensor", variants="")
def mse_loss(self: Tensor, target: Tensor, reduction: str) -> Tensor:
    """The squared differences."""
    _check_reduction("mse_loss", reduction)
    return _reduce((self - target).square(), reduction)
