"""Counting how many values fall in each bin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT
from rushlight.ops._declare import composite, function
from rushlight.ops.arithmetic import where
from rushlight.ops.ranges import linspace
from rushlight.ops.searching import bucketize
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

Range = Sequence[float] | None


def _tally(bins: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    weights = bins.new_ones(()).expand(bins.shape) if weights is None else weights
    return weights.new_zeros(count).scatter_add_(0, bins, weights)


@composite(
    "bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", derivative=CONSTANT
)
def bincount(self: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights."""
    if self.is_floating_point() or self.dtype is dtypes.bool_:
        raise NotImplementedError(f"bincount: not implemented for {self.dtype}")
    if self.ndim != 1 or (weights is not None and weights.shape != self.shape):
        shapes = [x._impl.shape for x in (self, weights) if x is not None]
        raise RuntimeError(f"bincount: expected vectors of one length, got shapes {shapes}")
    if minlength < 0 or (self < 0).any():
        raise RuntimeError("bincount: neither the values nor minlength may be negative")
    if not len(self):
        return self.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None and weights.dtype is not dtypes.float32:
        weights = weights.to(dtypes.float64)
    return _tally(self.long(), max(self.max().item() + 1, minlength), weights)


def _check_range(name: str, bins: int, low: float, high: float) -> None:
    if bins < 1:
        raise RuntimeError(f"{name}: expected at least one bin, got {bins}")
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{name}: the range must be finite and in order, got [{low}, {high}]")


def _extent(x: Tensor) -> tuple[float, float]:
    return (x.min().item(), x.max().item()) if x.numel() and not x.is_meta else (0, 1)


@composite(
    "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", derivative=CONSTANT
)
def histc(self: Tensor, bins: int, min: float, max: float) -> Tensor:
    """The counts in equal bins from ``min`` to ``max``; if those are equal, over all the values."""
    if not self.is_floating_point():
        raise NotImplementedError(f"histc: not implemented for {self.dtype}")
    x = self.reshape(-1).to(dtypes.widened(self.dtype))
    low, high = _extent(x) if min == max else (min, max)
    _check_range("histc", bins, low, high)
    if low == high:
        low, high = low - 1, high + 1
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return _tally(where((x >= low) & (x <= high), places, bins), bins + 1)[:bins].to(self.dtype)


def _even_edges(name: str, x: Tensor, bins: int, range: Range) -> Tensor:
    if range is not None and len(range) != 2:
        raise RuntimeError(f"{name}: the range needs two numbers for each dimension")
    low, high = _extent(x) if range is None else range
    _check_range(name, bins, low, high)
    if low == high:
        low, high = low - 0.5, high + 0.5
    return linspace(low, high, bins + 1, dtype=x.dtype, device=x.device)


def _histogram(
    name: str,
    coordinates: Sequence[Tensor],
    edges: Sequence[Tensor],
    weight: Tensor | None,
    density: bool,
) -> Tensor:
    """Count the points, of which each tensor in ``coordinates`` holds one coordinate."""
    first = coordinates[0]
    if not first.is_floating_point():
        raise NotImplementedError(f"{name}: not implemented for {first.dtype}")
    if any(x is not None and x.dtype is not first.dtype for x in (*edges, weight)):
        raise RuntimeError(f"{name}: the bins and weight must have the input's {first.dtype}")
    if any(x.ndim != 1 or len(x) < 2 for x in edges):
        shapes = [x._impl.shape for x in edges]
        raise RuntimeError(f"{name}: expected vectors of two edges or more, got shapes {shapes}")
    wide = dtypes.widened(first.dtype)
    if weight is not None:
        if (weight.shape or (1,)) != (first.shape or (1,)):
            raise RuntimeError(
                f"{name}: expected weights of shape {first._impl.shape}, got {weight._impl.shape}"
            )
        weight = weight.reshape(-1).to(wide)
    shape = [len(x) - 1 for x in edges]
    places: Any = 0
    inside: Any = True
    for x, bounds, count in zip(coordinates, edges, shape, strict=True):
        places = bucketize(x, bounds[1:-1], right=True) + places * count
        inside = (x >= bounds[0]) & (x <= bounds[-1]) & inside
    spare = math.prod(shape)  # the bin for all that lies outside
    counts = _tally(where(inside, places, spare).reshape(-1), spare + 1, weight)[:-1].view(shape)
    if density:
        counts = counts.to(wide) / counts.sum()
        for dim, bounds in enumerate(edges):
            counts = counts / bounds.to(wide).diff().view(-1, *[1] * (len(shape) - dim - 1))
    return counts.to(first.dtype)


_WEIGHTED = "Tensor? weight=None, bool density=False) -> (Tensor hist, Tensor bin_edges)"


@composite(
    f"histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, {_WEIGHTED}",
    derivative=CONSTANT,
)
def histogram(self: Tensor, bins: int, range: Range, weight: Tensor | None, density: bool) -> Any:
    """The counts in equal bins over ``range``, or over all the values; and the bins' edges."""
    edges = _even_edges("histogram", self, bins, range)
    counts = _histogram("histogram", [self], [edges], weight, density)
    return return_types.histogram((counts, edges))


@composite(f"histogram.bins_tensor(Tensor self, Tensor bins, *, {_WEIGHTED}", derivative=CONSTANT)
def _histogram_between(self: Tensor, bins: Tensor, weight: Tensor | None, density: bool) -> Any:
    """The counts between the given edges, of which only the last belongs to the bin before it."""
    counts = _histogram("histogram", [self], [bins], weight, density)
    return return_types.histogram((counts, bins.clone()))


@function
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """``histogram`` for points whose coordinates lie along the last dimension.

    ``bins`` is a count for all dimensions, or a count or the edges for each. ``range`` lists the
    two ends of each in turn.
    """
    if input.ndim < 2 or not input.shape[-1]:
        raise RuntimeError(f"histogramdd: expected rows of points, got shape {input._impl.shape}")
    coordinates, edges = input.detach().unbind(-1), []
    listed: Sequence[Any] = bins if isinstance(bins, Sequence) else [bins] * len(coordinates)
    if len(listed) != len(coordinates) or (range is not None and len(range) != 2 * len(listed)):
        raise RuntimeError(
            f"histogramdd: the bins and the range must be for {len(coordinates)} dimensions"
        )
    for dim, (x, given) in enumerate(zip(coordinates, listed, strict=True)):
        if not isinstance(given, Tensor):
            ends = None if range is None else range[2 * dim : 2 * dim + 2]
            edges.append(_even_edges("histogramdd", x, given, ends))
        elif range is None:
            edges.append(given.detach().clone())
        else:
            raise TypeError("histogramdd: give either the edges of the bins or a range")
    weight = None if weight is None else weight.detach()
    counts = _histogram("histogramdd", coordinates, edges, weight, density)
    return return_types.histogramdd((counts, tuple(edges)))
