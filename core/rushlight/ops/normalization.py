"""Normalization layers' operators."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.ops._declare import composite
from rushlight.ops._families import rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def _standardize(x: Tensor, dim: Shape, eps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows with mean 0 and variance 1, their old mean, and their reciprocal deviation."""
    mean = x.mean(dim, keepdim=True)
    centred = x - mean
    scale = ((centred * centred).mean(dim, keepdim=True) + eps).rsqrt()
    return centred * scale, mean, scale


@rowwise(
    "_layer_norm_backward(Tensor grad, Tensor input, Tensor? weight, int[] dim, float eps)"
    " -> Tensor"
)
def _input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, dim: Shape, eps: Tensor
) -> Tensor:
    # The row is in the cache anyway, and statistics computed here can be differentiated again.
    unit, _, scale = _standardize(input, dim, eps)
    grad = grad if weight is None else grad * weight
    return (
        grad - grad.mean(dim, keepdim=True) - unit * (grad * unit).mean(dim, keepdim=True)
    ) * scale


@rowwise(
    "_layer_norm_weight_backward(Tensor grad, Tensor input, Tensor mean, Tensor rstd, int[] dim)"
    " -> Tensor"
)
def _sum_over_rows(grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, dim: Shape) -> Tensor:
    return (grad * (input - mean) * rstd).sum(dim, keepdim=True)


def _weight_gradient(
    grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, dim: Shape, eps: float
) -> Tensor:
    if is_grad_enabled() or not dim[0]:  # the saved statistics have no history
        return grad * _layer_norm(input, None, None, dim, eps)[0]
    return _sum_over_rows(grad, input, mean, rstd, tuple(range(dim[0])))


@rowwise(
    "_layer_norm(Tensor input, Tensor? weight, Tensor? bias, int[] dim, float eps)"
    " -> (Tensor, Tensor mean, Tensor rstd)",
    accepts=FLOATING,
    keep=("weight", "bias", "mean", "rstd"),
    derivative=Derivative(
        "NativeLayerNormBackward0",
        input=_input_gradient,
        weight=_weight_gradient,
        bias=lambda grad: grad,
    ),
)
def _layer_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, dim: Shape, eps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    result, mean, scale = _standardize(input, dim, eps)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias, mean, scale


@composite(
    "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05) -> Tensor"
)
def layer_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Bring the last dimensions to mean 0 and variance 1, then scale and shift them."""
    shape, dtype, count = input._impl.shape, input._impl.dtype, len(normalized_shape)
    if not count or shape[-count:] != normalized_shape:
        raise RuntimeError(
            f"layer_norm: an input of shape {shape} does not end in normalized_shape "
            f"{normalized_shape}, which must not be empty"
        )
    for name, given in (("weight", weight), ("bias", bias)):
        if given is None:
            continue
        if given._impl.shape != normalized_shape or given.dtype not in (
            dtype,
            dtypes.widened(dtype),
        ):
            raise RuntimeError(
                f"layer_norm: the {name} must have shape {normalized_shape} and {dtype}, "
                f"got {given._impl.shape} and {given.dtype}"
            )
    return _layer_norm.call(input, weight, bias, tuple(range(len(shape) - count, len(shape))), eps)[
        0
    ]
