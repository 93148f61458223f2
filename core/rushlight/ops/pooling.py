"""Pooling: the greatest or the mean of each window, over one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch.operator import Operator
from rushlight.ops import _pools
from rushlight.ops._declare import composite
from rushlight.ops._families import reduction
from rushlight.ops._windows import (
    Windows,
    check_floating,
    format_of,
    laid_out_as,
    per_dimension,
    spatial_shape,
)
from rushlight.ops.arithmetic import minimum, where
from rushlight.ops.creation import arange
from rushlight.ops.views import batched_like
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def _windows(name: str, x: Tensor, rank: int, size: Shape, stride: Shape, *rest: Any) -> Windows:
    if x.dtype is dtypes.bool_:
        raise NotImplementedError(f"{name}: not implemented for {x.dtype}")
    windows = Windows.checked(name, rank, size, stride or size, *rest)
    if any(p > k // 2 for p, k in zip(windows.padding, windows.size, strict=True)):
        raise RuntimeError(
            f"{name}: padding {windows.padding} must be at most half the kernel {windows.size}"
        )
    return windows


def _pooled(op: Operator, x: Tensor, counts: Shape, windows: Windows) -> Any:
    """Apply an operator that takes a batch, to a batch or to one sample."""
    if x.ndim == len(counts) + 2:
        return op.call(x, counts, *windows)
    results = op.call(x.unsqueeze(0), counts, *windows)
    if isinstance(results, Tensor):
        return results.squeeze(0).contiguous()
    return tuple([each.squeeze(0).contiguous() for each in results])


# The greatest. A *place* is a position among the spatial elements of one channel, flattened.


def _max_pool(
    name: str,
    rank: int,
    with_indices: bool,
    x: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
) -> Any:
    windows = _windows(name, x, rank, size, stride, padding, dilation)
    counts = windows.counts(name, spatial_shape(name, x, rank), ceil_mode)
    if not (with_indices or x._impl.level or (x.requires_grad and is_grad_enabled())):
        return _pooled(_pools.maxima, x, counts, windows)
    results = _pooled(_pools.maxima_and_places, x, counts, windows)
    return results if with_indices else results[0]


def _max_among(x: Tensor, positions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Pool windows that lie anywhere.

    For each dimension, ``positions[..., j, i]`` is where element j of window i is. Any leading
    dimensions are those of ``x``.
    """
    rank, places = len(positions), positions[0].new_zeros(())
    for dim, (along, length) in enumerate(zip(positions, x.shape[-rank:], strict=True)):
        shape = [n if d == dim else 1 for n in along.shape[-2:] for d in range(rank)]
        places = places * length + along.reshape(*along.shape[:-2], *shape)
    spread = places.expand(*x.shape[:-rank], *places.shape[-2 * rank :])
    indices = _pools.place_of_max(
        _pools.take(x.detach(), spread, rank), places, _pools.within(rank)
    )
    values = laid_out_as(_pools.take(x, indices, rank), x, rank)
    return values, indices.contiguous(memory_format=format_of(x, rank))


