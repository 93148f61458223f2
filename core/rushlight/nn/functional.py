"""The layers as functions, which take their weights as arguments."""

import warnings
from collections.abc import Callable

from rushlight.autograd import no_grad as _no_grad
from rushlight.dispatch.overrides import overridable as _overridable
from rushlight.nn import _reduction
from rushlight.ops import activations as _activations
from rushlight.ops import attention as _attention
from rushlight.ops import gathering as _gathering
from rushlight.ops import losses as _losses
from rushlight.ops import normalization as _normalization
from rushlight.ops import products as _products
from rushlight.ops import random as _random
from rushlight.ops.reductions import vector_norm as _vector_norm
from rushlight.tensors.dtypes import dtype as _dtype
from rushlight.tensors.tensor import Tensor

__all__ = [
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]

layer_norm: Callable[..., Tensor] = _overridable(_normalization.layer_norm.entry)
scaled_dot_product_attention: Callable[..., Tensor] = _overridable(
    _attention.scaled_dot_product_attention.entry
)


@_overridable
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``. The weight may also be a vector."""
    if isinstance(weight, Tensor) and len(weight._impl.shape) == 1:
        return input @ weight if bias is None else input @ weight + bias
    return _products.linear.call(input, weight, bias)


@_overridable
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return input.relu_() if inplace else _activations.relu.call(input)


@_overridable
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """``input`` times the normal distribution function of it, or the "tanh" approximation."""
    return _activations.gelu.call(input, approximate=approximate)


@_overridable
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * sigmoid(input)``."""
    return input.silu_() if inplace else _activations.silu.call(input)


@_overridable
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return input.tanh()


@_overridable
def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-input))``."""
    return input.sigmoid()


def _guess_dim(name: str, input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(
        f"{name}: leaving out dim is deprecated; pass dim={dim} to keep this result",
        stacklevel=stacklevel + 1,
    )
    return dim


@_overridable
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """``exp(input)``, scaled to sum to 1 along ``dim``. The input is first cast to ``dtype``."""
    if dim is None:
        dim = _guess_dim("softmax", input, _stacklevel)
    return _activations.softmax.call(input, dim, dtype)


@_overridable
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """The logarithm of ``softmax``, without underflow."""
    if dim is None:
        dim = _guess_dim("log_softmax", input, _stacklevel)
    return _activations.log_softmax.call(input, dim, dtype)


def _check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the probability must be in [0, 1], got {p}")


@_overridable
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``."""
    _check_probability("dropout", p)
    result = _random.dropout.call(input, p, training)
    return input.copy_(result) if inplace and result is not input else result


def _padding_row(name: str, padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise AssertionError(f"{name}: padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


def _check_dense_gradient(name: str, scale_grad_by_freq: bool, sparse: bool) -> None:
    if scale_grad_by_freq or sparse:
        option = "sparse" if sparse else "scale_grad_by_freq"
        raise NotImplementedError(f"{name}: {option}=True is not supported")


@_no_grad()
def _shorten_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    rows = _gathering.embedding.call(weight, indices)
    norms = _vector_norm(rows, norm_type, -1, keepdim=True)
    weight[indices] = rows.where(norms <= max_norm, rows * (max_norm / (norms + 1e-7)))


@_overridable
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of ``weight`` that ``input`` names. Row ``padding_idx`` gets no gradient.

    With ``max_norm``, any of those rows whose ``norm_type``-norm is greater is first scaled down
    to it, in ``weight`` itself. ``scale_grad_by_freq`` and ``sparse`` are refused.
    """
    _check_dense_gradient("embedding", scale_grad_by_freq, sparse)
    padding = -1 if padding_idx is None else _padding_row("embedding", padding_idx, len(weight))
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    return _gathering.embedding.call(weight, input, padding)


@_overridable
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
    return _losses.cross_entropy_loss.call(
        input, target, weight, reduction, ignore_index, label_smoothing
    )


@_overridable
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
        return _losses.mse_loss.call(input, target, reduction)
    if weight.shape != input.shape:
        raise ValueError(
            f"mse_loss: weights of shape {tuple(weight.shape)} do not suit an input of shape "
            f"{tuple(input.shape)}"
        )
    _losses._check_reduction("mse_loss", reduction)
    errors = (input - target).square() * weight
    if reduction == "none":
        return errors
    return errors.sum() if reduction == "sum" else errors.sum() / weight.sum()
