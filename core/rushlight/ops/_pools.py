"""The sliding pools as operators that a device can replace: maxima, sums and their gradients.

Each takes a batch, the spatial size of its result, and windows that have been checked. A *place* is
a position among the spatial elements of one channel, flattened.
"""

from __future__ import annotations

import math
from typing import Any

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.dispatch.operator import operators
from rushlight.ops import prims
from rushlight.ops._declare import Declare, composite
from rushlight.ops._families import reduction
from rushlight.ops._promotion import NONE
from rushlight.ops._windows import Windows, format_of, laid_out_as
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_NOWHERE = -1  # the place of padding
_FAR = 1 << 62
_WINDOWS = "int[] size, int[] stride, int[] padding, int[] dilation"


def within(rank: int) -> Shape:
    """The dimensions that run through one window."""
    return tuple(range(-2 * rank, -rank))


def take(x: Tensor, places: Tensor, rank: int) -> Tensor:
    """From each channel, the elements at its places."""
    return x.flatten(-rank).gather(-1, places.flatten(x.ndim - rank)).view(places.shape)


@reduction(
    "_place_of_max(Tensor self, Tensor places, int[] dim) -> Tensor",
    variants="",
    derivative=CONSTANT,
    promotion=NONE,
)
def place_of_max(self: Tensor, places: Tensor, dim: Shape) -> Tensor:
    # The last NaN of a window, or else the first of its greatest values that is not padding.
    self = self.to(dtypes.widened(self.dtype))
    last_nan = prims.amax(where(self.isnan(), places, _NOWHERE), dim)
    hits = (self == prims.amax(self, dim)) & (places != _NOWHERE)
    first = prims.amin(where(hits, places, _FAR), dim)
    return where(first == _FAR, last_nan, first)


def _resized(x: Tensor, lengths: Shape, dtype: dtypes.dtype) -> TensorImpl:
    if len(lengths) != x.ndim - 2 or min(lengths, default=0) < 1:
        raise RuntimeError(f"pool: cannot make size {lengths} of a batch of shape {x._impl.shape}")
    order = strides.format_order("pool", x.ndim, format_of(x, len(lengths)))
    return TensorImpl.dense((*x._impl.shape[:2], *lengths), dtype, x.device, order)


def _like_input(x: Tensor, lengths: Shape, *windows: Shape) -> TensorImpl:
    if Windows.checked("pool", len(lengths), *windows) != windows:
        raise RuntimeError(f"pool: expected {len(lengths)} numbers in each of {windows}")
    return _resized(x, lengths, x.dtype)


def _spread_shape(grad: Tensor, indices: Tensor, lengths: Shape) -> TensorImpl:
    if indices.dtype is not dtypes.int64 or indices.shape != grad.shape:
        raise RuntimeError(f"pool: expected int64 indices of shape {grad._impl.shape}")
    return _resized(indices, lengths, grad.dtype)


def _pool(schema: str, shape: Any, derivative: Derivative) -> Declare:
    return composite(schema, shape=shape, variants="", derivative=derivative)


def _lowest(x: Tensor) -> float:
    return -math.inf if x.is_floating_point() else dtypes.iinfo(x.dtype).min


@_pool(f"_max_pool(Tensor self, int[] counts, {_WINDOWS}) -> Tensor", _like_input, CONSTANT)
def maxima(self: Tensor, counts: Shape, *windows: Shape) -> Tensor:
    """The greatest value of each window, where no gradient is wanted."""
    values = Windows(*windows).of(self, counts, _lowest(self))
    return laid_out_as(values.amax(within(len(counts))), self, len(counts))


def _take_or(x: Tensor, places: Tensor, otherwise: float) -> Tensor:
    return where(places == _NOWHERE, otherwise, take(x, places.clamp(min=0), x.ndim - 2))


@_pool(
    "_max_pool_backward(Tensor output_grad, Tensor indices, int[] lengths) -> Tensor",
    _spread_shape,
    Derivative(output_grad=lambda grad, indices: _take_or(grad, indices, 0)),
)
def _spread_maxima(output_grad: Tensor, indices: Tensor, lengths: Shape) -> Tensor:
    """Zeros of the spatial size ``lengths``, with each gradient added at its place."""
    channels, places = indices.shape[:2], indices.flatten(2)
    terms = where(places == _NOWHERE, 0, output_grad.flatten(2))
    total = terms.new_zeros(*channels, math.prod(lengths)).scatter_add_(
        2, places.clamp(min=0), terms
    )
    return total.view(*channels, *lengths).contiguous(
        memory_format=format_of(indices, len(lengths))
    )


@_pool(
    f"_max_pool_with_indices(Tensor self, int[] counts, {_WINDOWS}) -> (Tensor, Tensor indices)",
    lambda x, counts, *rest: (_like_input(x, counts, *rest), _resized(x, counts, dtypes.int64)),
    Derivative(
        "MaxPool2DWithIndicesBackward0",
        self=lambda grad, indices, self_impl: _spread_maxima(grad, indices, self_impl.shape[2:]),
    ),
)
def maxima_and_places(self: Tensor, counts: Shape, *geometry: Shape) -> tuple[Tensor, Tensor]:
    """The greatest value of each window, and its place."""
    windows, rank, lengths = Windows(*geometry), len(counts), self._impl.shape[2:]
    places = arange(math.prod(lengths), device=self.device).view(lengths)
    indices = place_of_max(
        windows.of(self, counts, _lowest(self)), windows.of(places, counts, _NOWHERE), within(rank)
    )
    # With such a dilation, a window may step right over the input.
    may_miss = any(d > n for d, n in zip(windows.dilation, lengths, strict=True))
    values = _take_or(self, indices, _lowest(self)) if may_miss else take(self, indices, rank)
    return laid_out_as(values, self, rank), indices.contiguous(memory_format=format_of(self, rank))


def _adjoint(name: str) -> Derivative:
    return Derivative(
        self=lambda grad, self_impl, size, stride, padding, dilation: operators[f"aten.{name}"](
            grad, self_impl.shape[2:], size, stride, padding, dilation
        )
    )


@_pool(
    f"_window_sums(Tensor self, int[] counts, {_WINDOWS}) -> Tensor",
    _like_input,
    _adjoint("_window_sums_backward"),
)
def sums(self: Tensor, counts: Shape, *windows: Shape) -> Tensor:
    """The sum of each window."""
    total = Windows(*windows).of(self, counts).sum(within(len(counts)))
    return total.contiguous(memory_format=format_of(self, len(counts)))


@_pool(
    f"_window_sums_backward(Tensor self, int[] lengths, {_WINDOWS}) -> Tensor",
    _like_input,
    _adjoint("_window_sums"),
)
def _spread_sums(self: Tensor, lengths: Shape, *geometry: Shape) -> Tensor:
    """For each element, the sum of the values of the windows that it is in."""
    windows, rank, shape = Windows(*geometry), len(lengths), self._impl.shape
    copies = self[(slice(None), slice(None), *[None] * rank)]
    total = windows.add_up(copies.expand(*shape[:2], *windows.size, *shape[2:]), lengths)
    return laid_out_as(total, self, rank)
