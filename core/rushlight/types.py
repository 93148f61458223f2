"""The type aliases that PyTorch's users annotate with."""

from builtins import bool as _bool
from builtins import float as _float
from builtins import int as _int
from collections.abc import Sequence

from rushlight.tensors.devices import device as _device
from rushlight.tensors.dtypes import dtype as _dtype
from rushlight.tensors.strides import Size

__all__ = ["Device", "Number", "_bool", "_device", "_dtype", "_float", "_int", "_size"]

Number = int | float | bool
Device = _device | str | int | None
_size = Size | Sequence[int]
