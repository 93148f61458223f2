"""Pooling. Each function is written once, and made for one, two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.dispatch.operator import operators
from rushlight.dispatch.overrides import overridable
from rushlight.ops import pooling
from rushlight.ops._forms import write_out
from rushlight.ops._windows import Windows, per_dimension, spatial_shape
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_Sizes = int | Sequence[int]
_OutputSize = int | Sequence[int | None]
_Function = Callable[..., Any]


def _made(pattern: str, make: Callable[[str, int], _Function], *ranks: int) -> list[_Function]:
    """The public function of each rank, under its own name."""
    made = []
    for rank in ranks or (1, 2, 3):
        function = make(pattern.format(rank), rank)
        function.__name__ = function.__qualname__ = pattern.format(rank)
        made.append(overridable(function))
    return made


def _max_pool(name: str, rank: int) -> _Function:
    plain, indexed = operators[f"aten.{name}"], operators[f"aten.max_pool{rank}d_with_indices"]

    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The greatest value of each window, or NaN if it has one.

        The stride is ``kernel_size`` unless it is given. With ``ceil_mode``, a last window may
        overhang the input. The indices are places in the flattened channel.
        """
        op, stride = indexed if return_indices else plain, () if stride is None else stride
        return op.call(input, kernel_size, stride, padding, dilation, ceil_mode)

    return pool


def _avg_pool(name: str, rank: int) -> _Function:
    op = operators[f"aten.{name}"]

    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        """The mean of each window, or its sum over ``divisor_override``, which 1d does not take.

        The padding is zeros, which count unless ``count_include_pad`` is false.
        """
        stride = () if stride is None else stride
        args: list[Any] = [input, kernel_size, stride, padding, ceil_mode, count_include_pad]
        args += [] if divisor_override is None else [divisor_override]
        return op.call(*args) if out is None else write_out(name, out, op, *args)

    return pool


def _lp_pool(name: str, rank: int) -> _Function:
    greatest, mean = operators[f"aten.max_pool{rank}d"], operators[f"aten.avg_pool{rank}d"]

    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """``sum(x ** p) ** (1 / p)`` of each window. One that overhangs is scaled to full size."""
        geometry = kernel_size, () if stride is None else stride
        if not norm_type:
            raise ValueError(f"{name}: norm_type must not be zero")
        if math.isinf(norm_type):
            sign = 1 if norm_type > 0 else -1
            return sign * greatest(sign * input.abs(), *geometry, ceil_mode=ceil_mode)
        area = math.prod(per_dimension(name, "kernel_size", kernel_size, rank))
        sums = mean(input**norm_type, *geometry, ceil_mode=ceil_mode) * area
        # The root of zero has an infinite slope, which this keeps from the input.
        return sums.where(sums != 0, 0) ** (1 / norm_type)

    return pool


def _output_size(name: str, rank: int, input: Tensor, size: _OutputSize) -> Any:
    if rank == 1 or not isinstance(size, (tuple, list)):
        return size
    if input.ndim <= len(size):
        raise ValueError(
            f"{name}: an output size of {tuple(size)} needs an input of more dimensions than "
            f"shape {tuple(input.shape)}"
        )
    return [input.shape[dim] if n is None else n for dim, n in enumerate(size, -len(size))]


def _adaptive_avg_pool(name: str, rank: int) -> _Function:
    op = operators[f"aten.{name}"]

    def pool(input: Tensor, output_size: _OutputSize) -> Tensor:
        """The means of ``output_size`` windows that cover the input. None keeps a size."""
        return op.call(input, _output_size(name, rank, input, output_size))

    return pool


def _adaptive_max_pool(name: str, rank: int) -> _Function:
    op = operators[f"aten.adaptive_max_pool{rank}d"]

    def pool(input: Tensor, output_size: _OutputSize, return_indices: bool = False) -> Any:
        """The greatest of each of ``output_size`` windows that cover the input."""
        pair = op(input, _output_size(name, rank, input, output_size))
        return pair if return_indices or name.endswith("indices") else pair[0]

    return pool


def _fractional_max_pool(name: str, rank: int) -> _Function:
    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        output_size: _Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The greatest of each of ``output_size`` windows, whose steps vary at random.

        ``output_ratio`` may give that size instead, as a share of the input's.
        """
        lengths = spatial_shape(name, input, rank)
        if output_size is None:
            ratios = (
                [output_ratio] * rank if isinstance(output_ratio, int | float) else output_ratio
            )
            if ratios is None or len(ratios) != rank:
                raise ValueError(f"{name}: give output_size, or output_ratio for {rank} dimensions")
            output_size = [int(n * ratio) for n, ratio in zip(lengths, ratios, strict=True)]
        if _random_samples is None:
            shape = math.prod(input.shape[: -rank - 1]), input.shape[-rank - 1], rank
            _random_samples = rushlight.rand(shape, dtype=input.dtype, device=input.device)
        size = per_dimension(name, "kernel_size", kernel_size, rank)
        counts = per_dimension(name, "output_size", output_size, rank, least=0)
        pair = pooling.fractional_max_pool(name, input, size, counts, _random_samples)
        return pair if return_indices or name.endswith("indices") else pair[0]

    return pool


def _unpooled_size(
    name: str, windows: Windows, counts: Shape, given: Sequence[int] | None
) -> Shape:
    usual = [n - 2 * p for n, p in zip(windows.reach(counts), windows.padding, strict=True)]
    size = tuple(usual if given is None else given[2:] if len(given) == len(usual) + 2 else given)
    if len(size) != len(usual) or any(
        n < 0 or abs(n - m) >= step for n, m, step in zip(size, usual, windows.stride, strict=True)
    ):
        raise ValueError(
            f"{name}: the output size {size} must not be negative, and must differ from "
            f"{tuple(usual)} by less than the stride {windows.stride}"
        )
    return size


def _max_unpool(name: str, rank: int) -> _Function:
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put the values that max pooling kept back at their ``indices``, among zeros."""
        stride = kernel_size if stride is None else stride
        windows = Windows.checked(name, rank, kernel_size, stride, padding)
        size = _unpooled_size(name, windows, spatial_shape(name, input, rank), output_size)
        return pooling.max_unpool(name, input, indices, size)

    return unpool


max_pool1d, max_pool2d, max_pool3d = _made("max_pool{}d", _max_pool)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = _made(
    "max_pool{}d_with_indices", _max_pool
)
avg_pool1d, avg_pool2d, avg_pool3d = _made("avg_pool{}d", _avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _made("lp_pool{}d", _lp_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _made(
    "adaptive_avg_pool{}d", _adaptive_avg_pool
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _made(
    "adaptive_max_pool{}d", _adaptive_max_pool
)
(
    adaptive_max_pool1d_with_indices,
    adaptive_max_pool2d_with_indices,
    adaptive_max_pool3d_with_indices,
) = _made("adaptive_max_pool{}d_with_indices", _adaptive_max_pool)
fractional_max_pool2d, fractional_max_pool3d = _made(
    "fractional_max_pool{}d", _fractional_max_pool, 2, 3
)
fractional_max_pool2d_with_indices, fractional_max_pool3d_with_indices = _made(
    "fractional_max_pool{}d_with_indices", _fractional_max_pool, 2, 3
)
max_unpool1d, max_unpool2d, max_unpool3d = _made("max_unpool{}d", _max_unpool)
