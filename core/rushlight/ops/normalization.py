"""Normalization layers' operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.autograd._derivative import Derivative
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import composite, staged
from rushlight.ops._families import pointwise, rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.joining import suggested_format
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, contiguous_format
from rushlight.tensors.tensor import Tensor


def _standardize(x: Tensor, dim: Shape, eps: Tensor) -> tuple[Tensor, ...]:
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
    unit, _, scale, _ = _standardize(input, dim, eps)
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


def _input_gradient(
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


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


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
    unit, mean, scale, _ = _standardize(input, dim, eps)
    return _affine(unit, weight, bias), mean, scale


@rowwise(
    "_batch_norm_backward(Tensor grad, Tensor input, Tensor? weight, Tensor mean, Tensor rstd,"
    " int[] dim) -> (Tensor, Tensor weight_grad, Tensor bias_grad)",
    keep=("weight", "mean", "rstd", "weight_grad", "bias_grad"),
)
def _batch_norm_backward(
    grad: Tensor, input: Tensor, weight: Tensor | None, mean: Tensor, rstd: Tensor, dim: Shape
) -> tuple[Tensor, ...]:
    # The two sums that the input's gradient needs are those of the parameters: two sweeps in all.
    unit = (input - mean) * rstd
    along = grad * unit
    rest = grad - grad.mean(dim, keepdim=True) - unit * along.mean(dim, keepdim=True)
    scale = _affine(rstd, weight, None)
    return rest * scale, along.sum(dim, keepdim=True), grad.sum(dim, keepdim=True)


@rowwise(
    "_batch_norm_sums(Tensor grad, Tensor input, Tensor mean, Tensor rstd, int[] dim)"
    " -> (Tensor weight_grad, Tensor bias_grad)",
    keep=("mean", "rstd", "weight_grad", "bias_grad"),
)
def _parameter_gradients(
    grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, dim: Shape
) -> tuple[Tensor, ...]:
    return (grad * ((input - mean) * rstd)).sum(dim, keepdim=True), grad.sum(dim, keepdim=True)


def _batch_norm_gradients(
    grad: Tensor,
    needs: Sequence[object],
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    dim: Shape,
    eps: float,
) -> Sequence[Tensor | None]:
    if is_grad_enabled():  # the saved statistics have no history
        return (
            _input_gradient(grad, input, weight, dim, eps) if needs[0] else None,
            grad * _layer_norm(input, None, None, dim, eps)[0] if needs[1] else None,
            grad,
        )
    if not needs[0]:
        return None, *_parameter_gradients(grad, input, mean, rstd, dim)
    return tuple(_batch_norm_backward.call(grad, input, weight, mean, rstd, dim))


_NORMALIZED = "input", "weight", "bias"


@rowwise(
    "_batch_norm(Tensor input, Tensor? weight, Tensor? bias, int[] dim, float eps)"
    " -> (Tensor, Tensor mean, Tensor rstd, Tensor variance)",
    accepts=FLOATING,
    keep=("weight", "bias", "mean", "rstd", "variance"),
    derivative=Derivative("NativeBatchNormBackward0", (_NORMALIZED, _batch_norm_gradients)),
)
def _batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, dim: Shape, eps: Tensor
) -> tuple[Tensor, ...]:
    unit, *statistics = _standardize(input, dim, eps)
    return _affine(unit, weight, bias), *statistics


# With channels last, a channel's row is spread over the whole tensor, and no cache holds it from
# one sweep to the next. So each sweep is a kernel of its own, which threads can share by position.


@rowwise(
    "_batch_norm_variance(Tensor input, Tensor mean, int[] dim, float eps)"
    " -> (Tensor rstd, Tensor variance)",
    keep=("mean", "rstd", "variance"),
)
def _spread(input: Tensor, mean: Tensor, dim: Shape, eps: Tensor) -> tuple[Tensor, ...]:
    centred = input - mean
    variance = (centred * centred).mean(dim, keepdim=True)
    return (variance + eps).rsqrt(), variance


@pointwise(
    "_batch_norm_input_backward(Tensor grad, Tensor input, Tensor? weight, Tensor mean,"
    " Tensor rstd, Tensor weight_grad, Tensor bias_grad, float share) -> Tensor",
    keep=("weight", "mean", "rstd", "weight_grad", "bias_grad"),
)
def _gradient_from_sums(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    weight_grad: Tensor,
    bias_grad: Tensor,
    share: Tensor,
) -> Tensor:
    explained = (input - mean) * rstd * weight_grad + bias_grad
    return (grad - explained * share) * _affine(rstd, weight, None)


def _gradients_by_sweeps(
    grad: Tensor,
    needs: Sequence[object],
    input: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    dim: Shape,
    eps: float,
) -> Sequence[Tensor | None]:
    if is_grad_enabled() or not needs[0]:
        return _batch_norm_gradients(grad, needs, input, weight, mean, rstd, dim, eps)
    sums, share = _parameter_gradients(grad, input, mean, rstd, dim), mean.numel() / input.numel()
    return _gradient_from_sums(grad, input, weight, mean, rstd, *sums, share), *sums


@pointwise(
    "_batch_norm_given(Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor rstd,"
    " int[] dim, float eps) -> Tensor",
    keep=("weight", "bias", "mean", "rstd"),
    derivative=Derivative("NativeBatchNormBackward0", (_NORMALIZED, _gradients_by_sweeps)),
)
def _standardize_by(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, rstd: Tensor
) -> Tensor:
    # The derivative takes the statistics to be the input's own, over ``dim``.
    return _affine((input - mean) * rstd, weight, bias)


def _measure(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, dims: Shape, eps: float
) -> Sequence[Tensor]:
    """The results of ``_batch_norm``, in the way that suits the input's layout."""
    is_interleaved = 0 in dims and suggested_format(input) is not contiguous_format
    # ``vmap`` would not move the ``dim`` of a pointwise operator.
    is_wrapped = any(x is not None and x._impl.level for x in (input, weight, bias))
    if not is_interleaved or is_wrapped or not input.is_floating_point() or not input.numel():
        return tuple(_batch_norm.call(input, weight, bias, dims, eps))
    values = input.detach()
    mean = values.mean(dims, keepdim=True, dtype=dtypes.widened(input.dtype))
    rstd, variance = _spread(values, mean, dims, eps)
    return _standardize_by(input, weight, bias, mean, rstd, dims, eps), mean, rstd, variance


