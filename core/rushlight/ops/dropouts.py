"""The kinds of dropout that drop whole channels, or that suit SELU."""

from __future__ import annotations

from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import composite, function
from rushlight.ops.random import dropout
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_SATURATION = -1.7580993408473766  # the limit of SELU, to which alpha dropout sets an element
_PARAMETERS = "(Tensor(a) input, float p, bool train) -> Tensor(a)"


def _is_idle(name: str, input: Tensor, p: float, train: bool) -> bool:
    if not 0 <= p <= 1:
        raise RuntimeError(f"{name}: the probability must be in [0, 1], got {p}")
    if train and p and not input.is_floating_point():
        raise RuntimeError(f"{name}: expected a floating-point tensor, got {input.dtype}")
    return not (train and p)


def _channels(name: str, input: Tensor) -> Shape:
    """The shape with one element for each channel of each sample."""
    shape = input._impl.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected an input (batch, channels, ...), got shape {shape}")
    return shape[:2] + (1,) * (len(shape) - 2)


def _factors(input: Tensor, shape: Shape, p: float) -> Tensor:
    """Zero with probability ``p``, and otherwise ``1 / (1 - p)``."""
    return dropout.call(
        input.new_ones((), dtype=dtypes.widened(input.dtype)).expand(shape), p, True
    )


def _saturate(input: Tensor, shape: Shape, p: float) -> Tensor:
    scale = ((1 + _SATURATION**2 * p) * (1 - p)) ** -0.5 if p < 1 else 0.0
    kept = (_factors(input, shape, p) != 0).to(dtypes.widened(input.dtype))
    return ((input * kept + _SATURATION * (1 - p - kept)) * scale).to(input.dtype)


@composite(f"feature_dropout{_PARAMETERS}")
def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """``dropout`` of whole channels, for an input ``(batch, channels, ...)``."""
    if _is_idle("feature_dropout", input, p, train):
        return input
    return (input * _factors(input, _channels("feature_dropout", input), p)).to(input.dtype)


@composite(f"alpha_dropout{_PARAMETERS}")
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """In training, set elements to the limit of SELU, then restore mean 0 and variance 1."""
    if _is_idle("alpha_dropout", input, p, train):
        return input
    return _saturate(input, input._impl.shape, p)


@composite(f"feature_alpha_dropout{_PARAMETERS}")
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """``alpha_dropout`` of whole channels, for an input ``(batch, channels, ...)``."""
    if _is_idle("feature_alpha_dropout", input, p, train):
        return input
    return _saturate(input, _channels("feature_alpha_dropout", input), p)


def _in_place(op: Operator) -> None:
    def drop(input: Tensor, p: float, train: bool) -> Tensor:
        result = op.call(input, p, train)
        return input.copy_(result) if train and p else input

    drop.__name__, drop.__doc__ = f"{op.name}_", f"The in-place form of ``{op.name}``."
    function(drop)


for _op in (dropout, feature_dropout, alpha_dropout, feature_alpha_dropout):
    _in_place(_op)
