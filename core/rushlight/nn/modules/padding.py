"""Layers that extend the edges of their input."""

from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Sizes, Spatial, check_dims, shows
from rushlight.nn.modules.utils import _ntuple
from rushlight.tensors.tensor import Tensor

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Spatial):
    """``padding`` is one amount for all sides, or those that ``functional.pad`` takes."""

    _padding_kind: str

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._spatial_dims)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._padding_kind)

    extra_repr = shows("padding", bare=1)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    extra_repr = shows("padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    extra_repr = shows("padding", bare=1)


class _ReflectionPadNd(_PadNd):
    _padding_kind = "reflect"


class _ReplicationPadNd(_PadNd):
    _padding_kind = "replicate"


class _CircularPadNd(_PadNd):
    _padding_kind = "circular"

    def forward(self, input: Tensor) -> Tensor:
        check_dims(self, input, self._spatial_dims + 1, self._spatial_dims + 2)
        return super().forward(input)


class ConstantPad1d(_ConstantPadNd):
    """Extends the last dimension with ``value``."""

    _spatial_dims = 1


class ConstantPad2d(_ConstantPadNd):
    """Extends the last two dimensions with ``value``."""

    _spatial_dims = 2


class ConstantPad3d(_ConstantPadNd):
    """Extends the last three dimensions with ``value``."""

    _spatial_dims = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Extends the last dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Extends the last two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Extends the last three dimensions with zeros."""


class ReflectionPad1d(_ReflectionPadNd):
    """Extends the last dimension with the mirror image about each edge."""

    _spatial_dims = 1


class ReflectionPad2d(_ReflectionPadNd):
    """Extends the last two dimensions with the mirror image about each edge."""

    _spatial_dims = 2


class ReflectionPad3d(_ReflectionPadNd):
    """Extends the last three dimensions with the mirror image about each edge."""

    _spatial_dims = 3


class ReplicationPad1d(_ReplicationPadNd):
    """Extends the last dimension with copies of each edge."""

    _spatial_dims = 1


class ReplicationPad2d(_ReplicationPadNd):
    """Extends the last two dimensions with copies of each edge."""

    _spatial_dims = 2


class ReplicationPad3d(_ReplicationPadNd):
    """Extends the last three dimensions with copies of each edge."""

    _spatial_dims = 3


class CircularPad1d(_CircularPadNd):
    """Extends the last dimension with what lies at the far end."""

    _spatial_dims = 1


class CircularPad2d(_CircularPadNd):
    """Extends the last two dimensions with what lies at the far end."""

    _spatial_dims = 2


class CircularPad3d(_CircularPadNd):
    """Extends the last three dimensions with what lies at the far end."""

    _spatial_dims = 3
