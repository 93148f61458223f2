"""The product behind a dynamically quantized Linear. It takes plain tensors, so it compiles."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops._families import rowwise
from rushlight.ops.products import linear
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def _shape(
    input: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor | None, bias: Tensor | None
) -> TensorImpl:
    name, given = "quantized linear", input._impl.shape
    if not input.is_floating_point() or weight.dtype is not dtypes.int8 or weight.ndim != 2:
        raise RuntimeError(
            f"{name}: expected floats and an int8 matrix, got {input._impl} and {weight._impl}"
        )
    n, k = weight.shape
    if given[-1:] != (k,):
        raise RuntimeError(f"{name}: the weight takes {k} features, got an input of shape {given}")
    for vector in (scales, zero_points, bias):
        if vector is not None and (vector.dtype, vector.shape) != (dtypes.float32, (n,)):
            raise RuntimeError(f"{name}: expected a vector float32[{n}], got {vector._impl}")
    return TensorImpl.dense((*given[:-1], n), input.dtype, input.device)


def _levels(weight: Tensor, zero_points: Tensor | None) -> Tensor:
    return weight.float() if zero_points is None else weight - zero_points.unsqueeze(1)


def _input_gradient(
    grad: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor | None
) -> Tensor:
    return linear.call(grad.float() * scales, _levels(weight, zero_points).t())


@rowwise("_round_rows(Tensor self, int[1] dim) -> Tensor")
def _round_rows(self: Tensor, dim: Shape) -> Tensor:
    step = (self.abs().amax(dim, keepdim=True) / 32767).clamp_min(2.0**-126)
    return (self * (1 / step)).round() * step


@composite(
    "int8_linear(Tensor input, Tensor weight, Tensor scales, Tensor? zero_points, Tensor? bias)"
    " -> Tensor",
    variants="",
    shape=_shape,
    derivative=Derivative("Int8LinearBackward0", input=_input_gradient),
)
def int8_linear(
    input: Tensor, weight: Tensor, scales: Tensor, zero_points: Tensor | None, bias: Tensor | None
) -> Tensor:
    """``linear`` with an int8 weight, whose rows each have a scale and a zero point.

    Each row of the input is first rounded to 16 bits, in steps of its greatest magnitude / 32767.
    The gradient passes straight through that, and reaches the input alone.
    """
    if input.dtype is not dtypes.float32 or not input.is_contiguous():  # as a device's kernel needs
        rows = input.float().contiguous()
        return int8_linear.call(rows, weight, scales, zero_points, bias).to(input.dtype)
    rows = _round_rows(input, -1) if input.numel() else input
    result = linear.call(rows, _levels(weight, zero_points)) * scales
    return result if bias is None else result + bias
