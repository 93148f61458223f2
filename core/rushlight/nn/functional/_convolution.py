"""Convolutions, and the windows that they slide."""

from collections.abc import Callable, Sequence

import rushlight
from rushlight.dispatch.overrides import overridable
from rushlight.ops import patches
from rushlight.tensors.tensor import Tensor

__all__ = [
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "native_channel_shuffle",
    "pixel_shuffle",
    "pixel_unshuffle",
    "unfold",
]

_Sizes = int | Sequence[int]


def _operator(name: str) -> Callable[..., Tensor]:
    return getattr(rushlight, name)  # type: ignore[no-any-return]


conv1d, conv2d, conv3d = (_operator(f"conv{rank}d") for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _operator(f"conv_transpose{rank}d") for rank in (1, 2, 3)
)
channel_shuffle = native_channel_shuffle = _operator("channel_shuffle")
pixel_shuffle = _operator("pixel_shuffle")
pixel_unshuffle = _operator("pixel_unshuffle")


@overridable
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """``conv1d`` of ``(time, batch, channels)`` with a weight ``(width, channels, filters)``."""
    if input.ndim != 3 or weight.ndim != 3:
        raise RuntimeError(
            f"conv_tbc: the input and the weight need 3 dimensions each, got shapes "
            f"{tuple(input.shape)} and {tuple(weight.shape)}"
        )
    result = conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return result.permute(2, 0, 1).contiguous()


@overridable
def unfold(
    input: Tensor,
    kernel_size: _Sizes,
    dilation: _Sizes = 1,
    padding: _Sizes = 0,
    stride: _Sizes = 1,
) -> Tensor:
    """Images ``(N, C, H, W)`` as ``(N, C * kernel elements, windows)``: one column a window."""
    return patches.im2col.call(input, kernel_size, dilation, padding, stride)


@overridable
def fold(
    input: Tensor,
    output_size: _Sizes,
    kernel_size: _Sizes,
    dilation: _Sizes = 1,
    padding: _Sizes = 0,
    stride: _Sizes = 1,
) -> Tensor:
    """Lay the columns of ``unfold`` on images of ``output_size``, adding where they overlap."""
    return patches.col2im.call(input, output_size, kernel_size, dilation, padding, stride)
