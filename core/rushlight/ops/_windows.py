"""Windows that slide over the last dimensions of a tensor: reading them, and adding them back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops.joining import suggested_format
from rushlight.ops.padding import constant_pad_nd
from rushlight.tensors import strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def per_dimension(name: str, what: str, given: Any, rank: int, least: int = 1) -> Shape:
    """A number for each of ``rank`` dimensions, from that many or from one for all."""
    values = tuple(given) if isinstance(given, (tuple, list)) else (given,)
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(
            f"{name}: {what} must be one number or {rank}, each at least {least}, got {values}"
        )
    return values * (rank // len(values))


def spatial_shape(name: str, x: Tensor, rank: int) -> Shape:
    """The last sizes of a sample that has channels, or of a batch of them, which may be empty."""
    shape = x._impl.shape
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank - 1 :]:
        raise RuntimeError(
            f"{name}: expected {rank + 1} dimensions that are not empty, or a batch of such, "
            f"got shape {shape}"
        )
    return shape[-rank:]


def check_floating(name: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise NotImplementedError(f"{name}: not implemented for {x.dtype}")


def format_of(x: Tensor, rank: int) -> strides.memory_format:
    """The layout for a result made from ``x``, which has ``rank`` spatial dimensions."""
    return suggested_format(x) if x.ndim == rank + 2 else strides.contiguous_format


def laid_out_as(result: Tensor, source: Tensor, rank: int) -> Tensor:
    """``result`` with the dtype of ``source``, and with channels last if that has them so."""
    return result.to(source.dtype).contiguous(memory_format=format_of(source, rank))


class Windows(NamedTuple):
    """Along each dimension, element j of window i is at ``i * stride + j * dilation - padding``."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def checked(
        name: str, rank: int, size: Any, stride: Any, padding: Any = 0, dilation: Any = 1
    ) -> Windows:
        return Windows(
            per_dimension(name, "the kernel size", size, rank),
            per_dimension(name, "stride", stride, rank),
            per_dimension(name, "padding", padding, rank, least=0),
            per_dimension(name, "dilation", dilation, rank),
        )

    @property
    def extent(self) -> Shape:
        """How far a window stretches, with its gaps."""
        return tuple([(k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True)])

    def counts(self, name: str, lengths: Sequence[int], ceil_mode: bool = False) -> Shape:
        """How many fit. With ``ceil_mode``, the last may overhang if it starts before the end."""
        counts = []
        for n, extent, s, p in zip(lengths, self.extent, self.stride, self.padding, strict=True):
            count = (n + 2 * p - extent + (s - 1) * ceil_mode) // s + 1
            counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
        if min(counts) < 1:
            raise RuntimeError(
                f"{name}: a window that spans {self.extent} does not fit in size "
                f"{tuple(lengths)} with padding {self.padding}"
            )
        return tuple(counts)

    def reach(self, counts: Sequence[int]) -> Shape:
        """How far so many windows stretch together."""
        parts = zip(counts, self.stride, self.extent, strict=True)
        return tuple([(count - 1) * stride + extent for count, stride, extent in parts])

    def of(self, x: Tensor, counts: Sequence[int], fill: float = 0) -> Tensor:
        """The windows, as a view of shape ``(..., *size, *counts)`` of ``x`` or a padded copy."""
        rank, first = len(counts), x.ndim - len(counts)
        parts = zip(x.shape[first:], self.padding, self.reach(counts), strict=True)
        margins = [(before, reach - before - length) for length, before, reach in parts]
        if any(
            before or not -s < after <= 0
            for (before, after), s in zip(margins, self.stride, strict=True)
        ):
            x = constant_pad_nd.call(x, tuple([n for pair in margins[::-1] for n in pair]), fill)
        for dim, (extent, stride, dilation) in enumerate(
            zip(self.extent, self.stride, self.dilation, strict=True), first
        ):
            x = x.unfold(dim, extent, stride)
            x = x if dilation == 1 else x[..., ::dilation]
        return x.permute(*range(first), *range(first + rank, x.ndim), *range(first, first + rank))

    def add_up(self, windows: Tensor, lengths: Sequence[int]) -> Tensor:
        """The adjoint of ``of``: each element is the sum of all that lies on it."""
        return _overlap_add.call(windows, tuple(lengths), *self[1:])


def _overlap_add_backward(
    grad: Tensor, self_impl: TensorImpl, stride: Shape, padding: Shape, dilation: Shape
) -> Tensor:
    shape, rank = self_impl.shape, len(stride)
    return Windows(shape[-2 * rank : -rank], stride, padding, dilation).of(grad, shape[-rank:])


@composite(
    "_overlap_add(Tensor self, int[] lengths, int[] stride, int[] padding, int[] dilation)"
    " -> Tensor",
    variants="",
    derivative=Derivative(self=_overlap_add_backward),
)
def _overlap_add(
    self: Tensor, lengths: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Tensor:
    shape, rank = self._impl.shape, len(lengths)
    size, counts = shape[-2 * rank : -rank], shape[-rank:]
    windows = Windows(size, stride, (0,) * rank, dilation)
    parts = zip(windows.reach(counts), padding, lengths, strict=True)
    total = self.new_zeros(*shape[: -2 * rank], *[max(reach, p + n) for reach, p, n in parts])
    places = windows.of(total[(..., *map(slice, windows.reach(counts)))], counts)
    # Where windows overlap, one write cannot take them all. It takes one element of every window,
    # or one whole window, whichever needs fewer writes.
    steps: list[Sequence[int | slice]] = [[slice(None)]] * (2 * rank)
    for dim, extent in enumerate(windows.extent):
        if extent > stride[dim]:
            shorter = dim if size[dim] <= counts[dim] else rank + dim
            steps[shorter] = range(shape[shorter - 2 * rank])
    for step in itertools.product(*steps):
        places[(..., *step)].add_(self[(..., *step)])
    inside = [slice(p, p + n) for p, n in zip(padding, lengths, strict=True)]
    return total[(..., *inside)].contiguous()