def fractional_max_pool(
    name: str, x: Tensor, size: Shape, counts: Shape, samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Pool unevenly spaced windows. For each channel and dimension, a sample in [0, 1) says how."""
    rank, positions = len(size), []
    check_floating(name, x)
    lengths, needed = (
        spatial_shape(name, x, rank),
        (math.prod(x.shape[: -rank - 1]), x.shape[-rank - 1], rank),
    )
    if samples.dtype is not x.dtype or samples.shape[1:] != needed[1:] or len(samples) < needed[0]:
        raise RuntimeError(
            f"{name}: expected {x.dtype} samples of shape {needed}, got {samples.dtype} of shape "
            f"{samples._impl.shape}"
        )
    if any(count + k - 1 > n for count, k, n in zip(counts, size, lengths, strict=True)):
        raise RuntimeError(f"{name}: {counts} windows of size {size} do not fit in {lengths}")
    samples = samples[: needed[0]].detach().to(dtypes.widened(x.dtype))
    shifts = samples.reshape(*x.shape[:-rank], 1, 1, rank).unbind(-1)
    # In two dimensions, PyTorch gives the first sample to the width.
    for shift, count, k, n in zip(
        shifts[:: -1 if rank == 2 else 1], counts, size, lengths, strict=True
    ):
        steps, pitch = arange(count, device=x.device), (n - k) / max(count - 1, 1)
        starts = ((steps + shift) * pitch).long() - (shift * pitch).long()
        starts = where(steps == count - 1, n - k, starts.clamp(0, n - k))
        positions.append(starts + arange(k, device=x.device).unsqueeze(1))
    return _max_among(x, positions)


def max_unpool(name: str, x: Tensor, indices: Tensor, lengths: Shape) -> Tensor:
    """Zeros of the spatial size ``lengths``, with each value put at its place."""
    rank = len(lengths)
    spatial_shape(name, x, rank)
    if indices.dtype is not dtypes.int64 or indices.shape != x.shape:
        raise RuntimeError(
            f"{name}: expected int64 indices of shape {x._impl.shape}, got {indices.dtype} of "
            f"shape {indices._impl.shape}"
        )
    result = batched_like(x, indices).new_zeros(*x.shape[:-rank], math.prod(lengths))
    result.scatter_(-1, indices.flatten(-rank), x.flatten(-rank))
    return laid_out_as(result.view(*x.shape[:-rank], *lengths), x, rank)


# The mean


def _areas(x: Tensor, windows: Windows, counts: Shape, with_padding: bool) -> Tensor | int:
    """How many elements each window averages: those inside the input, or the padded input."""
    rank = len(counts)
    areas: Tensor | int = 1
    parts = zip(x.shape[-rank:], counts, windows.size, windows.stride, windows.padding, strict=True)
    for dim, (length, count, size, stride, padding) in enumerate(parts):
        low, high = (0, length + 2 * padding) if with_padding else (padding, length + padding)
        if not low and (count - 1) * stride + size <= high:
            areas *= size
        else:
            starts = (arange(count, device=x.device) * stride).view(-1, *[1] * (rank - dim - 1))
            areas = areas * ((starts + size).clamp(max=high) - starts.clamp(min=low))
    return areas


def _avg_pool(
    name: str,
    rank: int,
    x: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    windows = _windows(name, x, rank, size, stride, padding)
    counts = windows.counts(name, spatial_shape(name, x, rank), ceil_mode)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero")
    if x.is_complex():
        raise NotImplementedError(f"{name}: not implemented for {x.dtype}")
    wide = dtypes.widened(x.dtype) if x.is_floating_point() else dtypes.int64
    sums = _pooled(_pools.sums, x.to(wide), counts, windows)
    areas = divisor or _areas(x, windows, counts, count_include_pad)
    means = sums / areas if x.is_floating_point() else sums.div(areas, rounding_mode="trunc")
    return laid_out_as(means, x, rank)


# Adaptive pooling: window i of n covers all that it touches of the i-th n-th of the input.


def _check_adaptive(name: str, rank: int, x: Tensor, counts: Shape) -> Shape:
    shape = x._impl.shape
    if len(counts) != rank:
        raise RuntimeError(f"{name}: output_size must have {rank} numbers, got {counts}")
    per_dimension(name, "output_size", counts, rank, least=0)
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank:]:
        spatial_shape(name, x, rank)
    check_floating(name, x)
    return shape[-rank:]


def _adaptive_windows(x: Tensor, length: int, count: int) -> tuple[Tensor, Tensor]:
    """Positions ``[j, i]`` enough for the longest window, and the last position of each window."""
    steps, parts = arange(count, device=x.device), max(count, 1)
    longest = -(-(length + parts - math.gcd(length, parts)) // parts)
    positions = steps * length // parts + arange(longest, device=x.device).unsqueeze(1)
    return positions, ((steps + 1) * length - 1) // parts


def _adaptive_max_pool(name: str, rank: int, x: Tensor, counts: Shape) -> tuple[Tensor, Tensor]:
    pairs = zip(_check_adaptive(name, rank, x, counts), counts, strict=True)
    return _max_among(x, [minimum(*_adaptive_windows(x, *pair)) for pair in pairs])


def adaptive_avg_pool(name: str, rank: int, x: Tensor, counts: Shape) -> Tensor:
    lengths, means = _check_adaptive(name, rank, x, counts), x.to(dtypes.widened(x.dtype))
    pairs = list(zip(lengths, counts, strict=True))
    if all(count and length % count == 0 for length, count in pairs):
        blocks = [n for length, count in pairs for n in (count, length // count)]
        means = means.reshape(*x.shape[:-rank], *blocks).mean(tuple(range(1 - 2 * rank, 0, 2)))
        return laid_out_as(means, x, rank)
    for dim, (length, count) in enumerate(pairs, x.ndim - rank):
        positions, last = _adaptive_windows(x, length, count)
        used = positions <= last
        weights = used.to(means.dtype) / (last - positions[0] + 1)
        means = blend(means, dim, positions.minimum(last), weights, used)
    return laid_out_as(means, x, rank)


@reduction(
    "_weighted_sum(Tensor self, Tensor weights, Tensor? used, int dim) -> Tensor",
    variants="",
    keep=("used",),
)
def _weighted_sum(self: Tensor, weights: Tensor, used: Tensor | None, dim: Shape) -> Tensor:
    return ((self if used is None else where(used, self, 0)) * weights).sum(dim, keepdim=True)


def blend(
    x: Tensor, dim: int, positions: Tensor, weights: Tensor, used: Tensor | None = None
) -> Tensor:
    """Along ``dim``, make entry i the sum over j of ``weights[j, i] * x[positions[j, i]]``.

    Terms that are not ``used`` are left out, even if they are infinite.
    """
    shape = (*positions.shape, *[1] * (x.ndim - dim - 1))
    taken = x.index_select(dim, positions.flatten())
    taken = taken.view(*x.shape[:dim], *positions.shape, *x.shape[dim + 1 :])
    return _weighted_sum(
        taken, weights.view(shape), used if used is None else used.view(shape), dim
    )


def _declare(rank: int) -> None:
    ints, pair = f"int[{rank}]", "(Tensor, Tensor)"
    sliding = f"Tensor self, {ints} kernel_size, {ints} stride=[], {ints} padding=0"
    greatest = f"{sliding}, {ints} dilation=1, bool ceil_mode=False"
    mean = f"{sliding}, bool ceil_mode=False, bool count_include_pad=True"
    mean += ", int? divisor_override=None" * (rank > 1)
    adaptive = f"Tensor self, {ints} output_size"

    def declare(
        name: str, parameters: str, returns: str, doc: str, body: Any, *options: Any
    ) -> None:
        def run(*args: Any) -> Any:
            return body(name, rank, *options, *args)

        run.__doc__ = doc
        # Of these, PyTorch has only some outside nn.functional.
        variants = "function" if rank == 1 or name == f"max_pool{rank}d" else ""
        composite(f"{name}({parameters}) -> {returns}", variants=variants)(run)

    doc = "The greatest value of each window, or NaN if it has one."
    declare(f"max_pool{rank}d", greatest, "Tensor", doc, _max_pool, False)
    doc = "The greatest value of each window, and its place in the flattened channel."
    declare(f"max_pool{rank}d_with_indices", greatest, pair, doc, _max_pool, True)
    doc = "The mean of each window. The stride is the kernel's size unless it is given."
    declare(f"avg_pool{rank}d", mean, "Tensor", doc, _avg_pool)
    doc = "The greatest values of ``output_size`` windows that cover the input, and their places."
    declare(f"adaptive_max_pool{rank}d", adaptive, pair, doc, _adaptive_max_pool)
    doc = "The means of ``output_size`` windows that cover the input."
    declare(f"adaptive_avg_pool{rank}d", adaptive, "Tensor", doc, adaptive_avg_pool)


for _rank in (1, 2, 3):
    _declare(_rank)
