"""The less common ways to make a tensor, each a few lines over those of ``creation``."""

from __future__ import annotations

from typing import Any

from rushlight.ops._declare import composite
from rushlight.ops.creation import OPTIONS, Device, DType, Format, empty_strided, full, tensor
from rushlight.ops.joining import suggested_format
from rushlight.tensors import dtypes, strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, method


@composite(f"scalar_tensor(Scalar s, {OPTIONS}) -> Tensor")
def scalar_tensor(s: float, dtype: DType, device: Device) -> Tensor:
    """A 0-dim tensor, which has the default dtype whatever the number's type."""
    return full.call((), s, dtype=dtype or dtypes.get_default_dtype(), device=device)


@composite(f"empty_permuted(int[] size, int[] physical_layout, {OPTIONS}) -> Tensor")
def empty_permuted(size: Shape, physical_layout: Shape, dtype: DType, device: Device) -> Tensor:
    """``empty``, with the dimensions in memory in the given order, the outermost first."""
    if sorted(physical_layout) != list(range(len(size))):
        raise RuntimeError(
            f"empty_permuted: {physical_layout} is not an order of {len(size)} dimensions"
        )
    steps = strides.dense_strides(size, physical_layout)
    return empty_strided(size, steps, dtype=dtype, device=device)


@composite("fill(Tensor self, Tensor value) -> Tensor", variants="function", numbers=("value",))
def fill(self: Tensor, value: Tensor | float) -> Tensor:
    """``fill_`` into a copy."""
    return self.clone().fill_(value)


fill.crosses_devices = True


@method
def new_tensor(
    self: Tensor, data: Any, *, dtype: DType = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """``tensor``, by default with this tensor's dtype and device."""
    device = self.device if device is None else device
    return tensor(data, dtype=dtype or self.dtype, device=device, requires_grad=requires_grad)


@method
def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: Format = None) -> Tensor:
    """``resize_`` to the shape of another tensor, and if asked to a memory format or its own."""
    shape = the_template._impl.shape
    if memory_format is None:
        return self.resize_(shape)
    if memory_format is strides.preserve_format:
        memory_format = suggested_format(the_template)
    order = strides.format_order("resize_as_", len(shape), memory_format)
    flat = self.resize_(0).resize_(the_template.numel())  # then the storage is large enough
    return flat.as_strided_(shape, strides.dense_strides(shape, order))
