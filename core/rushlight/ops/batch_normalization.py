"""Batch and instance normalization, which measure channels and may keep running statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.autograd._derivative import Derivative
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import staged
from rushlight.ops._families import pointwise, rowwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.joining import suggested_format
from rushlight.ops.normalization import (
    affine,
    channels_of,
    check_parameters,
    input_gradient,
    standardize,
    viewed,
)
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, contiguous_format
from rushlight.tensors.tensor import Tensor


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
    scale = affine(rstd, weight, None)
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
            input_gradient(grad, input, weight, mean, rstd, dim, eps) if needs[0] else None,
            grad * _batch_norm(input, None, None, dim, eps)[0] if needs[1] else None,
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
    unit, *statistics = standardize(input, dim, eps)
    return affine(unit, weight, bias), *statistics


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
    return (grad - explained * share) * affine(rstd, weight, None)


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
    return affine((input - mean) * rstd, weight, bias)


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
    return affine(input - mean, scale, bias)


@pointwise("_blend(Tensor self, Tensor seen, float kept, float taken) -> Tensor")
def _blend(self: Tensor, seen: Tensor, kept: Tensor, taken: Tensor) -> Tensor:
    return self * kept + seen * taken


@pointwise(
    "_batch_norm_scale(Tensor variance, Tensor? weight, float eps) -> Tensor",
    accepts=FLOATING,
    keep=("weight",),
)
def _scale_of(variance: Tensor, weight: Tensor | None, eps: Tensor) -> Tensor:
    return affine((variance + eps).rsqrt(), weight, None)


def _check_running(name: str, mean: Tensor, variance: Tensor) -> None:
    if (mean.requires_grad or variance.requires_grad) and is_grad_enabled():
        raise RuntimeError(f"{name}: the running statistics cannot require grad")


def _plan_by_running(name: str, standing: Shape, wide: dtypes.dtype) -> Plan:
    def run(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        measures: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        _check_running(name, mean, variance)
        scale = _scale_of.call(
            variance if variance.dtype is wide else variance.to(wide), weight, eps
        )
        # A copy is saved, since a training step may come between this call and its backward.
        if scale.requires_grad or mean.dtype is not wide:
            mean = mean.to(wide, copy=True)
        return _rescale.call(
            input, mean.view(standing), scale.view(standing), viewed(bias, *standing)
        )

    return run


def _plan_measuring(name: str, shape: Shape, standing: Shape, dims: Shape) -> Plan:
    count = math.prod([shape[dim] for dim in dims])
    unbias = count / (count - 1) if count > 1 else math.nan

    def run(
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
        weight, bias = viewed(weight, *standing), viewed(bias, *standing)
        result, mean, _, variance = _measure(input, weight, bias, dims, eps)
        if running_mean is not None and running_var is not None:
            _check_running(name, running_mean, running_var)
            updates = (running_mean, mean, 1), (running_var, variance, unbias)
            for target, seen, factor in () if 0 in shape else updates:
                seen = seen.detach() if 0 in dims else seen.detach().mean(0)
                target._blend_(seen.view(shape[1]), 1 - momentum, momentum * factor)
        return result

    return run


def _declare_with_statistics(name: str, flag: str, first: Shape, doc: str) -> Operator:
    """A normalization over the dimensions ``first``, and all those after the channels."""

    def plan(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        measures: bool,
        *rest: object,
    ) -> Plan:
        shape = input._impl.shape
        if len(shape) < 2 and 0 in shape:
            return lambda input, *rest: input.clone()
        channels = channels_of(name, input)
        running = {"running_mean": running_mean, "running_var": running_var}
        check_parameters(name, input, (channels,), weight=weight, bias=bias, **running)
        standing, dims = (channels, *[1] * (len(shape) - 2)), (*first, *range(2, len(shape)))
        if (running_mean is None) != (running_var is None):
            raise ValueError(f"{name}: got only one of running_mean and running_var")
        if not measures:
            if running_mean is None:
                raise RuntimeError(f"{name}: with {flag}=False, running statistics are needed")
            return _plan_by_running(name, standing, dtypes.widened(input.dtype))
        if not dims:
            raise ValueError(f"{name}: an input of shape {shape} has no dimension to measure")
        return _plan_measuring(name, shape, standing, dims)

    plan.__doc__ = doc
    return staged(
        f"{name}(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean,"
        f" Tensor? running_var, bool {flag}, float momentum, float eps, bool cudnn_enabled)"
        " -> Tensor"
    )(plan)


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