def _check_parameters(name: str, input: Tensor, shape: Shape, **given: Tensor | None) -> None:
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
    _check_parameters("layer_norm", input, normalized_shape, weight=weight, bias=bias)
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
    grad, unit = _affine(grad, weight, None), input * scale
    return (grad - unit * (grad * unit).mean(dim, keepdim=True)) * scale


def _rms_weight_gradient(
    grad: Tensor, input: Tensor, rstd: Tensor, dim: Shape, eps: float
) -> Tensor:
    if is_grad_enabled() or not dim[0]:
        return grad * _rms_norm(input, None, dim, eps)[0]
    return _sum_over_rows(grad, input, None, rstd, tuple(range(dim[0])))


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
    return _affine(input * scale, weight, None).to(input.dtype), scale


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


def _channels(name: str, input: Tensor) -> int:
    if input.ndim < 2:
        raise RuntimeError(
            f"{name}: expected an input (batch, channels, ...), got shape {input._impl.shape}"
        )
    return input._impl.shape[1]


def _viewed(x: Tensor | None, *shape: int) -> Tensor | None:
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
    shape, channels = input._impl.shape, _channels("group_norm", input)
    if num_groups <= 0 or channels % num_groups:
        raise RuntimeError(f"group_norm: cannot split {channels} channels into {num_groups} groups")
    _check_parameters("group_norm", input, (channels,), weight=weight, bias=bias)
    groups = num_groups, channels // num_groups
    grouped = input.reshape(shape[0], *groups, math.prod(shape[2:]))
    weight, bias = _viewed(weight, *groups, 1), _viewed(bias, *groups, 1)
    return _layer_norm.call(grouped, weight, bias, (2, 3), eps)[0].view(shape)


@pointwise(
    "_rescale(Tensor input, Tensor mean, Tensor scale, Tensor? bias) -> Tensor",
    accepts=FLOATING,
    keep=("mean", "scale", "bias"),
    derivative=Derivative(
        "NativeBatchNormBackward0",
        input=lambda grad, scale: grad * scale,
        scale=lambda grad, input, mean: grad * (input - mean),
        bias=lambda grad: grad,
    ),
)
def _rescale(input: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    return _affine(input - mean, scale, bias)


@pointwise("_blend(Tensor self, Tensor seen, float kept, float taken) -> Tensor")
def _blend(self: Tensor, seen: Tensor, kept: Tensor, taken: Tensor) -> Tensor:
    return self * kept + seen * taken


def _declare_with_statistics(name: str, flag: str, first: Shape, doc: str) -> Operator:
    """A normalization over the dimensions ``first``, and all those after the channels."""

    def body(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        measures: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        shape = input._impl.shape
        if len(shape) < 2 and 0 in shape:
            return input.clone()
        channels = _channels(name, input)
        running = {"running_mean": running_mean, "running_var": running_var}
        _check_parameters(name, input, (channels,), weight=weight, bias=bias, **running)
        standing = channels, *[1] * (len(shape) - 2)
        weight, bias = _viewed(weight, *standing), _viewed(bias, *standing)
        if is_grad_enabled() and any(x is not None and x.requires_grad for x in running.values()):
            raise RuntimeError(f"{name}: the running statistics cannot require grad")
        if (running_mean is None) != (running_var is None):
            raise ValueError(f"{name}: got only one of running_mean and running_var")
        if not measures:
            if running_mean is None or running_var is None:
                raise RuntimeError(f"{name}: with {flag}=False, running statistics are needed")
            wide = dtypes.widened(input.dtype)
            scale = _affine((running_var.to(wide) + eps).rsqrt().view(standing), weight, None)
            # A copy is saved, since a training step may come between this call and its backward.
            mean = running_mean.to(wide, copy=scale.requires_grad).view(standing)
            return _rescale.call(input, mean, scale, bias)
        dims = (*first, *range(2, len(shape)))
        if not dims:
            raise ValueError(f"{name}: an input of shape {shape} has no dimension to measure")
        result, mean, _, variance = _measure(input, weight, bias, dims, eps)
        if running_mean is not None and running_var is not None and input.numel():
            count = math.prod([shape[dim] for dim in dims])
            unbias = count / (count - 1) if count > 1 else math.nan
            for target, seen, factor in ((running_mean, mean, 1), (running_var, variance, unbias)):
                seen = seen.detach() if first else seen.detach().mean(0)
                target._blend_(seen.view(channels), 1 - momentum, momentum * factor)
        return result

    body.__doc__ = doc
    return composite(
        f"{name}(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean,"
        f" Tensor? running_var, bool {flag}, float momentum, float eps, bool cudnn_enabled)"
        " -> Tensor"
    )(body)


batch_norm = _declare_with_statistics(
    "batch_norm",
    "training",
    (0,),
    "Standardize each channel over the batch. ``nn.functional.batch_norm`` has the options.",
)
instance_norm = _declare_with_statistics(
    "instance_norm",
    "use_input_stats",
    (),
    "Standardize each channel of each sample. ``nn.functional.instance_norm`` has the options.",
)
