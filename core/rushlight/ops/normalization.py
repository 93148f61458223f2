"""Layer, RMS and group normalization."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import Derivative
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch.keys import Plan
from rushlight.ops._declare import composite, staged
from rushlight.ops._families import rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def standardize(x: Tensor, dim: Shape, eps: Tensor) -> tuple[Tensor, ...]:
    """The rows with mean 0 and variance 1; and their old mean, 1 / deviation and variance."""
    mean = x.mean(dim, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(dim, keepdim=True)
    scale = (variance + eps).rsqrt()
    return centred * scale, mean, scale, variance


def _through_standardizing(
    grad: Tensor, weight: Tensor | None, unit: Tensor, scale: Tensor, dim: Shape
) -> Tensor:
    grad = grad if weight is None else grad * weight
    return (
        grad - grad.mean(dim, keepdim=True) - unit * (grad * unit).mean(dim, keepdim=True)
    ) * scale


@rowwise(
    "_layer_norm_backward(Tensor grad, Tensor input, Tensor? weight, int[] dim, float eps)"
    " -> Tensor"
)
def _from_the_input(
    grad: Tensor, input: Tensor, weight: Tensor | None, dim: Shape, eps: Tensor
) -> Tensor:
    unit, _, scale, _ = standardize(input, dim, eps)
    return _through_standardizing(grad, weight, unit, scale, dim)


@rowwise(
    "_layer_norm_backward.saved(Tensor grad, Tensor input, Tensor? weight, Tensor mean,"
    " Tensor rstd, int[] dim) -> Tensor",
    keep=("mean", "rstd"),
)
def _from_statistics(
    grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor, dim: Shape
) -> Tensor:
    return _through_standardizing(grad, weight, (input - mean) * rstd, rstd, dim)


def input_gradient(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    dim: Shape,
    eps: float,
) -> Tensor:
    if is_grad_enabled():  # the saved statistics have no history
        return _from_the_input(grad, input, weight, dim, eps)
    return _from_statistics(grad, input, weight, mean, rstd, dim)


@rowwise(
    "_layer_norm_weight_backward(Tensor grad, Tensor input, Tensor? mean, Tensor rstd, int[] dim)"
    " -> Tensor"
)
def _sum_over_rows(
    grad: Tensor, input: Tensor, mean: Tensor | None, rstd: Tensor, dim: Shape
) -> Tensor:
    return (grad * (input if mean is None else input - mean) * rstd).sum(dim, keepdim=True)


def _broadcast_dims(weight: TensorImpl, rank: int) -> Shape:
    """The dimensions along which a weight is shared."""
    padded = (1,) * (rank - len(weight.shape)) + weight.shape
    return tuple([dim for dim, size in enumerate(padded) if size == 1])


def _weight_gradient(
    grad: Tensor,
    input: Tensor,
    weight_impl: TensorImpl,
    mean: Tensor,
    rstd: Tensor,
    dim: Shape,
    eps: float,
) -> Tensor:
    shared = _broadcast_dims(weight_impl, input.ndim)
    if is_grad_enabled() or not shared:  # the saved statistics have no history
        return grad * _layer_norm(input, None, None, dim, eps)[0]
    return _sum_over_rows(grad, input, mean, rstd, shared)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@rowwise(
    "_layer_norm(Tensor input, Tensor? weight, Tensor? bias, int[] dim, float eps)"
    " -> (Tensor, Tensor mean, Tensor rstd)",
    accepts=FLOATING,
    keep=("weight", "bias", "mean", "rstd"),
    derivative=Derivative(
        "NativeLayerNormBackward0",
        input=input_gradient,
        weight=_weight_gradient,
        bias=lambda grad: grad,
    ),
)
def _layer_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, dim: Shape, eps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    unit, mean, scale, _ = standardize(input, dim, eps)
    return affine(unit, weight, bias), mean, scale


def check_parameters(name: str, input: Tensor, shape: Shape, **given: Tensor | None) -> None:
    dtype = input._impl.dtype
    for role, x in given.items():
        if x is not None and (
            x._impl.shape != shape or x._impl.dtype not in (dtype, dtypes.widened(dtype))
        ):
            raise RuntimeError(
                f"{name}: the {role} must have shape {shape} and {dtype}, "
                f"got {x._impl.shape} and {x.dtype}"
            )


def _last_dims(name: str, input: Tensor, normalized_shape: Shape) -> Shape:
    shape, count = input._impl.shape, len(normalized_shape)
    if not count or shape[-count:] != normalized_shape:
        raise RuntimeError(
            f"{name}: an input of shape {shape} does not end in normalized_shape "
            f"{normalized_shape}, which must not be empty"
        )
    return tuple(range(len(shape) - count, len(shape)))


@staged(
    "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05) -> Tensor"
)
def layer_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Plan:
    """Bring the last dimensions to mean 0 and variance 1, then scale and shift them."""
    dims = _last_dims("layer_norm", input, normalized_shape)
    check_parameters("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    return lambda x, shape, weight, bias, eps: _layer_norm.call(x, weight, bias, dims, eps)[0]


def _inverse_rms(x: Tensor, dim: Shape, eps: Tensor) -> Tensor:
    return ((x * x).mean(dim, keepdim=True) + eps).rsqrt()


@rowwise(
    "_rms_norm_backward(Tensor grad, Tensor input, Tensor? weight, int[] dim, float eps) -> Tensor"
)
def _rms_input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, dim: Shape, eps: Tensor
) -> Tensor:
    scale = _inverse_rms(input, dim, eps)
    grad, unit = affine(grad, weight, None), input * scale
    return (grad - unit * (grad * unit).mean(dim, keepdim=True)) * scale


def _rms_weight_gradient(
    grad: Tensor, input: Tensor, weight_impl: TensorImpl, rstd: Tensor, dim: Shape, eps: float
) -> Tensor:
    shared = _broadcast_dims(weight_impl, input.ndim)
    if is_grad_enabled() or not shared:
        return grad * _rms_norm(input, None, dim, eps)[0]
    return _sum_over_rows(grad, input, None, rstd, shared)


@rowwise(
    "_rms_norm(Tensor input, Tensor? weight, int[] dim, float eps) -> (Tensor, Tensor rstd)",
    accepts=FLOATING,
    keep=("weight", "rstd"),
    derivative=Derivative(
        "FusedRmsNormBackward0", input=_rms_input_gradient, weight=_rms_weight_gradient
    ),
)
def _rms_norm(
    input: Tensor, weight: Tensor | None, dim: Shape, eps: Tensor
) -> tuple[Tensor, Tensor]:
    scale = _inverse_rms(input, dim, eps)
    return affine(input * scale, weight, None).to(input.dtype), scale


@composite(
    "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor"
)
def rms_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, eps: float | None
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale them.

    ``eps``, which is added to the mean square, is by default that of the dtype computed in.
    """
    dims = _last_dims("rms_norm", input, normalized_shape)
    if weight is not None and weight._impl.shape != normalized_shape:
        raise RuntimeError(
            f"rms_norm: the weight must have shape {normalized_shape}, got {weight._impl.shape}"
        )
    if not input.is_floating_point():
        raise NotImplementedError(f"rms_norm: not implemented for {input.dtype}")
    eps = dtypes.finfo(dtypes.widened(input.dtype)).eps if eps is None else eps
    return _rms_norm.call(input, weight, dims, eps)[0]


def channels_of(name: str, input: Tensor) -> int:
    if input.ndim < 2:
        raise RuntimeError(
            f"{name}: expected an input (batch, channels, ...), got shape {input._impl.shape}"
        )
    return input._impl.shape[1]


def viewed(x: Tensor | None, *shape: int) -> Tensor | None:
    return None if x is None else x.view(shape)


@composite(
    "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05, bool cudnn_enabled=True) -> Tensor"
)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Standardize each sample's groups of channels, then scale and shift each channel."""
    shape, channels = input._impl.shape, channels_of("group_norm", input)
    if num_groups <= 0 or channels % num_groups:
        raise RuntimeError(f"group_norm: cannot split {channels} channels into {num_groups} groups")
    check_parameters("group_norm", input, (channels,), weight=weight, bias=bias)
    groups = num_groups, channels // num_groups
    grouped = input.reshape(shape[0], *groups, math.prod(shape[2:]))
    weight, bias = viewed(weight, *groups, 1), viewed(bias, *groups, 1)
    return _layer_norm.call(grouped, weight, bias, (2, 3), eps)[0].view(shape)
