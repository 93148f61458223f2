"""What a quantized tensor has in place of a storage: integers, and the numbers that they mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.tensors.storage import Storage
from rushlight.tensors.strides import _Constant


class qscheme(_Constant):
    """Which elements share a scale and a zero point."""

    __slots__ = ()
    __module__ = "rushlight"


per_tensor_affine = qscheme("per_tensor_affine")
per_channel_affine = qscheme("per_channel_affine")
per_channel_affine_float_qparams = qscheme("per_channel_affine_float_qparams")
# These say how scales are chosen. A tensor that has such scales still reports an affine scheme.
per_tensor_symmetric = qscheme("per_tensor_symmetric")
per_channel_symmetric = qscheme("per_channel_symmetric")


class Quantizer(NamedTuple):
    """An integer means ``(integer - zero_point) * scale``.

    Without an axis the two are numbers. With one, they are vectors that lie along it.
    """

    scale: Any
    zero_point: Any
    axis: int | None = None

    @property
    def scheme(self) -> qscheme:
        if self.axis is None:
            return per_tensor_affine
        is_float = self.zero_point.is_floating_point()
        return per_channel_affine_float_qparams if is_float else per_channel_affine


@dataclass(eq=False, slots=True, weakref_slot=True)
class QuantizedStorage:
    """The tensor's shape, strides and offset place its integers in ``memory``."""

    memory: Storage
    quantizer: Quantizer
    #: Whether it is a view's own, while its base reads the same memory by another quantizer.
    is_borrowed: bool = False
