"""Connectionist temporal classification (Graves et al., 2006)."""

import math
from collections.abc import Sequence

from rushlight.dispatch.overrides import overridable
from rushlight.nn.functional._padding import pad
from rushlight.ops import loss_terms, losses
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange, tensor
from rushlight.ops.joining import stack
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int]


def _lengths(role: str, given: Lengths, batch: int, most: int) -> list[int]:
    if isinstance(given, Tensor) and given.is_floating_point():
        raise RuntimeError(f"ctc_loss: {role} must be integers, got {given.dtype}")
    lengths = given.reshape(-1).tolist() if isinstance(given, Tensor) else list(given)
    if len(lengths) != batch or not all(0 <= length <= most for length in lengths):
        raise RuntimeError(f"ctc_loss: expected {batch} {role} from 0 to {most}, got {lengths}")
    return lengths


def _states(targets: Tensor, sizes: Tensor, lengths: list[int], blank: int) -> Tensor:
    """The class of each state: the labels, with a blank before, between and after them."""
    places = arange(max(lengths), device=sizes.device)
    is_label = places < sizes
    if targets.ndim == 2:
        labels = targets[:, : len(places)]
    elif len(targets) == sum(lengths):
        labels = targets[where(is_label, sizes.cumsum(0) - sizes + places, 0)]
    else:
        raise RuntimeError(f"ctc_loss: got {len(targets)} targets, but lengths of {lengths}")
    labels = where(is_label, labels, blank)
    pairs = stack([labels.new_full(labels.shape, blank), labels], 2)
    return pad(pairs.flatten(1), (0, 1), value=blank)


def _log_likelihood(log_probs: Tensor, states: Tensor, is_live: Tensor, sizes: Tensor) -> Tensor:
    """Sum over the paths through the states, one frame at a time."""
    # A path may jump over a blank, unless that parts two equal labels.
    may_skip = states != pad(states, (2, 0), value=-1)[:, :-2]
    emissions = log_probs.gather(2, states.expand(len(log_probs), *states.shape))
    reached = pad(log_probs.new_zeros(len(states), 1), (0, states.shape[1] - 1), value=-math.inf)
    for emitted, live in zip(emissions.unbind(), is_live.unbind(), strict=True):
        before = pad(reached, (2, 0), value=-math.inf)
        skipped = where(may_skip, before[:, :-2], -math.inf)
        arrived = loss_terms.log_add.call(reached, before[:, 1:-1], skipped)
        reached = where(live, arrived + emitted, reached)
    ends = pad(reached, (1, 0), value=-math.inf)
    label, blank = ends.gather(1, 2 * sizes), ends.gather(1, 2 * sizes + 1)
    return loss_terms.log_add.call(label, blank, ends.new_full((), -math.inf)).squeeze(1)


@overridable
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that frames ``(time, [batch,] classes)`` spell the targets.

    Frames spell a target once their repeats are merged and their blanks dropped. The targets are
    padded rows, or all in one vector. The mean first divides each loss by its target's length.
    ``zero_infinity`` gives a target that cannot be spelled a loss and a gradient of zero.

    The gradient is that for the logits, so ``log_probs`` must come from a ``log_softmax``.
    """
    losses.check_reduction("ctc_loss", reduction)
    losses.check_floating("ctc_loss", log_probs)
    shape = log_probs._impl.shape
    if len(shape) not in (2, 3) or 0 in shape or not 0 <= blank < shape[-1]:
        raise RuntimeError(
            f"ctc_loss: expected frames (time, [batch,] classes) with the blank among the classes, "
            f"got shape {shape} and blank {blank}"
        )
    dtype, (frames,) = losses.widen(log_probs if len(shape) == 3 else log_probs.unsqueeze(1))
    time, batch, _ = frames.shape
    if not targets.ndim or targets.shape[:-1] not in ((), (batch,)):
        raise RuntimeError(f"ctc_loss: targets of shape {targets._impl.shape} do not suit {shape}")
    spans = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    device, frames = frames.device, frames[: max(spans)]
    sizes = tensor(lengths, device=device).unsqueeze(1)
    is_live = arange(len(frames), device=device).unsqueeze(1) < tensor(spans, device=device)
    states = _states(targets.to(device, dtypes.int64), sizes, lengths, blank)
    likelihood = _log_likelihood(frames, states, is_live.unsqueeze(2), sizes)
    mass = where(is_live.unsqueeze(2), frames, -math.inf).exp().sum((0, 2))
    terms = loss_terms.alignment_loss.call(likelihood, mass, zero_infinity)
    terms = terms / sizes.squeeze(1).clamp(min=1) if reduction == "mean" else terms
    return losses.reduced(terms.view(shape[1:-1]), reduction).to(dtype)
