"""Moving the elements of images between space and channels."""

from __future__ import annotations

import math

from rushlight.ops._declare import composite
from rushlight.ops._windows import Windows, format_of, per_dimension, spatial_shape
from rushlight.tensors import dtypes, strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_WINDOWS = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"


def _copy(x: Tensor, *shape: int) -> Tensor:
    return x.clone(memory_format=strides.contiguous_format).view(shape)


@composite(f"im2col(Tensor self, {_WINDOWS}) -> Tensor", variants="")
def im2col(
    self: Tensor, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> Tensor:
    """A column for each window of an image, which holds that window of every channel."""
    windows = Windows.checked("unfold", 2, kernel_size, stride, padding, dilation)
    counts = windows.counts("unfold", spatial_shape("unfold", self, 2))
    rows = self.shape[-3] * math.prod(windows.size)
    return _copy(windows.of(self, counts), *self.shape[:-3], rows, math.prod(counts))


@composite(f"col2im(Tensor self, int[2] output_size, {_WINDOWS}) -> Tensor", variants="")
def col2im(
    self: Tensor,
    output_size: Shape,
    kernel_size: Shape,
    dilation: Shape,
    padding: Shape,
    stride: Shape,
) -> Tensor:
    """The adjoint of ``im2col``: lay the columns on an image, and add where they overlap."""
    windows = Windows.checked("fold", 2, kernel_size, stride, padding, dilation)
    lengths = per_dimension("fold", "output_size", output_size, 2, least=0)
    counts, (columns,) = windows.counts("fold", lengths), spatial_shape("fold", self, 1)
    channels, spare = divmod(self.shape[-2], math.prod(windows.size))
    if spare or columns != math.prod(counts):
        raise RuntimeError(
            f"fold: expected {math.prod(counts)} columns whose length is a multiple of "
            f"{math.prod(windows.size)}, got shape {self._impl.shape}"
        )
    wide = self.to(dtypes.widened(self.dtype))
    parts = wide.reshape(*self.shape[:-2], channels, *windows.size, *counts)
    return windows.add_up(parts, lengths).to(self.dtype)


def _image_shape(name: str, x: Tensor, factor: int) -> Shape:
    if x.ndim < 3 or factor < 1:
        raise RuntimeError(
            f"{name}: expected at least 3 dimensions and a positive factor, got shape "
            f"{x._impl.shape} and {factor}"
        )
    return x._impl.shape


@composite("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", variants="function")
def pixel_shuffle(self: Tensor, upscale_factor: int) -> Tensor:
    """Turn each ``r * r`` channels into one that is ``r`` times as high and as wide."""
    r = upscale_factor
    *batch, channels, height, width = _image_shape("pixel_shuffle", self, r)
    if channels % (r * r):
        raise RuntimeError(f"pixel_shuffle: {channels} channels are not a multiple of {r} squared")
    channels //= r * r
    blocks = self.reshape(*batch, channels, r, r, height, width).movedim((-4, -3), (-3, -1))
    result = _copy(blocks, *batch, channels, height * r, width * r)
    return result.contiguous(memory_format=format_of(self, 2))


@composite("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", variants="function")
def pixel_unshuffle(self: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of ``pixel_shuffle``."""
    r = downscale_factor
    *batch, channels, height, width = _image_shape("pixel_unshuffle", self, r)
    if height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: size {(height, width)} is not a multiple of {r}")
    height, width = height // r, width // r
    blocks = self.reshape(*batch, channels, height, r, width, r).movedim((-3, -1), (-4, -3))
    result = _copy(blocks, *batch, channels * r * r, height, width)
    return result.contiguous(memory_format=format_of(self, 2))


@composite("channel_shuffle(Tensor self, int groups) -> Tensor", variants="function")
def channel_shuffle(self: Tensor, groups: int) -> Tensor:
    """Divide the channels into ``groups``, and take one from each group in turn."""
    batch, channels, *space = _image_shape("channel_shuffle", self, groups)
    if channels % groups:
        raise RuntimeError(f"channel_shuffle: {channels} channels do not make {groups} groups")
    dealt = self.reshape(batch, groups, channels // groups, *space).transpose(1, 2)
    return _copy(dealt, *self.shape).contiguous(memory_format=format_of(self, len(space)))
