"""Convolutions as layers."""

import math
from collections.abc import Sequence
from typing import Any

from rushlight.nn import functional as F
from rushlight.nn.modules._layer import (
    Device,
    DType,
    Sizes,
    Spatial,
    blank,
    check_dims,
    reset_uniform,
    shows,
)
from rushlight.nn.modules._lazy_weights import LazyWeights
from rushlight.nn.modules.utils import _reverse_repeat_tuple
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

_PADDING_MODES = "zeros", "reflect", "replicate", "circular"


class _ConvNd(Spatial):
    """The weights and settings of any convolution. Every size is given for each dimension."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._check_padding_settings()
        self._reversed_padding_repeated_twice = self._padding_on_each_side()
        self.weight = blank(self._grouped_weight_shape(), device, dtype)
        self.register_parameter("bias", blank(out_channels, device, dtype) if bias else None)
        self.reset_parameters()

    def _check_padding_settings(self) -> None:
        name, mode = self._get_name(), self.padding_mode
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, got {mode!r}")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(
                f"{name}: padding must be sizes, 'same' or 'valid', got {self.padding!r}"
            )
        if self.padding == "same" and any(step != 1 for step in self.stride):
            raise ValueError(f"{name}: padding='same' needs a stride of 1, got {self.stride}")

    def _padding_on_each_side(self) -> Sequence[int]:
        """The padding as ``functional.pad`` takes it."""
        if not isinstance(self.padding, str):
            return _reverse_repeat_tuple(self.padding, 2)
        sides: list[int] = []
        for size, spacing in zip(self.kernel_size, self.dilation, strict=False):
            total = spacing * (size - 1) if self.padding == "same" else 0
            sides[:0] = total // 2, total - total // 2
        return sides

    def _grouped_weight_shape(self) -> tuple[int, ...]:
        ins, outs, groups = self.in_channels, self.out_channels, self.groups
        if groups <= 0 or ins % groups or outs % groups:
            raise ValueError(
                f"{self._get_name()}: groups must be positive and divide both in_channels "
                f"({ins}) and out_channels ({outs}), got {groups}"
            )
        whole, split = (ins, outs) if self.transposed else (outs, ins)
        return whole, split // groups, *self.kernel_size

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within ``1 / sqrt(fan_in)`` of zero."""
        reset_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    extra_repr = shows(
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        bare=2,
        padding=0,
        dilation=1,
        output_padding=0,
        groups=1,
        bias=True,
        padding_mode="zeros",
    )


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        each = self._per_dim
        sides = padding if isinstance(padding, str) else each(padding)
        geometry = each(kernel_size), each(stride), sides, each(dilation), False, each(0)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = self._per_dim(0)
        convolve = self._functional("conv")
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Slides learned filters over ``([batch,] channels, length)``."""

    _spatial_dims = 1


class Conv2d(_Conv):
    """Slides learned filters over ``([batch,] channels, height, width)``."""

    _spatial_dims = 2


class Conv3d(_Conv):
    """Slides learned filters over ``([batch,] channels, depth, height, width)``."""

    _spatial_dims = 3


class _ConvTransposeNd(_ConvNd):
    padding: tuple[int, ...]

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """What to add to reach ``output_size``, which may begin with the batch and channels."""
        if output_size is None:
            return self.output_padding
        dims = range(-num_spatial_dims, 0)
        spacing = dilation or [1] * num_spatial_dims
        least = [
            (input.shape[d] - 1) * stride[d]
            - 2 * padding[d]
            + spacing[d] * (kernel_size[d] - 1)
            + 1
            for d in dims
        ]
        most = [least[d] + stride[d] - 1 for d in dims]
        has_all_sizes = len(output_size) in (num_spatial_dims, input.ndim)
        if not has_all_sizes or not all(least[d] <= output_size[d] <= most[d] for d in dims):
            raise ValueError(
                f"{self._get_name()}: an input of shape {tuple(input.shape)} gives sizes from "
                f"{least} to {most}, but output_size is {list(output_size)}"
            )
        return [output_size[d] - least[d] for d in dims]


class _ConvTranspose(_ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        each = self._per_dim
        window = each(kernel_size), each(stride), each(padding), each(dilation)
        geometry = *window, True, each(output_padding)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        self._check_padding_settings()  # some programs set padding_mode on every layer afterwards
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._spatial_dims, dilation
        )
        spread = self._functional("conv_transpose")
        return spread(input, self.weight, self.bias, stride, padding, extra, self.groups, dilation)


class ConvTranspose1d(_ConvTranspose):
    """The gradient of ``Conv1d`` as a layer: each input element spreads over a window."""

    _spatial_dims = 1


class ConvTranspose2d(_ConvTranspose):
    """The gradient of ``Conv2d`` as a layer: each input element spreads over a window."""

    _spatial_dims = 2


class ConvTranspose3d(_ConvTranspose):
    """The gradient of ``Conv3d`` as a layer: each input element spreads over a window."""

    _spatial_dims = 3


class _LazyConvXdMixin(LazyWeights, _ConvNd):
    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Take ``in_channels`` from the first input."""
        dims = self._spatial_dims
        check_dims(self, input, dims + 1, dims + 2, error=RuntimeError)
        self.in_channels = input.shape[-dims - 1]
        self._give_shapes(weight=self._grouped_weight_shape(), bias=(self.out_channels,))


class _LazyConv(_LazyConvXdMixin, _Conv):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(0, out_channels, *window, groups, bias, padding_mode, device, dtype)
        self._forget_shapes("weight", "bias")


class _LazyConvTranspose(_LazyConvXdMixin, _ConvTranspose):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        super().__init__(
            0, out_channels, *window, groups, bias, dilation, padding_mode, device, dtype
        )
        self._forget_shapes("weight", "bias")


class LazyConv1d(_LazyConv, Conv1d):
    """A ``Conv1d`` that takes ``in_channels`` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A ``Conv2d`` that takes ``in_channels`` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A ``Conv3d`` that takes ``in_channels`` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A ``ConvTranspose1d`` that takes ``in_channels`` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A ``ConvTranspose2d`` that takes ``in_channels`` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A ``ConvTranspose3d`` that takes ``in_channels`` from its first input."""

    cls_to_become = ConvTranspose3d
