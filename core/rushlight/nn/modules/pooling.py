"""Layers that reduce each window of their input to one value."""

from collections.abc import Sequence
from typing import Any

from rushlight.nn.modules._layer import Sizes, Spatial, shows
from rushlight.tensors.tensor import Tensor

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]

_OutputSize = int | Sequence[int | None]


class _Windowed(Spatial):
    """A sliding window, which by default moves by its own size."""

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def _spell_out_window(self) -> None:
        window = self.kernel_size, self.stride, self.padding
        self.kernel_size, self.stride, self.padding = map(self._per_dim, window)

    extra_repr = shows("kernel_size", "stride", "padding")


class _MaxPoolNd(_Windowed):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Tensor | Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._functional("max_pool")(
            input, *window, ceil_mode=self.ceil_mode, return_indices=self.return_indices
        )

    extra_repr = shows("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPoolNd):
    """The greatest value of each window over ``([batch,] channels, length)``."""

    _spatial_dims = 1


class MaxPool2d(_MaxPoolNd):
    """The greatest value of each window over ``([batch,] channels, height, width)``."""

    _spatial_dims = 2


class MaxPool3d(_MaxPoolNd):
    """The greatest value of each window over ``([batch,] channels, depth, height, width)``."""

    _spatial_dims = 3


class _MaxUnpoolNd(_Windowed):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding)
        self._spell_out_window()

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return self._functional("max_unpool")(input, indices, *window, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the values that ``MaxPool1d`` kept back at their indices, among zeros."""

    _spatial_dims = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the values that ``MaxPool2d`` kept back at their indices, among zeros."""

    _spatial_dims = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the values that ``MaxPool3d`` kept back at their indices, among zeros."""

    _spatial_dims = 3


class _AvgPoolNd(_Windowed):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return self._functional("avg_pool")(
            input, *window, self.count_include_pad, self.divisor_override
        )


class AvgPool1d(_AvgPoolNd):
    """The mean of each window over ``([batch,] channels, length)``."""

    _spatial_dims = 1

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self._spell_out_window()

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return self._functional("avg_pool")(input, *window, self.count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window over ``([batch,] channels, height, width)``."""

    _spatial_dims = 2


class AvgPool3d(_AvgPoolNd):
    """The mean of each window over ``([batch,] channels, depth, height, width)``."""

    _spatial_dims = 3


class _LPPoolNd(Spatial):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return self._functional("lp_pool")(input, float(self.norm_type), *window)

    extra_repr = shows("norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPoolNd):
    """The ``norm_type``-norm of each window over ``([batch,] channels, length)``."""

    _spatial_dims = 1


class LPPool2d(_LPPoolNd):
    """The ``norm_type``-norm of each window over ``([batch,] channels, height, width)``."""

    _spatial_dims = 2


class LPPool3d(_LPPoolNd):
    """The ``norm_type``-norm of each window over ``([batch,] channels, depth, height, width)``."""

    _spatial_dims = 3


class _FractionalMaxPoolNd(Spatial):
    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.return_indices = self._per_dim(kernel_size), return_indices
        self.output_size = None if output_size is None else self._per_dim(output_size)
        self.output_ratio = None if output_ratio is None else self._per_dim(output_ratio)
        self.register_buffer("_random_samples", _random_samples)
        name = self._get_name()
        if min(self.kernel_size) <= 0:
            raise ValueError(f"{name}: kernel_size must be positive, got {kernel_size}")
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{name}: give exactly one of output_size and output_ratio")
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"{name}: output_ratio must be between 0 and 1, got {output_ratio}")

    def forward(self, input: Tensor) -> Tensor | Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        pool = self._functional("fractional_max_pool")
        return pool(input, *sizes, self.return_indices, _random_samples=self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """``MaxPool2d`` with steps that vary at random, to reach a given size or share."""

    _spatial_dims = 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """``MaxPool3d`` with steps that vary at random, to reach a given size or share."""

    _spatial_dims = 3


class _AdaptiveMaxPoolNd(Spatial):
    def __init__(self, output_size: _OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Tensor | Any:
        return self._functional("adaptive_max_pool")(input, self.output_size, self.return_indices)

    extra_repr = shows("output_size")


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """``MaxPool1d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """``MaxPool2d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """``MaxPool3d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 3


class _AdaptiveAvgPoolNd(Spatial):
    def __init__(self, output_size: _OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._functional("adaptive_avg_pool")(input, self.output_size)

    extra_repr = shows("output_size")


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """``AvgPool1d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """``AvgPool2d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """``AvgPool3d`` with the windows that cover any input and give ``output_size``."""

    _spatial_dims = 3
