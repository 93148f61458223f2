"""Convolutions over any number of dimensions, as matrix products with windows of the input.

``convolution`` and its two gradients are closed under differentiation, and each has a shape rule,
so a device that replaces those three has replaced every convolution.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import operators
from rushlight.ops import prims
from rushlight.ops._declare import Declare, composite
from rushlight.ops._windows import Windows, format_of, per_dimension
from rushlight.ops.padding import constant_pad_nd
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, allocator

# Windows are copied out for a few samples at a time, so that their memory is bounded and is reused.
_ELEMENTS_AT_ONCE = 1 << 21
_GEOMETRY = "int[] stride, int[] padding, int[] dilation"


def _described(shape: Shape, first: Tensor, second: Tensor) -> TensorImpl:
    """A result, which has its channels last if either operand has."""
    format = format_of(first, len(shape) - 2)
    if format is strides.contiguous_format:
        format = format_of(second, len(shape) - 2)
    order = strides.format_order("convolution", len(shape), format)
    return TensorImpl.dense(shape, first.dtype, first.device, order)


def _check_operands(
    input: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool, groups: int
) -> int:
    """Return the number of channels of the result."""
    given, weights = input._impl.shape, weight._impl.shape
    if len(weights) < 3 or len(given) != len(weights) or 0 in given[2:]:
        raise RuntimeError(
            f"convolution: an input of shape {given} and a weight of shape {weights} must have "
            "the same number of spatial dimensions, at least one, and none that is empty"
        )
    if groups < 1 or weights[0] < groups or weights[0] % groups:
        raise RuntimeError(
            f"convolution: a weight of shape {weights} cannot be divided into {groups} groups"
        )
    takes, gives = (weights[1] * groups, weights[0])[:: -1 if transposed else 1]
    if given[1] != takes:
        raise RuntimeError(
            f"convolution: an input of shape {given} has {given[1]} channels, but a weight of "
            f"shape {weights} with groups={groups} takes {takes}"
        )
    if bias is not None and bias._impl.shape != (gives,):
        raise RuntimeError(
            f"convolution: expected a bias of shape ({gives},), got {bias._impl.shape}"
        )
    for other in (weight, bias):
        if other is not None and other.dtype is not input.dtype:
            raise RuntimeError(
                f"convolution: the operands must have one dtype, got {input.dtype} and "
                f"{other.dtype}"
            )
    if input.dtype is dtypes.bool_:
        raise NotImplementedError("convolution: not implemented for torch.bool")
    return gives


def _windows(weight: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Windows:
    return Windows.checked("convolution", len(weight) - 2, weight[2:], stride, padding, dilation)


def _transposed_lengths(windows: Windows, counts: Shape, output_padding: Shape) -> Shape:
    extra = per_dimension("convolution", "output_padding", output_padding, len(counts), least=0)
    if any(n >= max(s, d) for n, s, d in zip(extra, windows.stride, windows.dilation, strict=True)):
        raise RuntimeError(
            f"convolution: output_padding {extra} must be less than either the stride "
            f"{windows.stride} or the dilation {windows.dilation}"
        )
    parts = zip(windows.reach(counts), windows.padding, extra, strict=True)
    lengths = tuple([reach - 2 * padding + more for reach, padding, more in parts])
    if min(lengths) < 1:
        raise RuntimeError(f"convolution: padding {windows.padding} leaves a size of {lengths}")
    return lengths


def _convolution_shape(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> TensorImpl:
    channels = _check_operands(input, weight, bias, transposed, groups)
    windows, given = _windows(weight._impl.shape, stride, padding, dilation), input._impl.shape
    if transposed:
        lengths = _transposed_lengths(windows, given[2:], output_padding)
    else:
        lengths = windows.counts("convolution", given[2:])
    return _described((given[0], channels, *lengths), input, weight)


# The decompositions. Each group is a matrix with a column for each window of each sample.


def _wide(x: Tensor) -> Tensor:
    return x.to(dtypes.widened(x.dtype))


def _parts(input: Shape, weight: Shape, output: Shape) -> Iterator[slice]:
    """The batch, a few samples at a time. The shapes are those of a convolution not transposed."""
    each = input[1] * math.prod(weight[2:]) * math.prod(output[2:])
    step = max(1, _ELEMENTS_AT_ONCE // max(1, each))
    return (slice(start, start + step) for start in range(0, input[0], step))


def _as_matrices(x: Tensor, groups: int, batch: int) -> Tensor:
    """For each group, the dimensions before ``batch`` as rows, and the rest as columns."""
    shape = x._impl.shape
    return _wide(x).reshape(groups, math.prod(shape[:batch]) // groups, math.prod(shape[batch:]))


def _columns(input: Tensor, windows: Windows, counts: Shape, groups: int) -> Tensor:
    batch = 1 + len(counts)
    return _as_matrices(windows.of(input, counts).movedim(0, batch), groups, batch)


def _correlate(
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Windows,
    groups: int,
) -> Tensor:
    filters, shape = _as_matrices(weight, groups, 1), result._impl.shape
    for part in _parts(input._impl.shape, weight._impl.shape, shape):
        place = result[part].transpose(0, 1)
        columns = _columns(input[part], windows, shape[2:], groups)
        product = prims.matmul.call(filters, columns).view(place.shape)
        place.copy_(
            product if bias is None else product.add_(bias.view(-1, *[1] * (len(shape) - 1)))
        )
    return result


# The gradients take the number of windows from ``grad``. After a transposed convolution whose
# output_padding exceeds its stride, more than that would fit.


def _forward(
    input: Tensor,
    weight: Tensor,
    like: TensorImpl,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    result = convolution.call(input, weight, None, stride, padding, dilation, False, (0,), groups)
    return result if result.shape == like.shape else result[tuple(map(slice, like.shape))]


def _gradient(name: str, other: str, **formulas: Any) -> Declare:
    """Declare a gradient, which needs the operand ``other``."""

    def shape(output_grad: Tensor, operand: Tensor, size: Shape, *geometry: Any) -> TensorImpl:
        grad, groups = output_grad._impl.shape, geometry[-1]
        input, weight = (size, operand._impl.shape)[:: 1 if other == "weight" else -1]
        if not (
            len(grad) == len(input) == len(weight) > 2
            and groups > 0
            and weight[0] % groups == 0
            and (*grad[:2], input[1]) == (input[0], weight[0], weight[1] * groups)
            and output_grad.dtype is operand.dtype
        ):
            raise RuntimeError(
                f"convolution: a {output_grad.dtype} gradient of shape {grad} does not fit a "
                f"{operand.dtype} input of shape {input} and weight of shape {weight} with "
                f"groups={groups}"
            )
        _windows(weight, *geometry[:-1])
        return _described(size, output_grad, operand)

    schema = f"{name}(Tensor output_grad, Tensor {other}, int[] size, {_GEOMETRY}, int groups)"
    derivative = Derivative(**formulas)
    return composite(f"{schema} -> Tensor", shape=shape, derivative=derivative)


@_gradient(
    "_convolution_input_backward",
    "weight",
    output_grad=lambda grad, weight, output_grad_impl, stride, padding, dilation, groups: _forward(
        grad, weight, output_grad_impl, stride, padding, dilation, groups
    ),
    weight=lambda grad, output_grad, weight_impl, stride, padding, dilation, groups: operators[
        "aten._convolution_weight_backward"
    ](output_grad, grad, weight_impl.shape, stride, padding, dilation, groups),
)
def _input_backward(
    output_grad: Tensor,
    weight: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """The gradient for an input of shape ``size``."""
    result = allocator(_described(size, output_grad, weight))()
    windows = _windows(weight._impl.shape, stride, padding, dilation)
    filters = _as_matrices(weight, groups, 1).mT
    for part in _parts(size, weight._impl.shape, output_grad._impl.shape):
        grads = output_grad[part].transpose(0, 1)
        columns = prims.matmul.call(filters, _as_matrices(grads, groups, 1))
        columns = columns.view(size[1], *windows.size, *grads.shape[1:]).movedim(len(size) - 1, 0)
        result[part].copy_(windows.add_up(columns, size[2:]))
    return result


@_gradient(
    "_convolution_weight_backward",
    "input",
    output_grad=lambda grad, input, output_grad_impl, stride, padding, dilation, groups: _forward(
        input, grad, output_grad_impl, stride, padding, dilation, groups
    ),
    input=lambda grad, output_grad, input_impl, stride, padding, dilation, groups: _input_backward(
        output_grad, grad, input_impl.shape, stride, padding, dilation, groups
    ),
)
def _weight_backward(
    output_grad: Tensor,
    input: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """The gradient for a weight of shape ``size``."""
    windows, shape = _windows(size, stride, padding, dilation), output_grad._impl.shape
    total = input.new_zeros(size, dtype=dtypes.widened(input.dtype))
    for part in _parts(input._impl.shape, size, shape):
        grads = _as_matrices(output_grad[part].transpose(0, 1), groups, 1)
        columns = _columns(input[part], windows, shape[2:], groups)
        total.add_(prims.matmul.call(grads, columns.mT).view(size))
    return allocator(_described(size, output_grad, input))().copy_(total)


def _input_gradient(
    grad: Tensor,
    input_impl: TensorImpl,
    weight: Tensor,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    groups: int,
) -> Tensor:
    if transposed:
        return _forward(grad, weight, input_impl, stride, padding, dilation, groups)
    return _input_backward(grad, weight, input_impl.shape, stride, padding, dilation, groups)


def _weight_gradient(
    grad: Tensor,
    input: Tensor,
    weight_impl: TensorImpl,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    groups: int,
) -> Tensor:
    pair = (input, grad) if transposed else (grad, input)
    return _weight_backward(*pair, weight_impl.shape, stride, padding, dilation, groups)


@composite(
    f"convolution(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}, bool transposed,"
    " int[] output_padding, int groups) -> Tensor",
    shape=_convolution_shape,
    derivative=Derivative(
        input=_input_gradient,
        weight=_weight_gradient,
        bias=lambda grad: grad.sum((0, *range(2, grad.ndim))),
    ),
)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Tensor:
    """Correlate a batch with filters. If ``transposed``, apply the adjoint of that instead."""
    geometry = stride, padding, dilation
    impl = _convolution_shape(input, weight, bias, *geometry, transposed, output_padding, groups)
    if not transposed:
        windows = _windows(weight._impl.shape, *geometry)
        return _correlate(allocator(impl)(), input, weight, bias, windows, groups)
    result = _input_backward(_wide(input), _wide(weight), impl.shape, *geometry, groups)
    if bias is not None:
        result.add_(bias.view(-1, *[1] * (result.ndim - 2)))
    return result.to(input.dtype)


def _convolve(name: str, rank: int, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if input.ndim not in (rank + 1, rank + 2) or weight.ndim != rank + 2:
        raise RuntimeError(
            f"{name}: expected an input of {rank + 1} or {rank + 2} dimensions and a weight of "
            f"{rank + 2}, got shapes {input._impl.shape} and {weight._impl.shape}"
        )
    if input.ndim == rank + 1:
        return convolution.call(input.unsqueeze(0), weight, *rest).squeeze(0)
    return convolution.call(input, weight, *rest)


def _declare(rank: int) -> None:
    name, zeros = f"conv{rank}d", (0,) * rank

    def padded(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Shape,
        padding: Shape,
        dilation: Shape,
        groups: int,
    ) -> Tensor:
        """Correlate with filters of shape ``(out channels, in channels / groups, *kernel)``."""
        return _convolve(
            name, rank, input, weight, bias, stride, padding, dilation, False, zeros, groups
        )

    def named(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Shape,
        padding: str,
        dilation: Shape,
        groups: int,
    ) -> Tensor:
        """The padding may be "valid", which is none, or "same", which keeps the input's size."""
        if padding == "valid":
            return padded(input, weight, bias, stride, zeros, dilation, groups)
        if padding != "same" or set(stride) != {1}:
            raise RuntimeError(
                f"{name}: the padding must be numbers, 'valid', or 'same' with a stride of 1, got "
                f"{padding!r} with stride {stride}"
            )
        extent = Windows.checked(name, rank, weight.shape[2:], stride, 0, dilation).extent
        if any(n % 2 == 0 for n in extent):  # the odd element goes at the end
            input = constant_pad_nd(input, [m for n in extent[::-1] for m in (0, 1 - n % 2)])
        margins = tuple([(n - 1) // 2 for n in extent])
        return padded(input, weight, bias, stride, margins, dilation, groups)

    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Shape,
        padding: Shape,
        output_padding: Shape,
        groups: int,
        dilation: Shape,
    ) -> Tensor:
        """The adjoint of a convolution, with ``output_padding`` more elements at each far end.

        The weight has shape ``(in channels, out channels / groups, *kernel)``.
        """
        geometry = stride, padding, dilation, True, output_padding, groups
        return _convolve(f"conv_transpose{rank}d", rank, input, weight, bias, *geometry)

    ints = f"int[{rank}]"
    head = f"Tensor input, Tensor weight, Tensor? bias=None, {ints} stride=1"
    tail = f"{ints} dilation=1, int groups=1"
    composite(f"{name}({head}, {ints} padding=0, {tail}) -> Tensor")(padded)
    composite(f"{name}.padding({head}, str padding='valid', {tail}) -> Tensor")(named)
    composite(
        f"conv_transpose{rank}d{'.input' * (rank > 1)}({head}, {ints} padding=0,"
        f" {ints} output_padding=0, int groups=1, {ints} dilation=1) -> Tensor"
    )(transposed)


for _rank in (1, 2, 3):
    _declare(_rank)
