"""Layers that resize their input."""

from collections.abc import Sequence

from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Sizes, shows
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]

_Factors = float | Sequence[float]


class Upsample(Module):
    """Resizes to ``size`` or by ``scale_factor``. ``functional.interpolate`` has the modes."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: _Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.name, self.size, self.mode = type(self).__name__, size, mode
        self.scale_factor: _Factors | None = None
        if isinstance(scale_factor, Sequence):
            self.scale_factor = tuple(map(float, scale_factor))
        elif scale_factor:
            self.scale_factor = float(scale_factor)
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        given = "size" if self.scale_factor is None else "scale_factor"
        return shows(given, "mode", quoted=True)(self)


class UpsamplingNearest2d(Upsample):
    """``Upsample`` by the nearest pixel."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factors | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Bilinear ``Upsample``, with the corners aligned."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
