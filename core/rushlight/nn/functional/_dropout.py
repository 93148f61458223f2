"""Dropout."""

from rushlight.dispatch.operator import Operator
from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.ops import dropouts, random
from rushlight.tensors.tensor import Tensor

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]


def _check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the probability must be in [0, 1], got {p}")


def _drop(
    name: str,
    op: Operator,
    input: Tensor,
    p: float,
    training: bool,
    inplace: bool,
    batched: bool = True,
) -> Tensor:
    _check_probability(name, p)
    given = input if batched else input.unsqueeze(0)
    result = op.call(given, p, training)
    if not (training and p):
        return input
    result = result if batched else result.squeeze(0)
    return input.copy_(result) if inplace else result


@overridable
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``."""
    return _drop("dropout", random.dropout, input, p, training, inplace)


@overridable
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels, for an input ``([batch,] channels, length)``."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, got shape {input._impl.shape}")
    batched = input.ndim == 3
    return _drop("dropout1d", dropouts.feature_dropout, input, p, training, inplace, batched)


@overridable
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels, for an input ``(batch, channels, height, width)``."""
    if input.ndim != 4:
        warn(
            f"dropout2d: expected 4 dimensions, got shape {input._impl.shape}; its first two are "
            "taken for the batch and the channels"
        )
    return _drop("dropout2d", dropouts.feature_dropout, input, p, training, inplace)


@overridable
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels, for an input ``([batch,] channels, depth, height, width)``."""
    if input.ndim not in (4, 5):
        warn(
            f"dropout3d: expected 4 or 5 dimensions, got shape {input._impl.shape}; its first is "
            "taken for the channels"
        )
    batched = input.ndim == 5
    return _drop("dropout3d", dropouts.feature_dropout, input, p, training, inplace, batched)


@overridable
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout that suits SELU: it keeps a mean of 0 and a variance of 1."""
    return _drop("alpha_dropout", dropouts.alpha_dropout, input, p, training, inplace)


@overridable
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """``alpha_dropout`` of whole channels, for an input ``(batch, channels, ...)``."""
    op = dropouts.feature_alpha_dropout
    return _drop("feature_alpha_dropout", op, input, p, training, inplace)
