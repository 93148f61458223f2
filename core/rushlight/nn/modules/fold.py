"""Layers between images and the columns of their sliding windows."""

from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Sizes, shows
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["Fold", "Unfold"]


class _Patches(Module):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride


class Unfold(_Patches):
    """Images ``(N, C, H, W)`` as ``(N, C * kernel elements, windows)``: one column a window."""

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    extra_repr = shows("kernel_size", "dilation", "padding", "stride")


class Fold(_Patches):
    """Lays the columns of ``Unfold`` on images of ``output_size``, adding where they overlap."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(
            input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        )

    extra_repr = shows("output_size", "kernel_size", "dilation", "padding", "stride")
