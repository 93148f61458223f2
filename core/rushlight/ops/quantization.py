"""Quantized tensors: making them, and reading them back. Their layer is in ``_quantized``."""

from __future__ import annotations

import importlib
import math
from typing import Any, NoReturn

import numpy as np

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch import deferral
from rushlight.dispatch.keys import QUANTIZED, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import composite, function
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import NONE
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import widest_float
from rushlight.tensors import dtypes, quantizers
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.quantizers import QuantizedStorage, Quantizer
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor, assemble, extend, method
from rushlight.tensors.wrappers import innermost

_LEAST_DYNAMIC_SCALE = float(np.float32(6.1e-5))  # about the least normal float16


@QUANTIZED.handler
def _load_layer(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    plan: Plan = importlib.import_module("rushlight.ops._quantized").plan(op, args)
    return plan


def _retyped(tensor: Tensor, dtype: dtypes.dtype, storage: Any) -> Tensor:
    impl, keys = tensor._impl, device_types[tensor.device.type].keys
    keys = keys | {QUANTIZED} if dtype in dtypes.QUANTIZED else keys
    retyped = TensorImpl.of(impl.shape, impl.strides, dtype, impl.device, keys)
    return assemble(retyped, storage, tensor._offset, tensor._counter)


def wrap(integers: Tensor, dtype: dtypes.dtype, quantizer: Quantizer) -> Tensor:
    """A quantized tensor over the memory of ``integers``."""
    deferral.flush()
    return _retyped(integers, dtype, QuantizedStorage(integers.untyped_storage(), quantizer))


def integers_of(tensor: Tensor) -> Tensor:
    """A plain tensor over the memory of a quantized one."""
    return _retyped(tensor, dtypes.QUANTIZED[tensor.dtype], tensor.untyped_storage())


def along_axis(name: str, like: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    """Vectors with an element for each channel, in a shape that broadcasts to the tensor."""
    if not 0 <= axis < like.ndim:
        raise RuntimeError(f"{name}: axis must be in [0, {like.ndim}), got {axis}")
    for vector in vectors:
        if vector.shape != (like.shape[axis],):
            raise RuntimeError(
                f"{name}: axis {axis} of shape {like._impl.shape} needs {like.shape[axis]} scales "
                f"and zero points, got shape {vector._impl.shape}"
            )
    return [each.view(len(each), *[1] * (like.ndim - axis - 1)) for each in vectors]


def check_zero_points(name: str, zero_points: Tensor | int, least: int, most: int) -> None:
    found: list[Any] = [zero_points]
    if isinstance(zero_points, Tensor):
        found = [] if zero_points.is_meta else innermost(zero_points).reshape(-1).tolist()
    for each in (min(found), max(found)) if found else ():
        if not least <= each <= most:
            raise RuntimeError(f"{name}: a zero point must be in [{least}, {most}], got {each}")


def checked(name: str, like: Tensor, dtype: dtypes.dtype, given: Quantizer) -> Quantizer:
    """A quantizer for a tensor like this, with vectors of its own, in the usual dtypes."""
    if dtype not in dtypes.QUANTIZED:
        raise RuntimeError(f"{name}: dtype must be one of {list(dtypes.QUANTIZED)}, got {dtype}")
    (scale, zero_point, axis), limits = given, dtypes.iinfo(dtype)
    if axis is not None:
        along_axis(name, like, axis, scale, zero_point)
    check_zero_points(name, zero_point, limits.min, limits.max)
    if axis is None:
        return Quantizer(float(scale), int(zero_point))
    if not scale.is_floating_point():
        raise RuntimeError(f"{name}: scales must be floating point, got {scale.dtype}")
    kinds = widest_float(like.device), dtypes.int64
    if zero_point.is_floating_point():
        kinds = dtypes.float32, dtypes.float32
    return Quantizer(
        scale.detach().to(like.device, kinds[0], copy=True),
        zero_point.detach().to(like.device, kinds[1], copy=True),
        axis,
    )


def _operands(like: Tensor, quantizer: Quantizer) -> list[Tensor]:
    """The scales and zero points in float32, which is what PyTorch computes in."""
    scale, zero_point, axis = quantizer
    if axis is None:
        return [like.new_full((), each, dtype=dtypes.float32) for each in (scale, zero_point)]
    return along_axis("quantize", like, axis, scale.float(), zero_point.float())


@pointwise(
    "_quantize(Tensor self, Tensor scale, Tensor zero_point, ScalarType dtype, ScalarType wide)"
    " -> Tensor",
    promotion=NONE,
    in_place=False,
    derivative=CONSTANT,
)
def _quantize(
    self: Tensor, scale: Tensor, zero_point: Tensor, dtype: dtypes.dtype, wide: dtypes.dtype
) -> Tensor:
    limits = dtypes.iinfo(dtype)
    value = (self.to(wide) * (1 / scale).to(wide) + zero_point.to(wide)).float().round()
    is_below = value < limits.max  # the greatest int32 is no float32, so it cannot be a bound
    return where(is_below, where(is_below, value, 0).clamp_min(limits.min).to(dtype), limits.max)


@pointwise(
    "_dequantize(Tensor self, Tensor scale, Tensor zero_point) -> Tensor",
    promotion=NONE,
    in_place=False,
    derivative=CONSTANT,
)
def _dequantize(self: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    return (self.float() - zero_point) * scale


def rounded(values: Tensor, dtype: dtypes.dtype, quantizer: Quantizer) -> Tensor:
    """The plain integers that stand for float32 values."""
    # PyTorch rounds only once in this case, with a fused multiply-add, which decides near ties.
    is_fused = quantizer.axis is None and quantizer.zero_point and dtype.itemsize == 1
    wide = widest_float(values.device) if is_fused else dtypes.float32
    return _quantize(values, *_operands(values, quantizer), dtypes.QUANTIZED[dtype], wide)


def values_of(tensor: Tensor) -> Tensor:
    integers = integers_of(tensor)
    return _dequantize(integers, *_operands(integers, tensor._storage.quantizer))


def _check_input(name: str, self: Tensor) -> None:
    if self._impl.level:
        raise NotImplementedError(f"{name}: not implemented inside vmap; quantize the whole batch")
    if self.dtype is not dtypes.float32:
        raise RuntimeError(f"{name}: expected a float32 tensor, got {self.dtype}")


def _quantized(name: str, self: Tensor, dtype: dtypes.dtype, given: Quantizer) -> Tensor:
    _check_input(name, self)
    quantizer = checked(name, self, dtype, given)
    return wrap(rounded(self, dtype, quantizer), dtype, quantizer)


_FUNCTION: dict[str, Any] = {"variants": "function", "derivative": CONSTANT}


@composite(
    "quantize_per_tensor(Tensor self, float scale, SymInt zero_point, ScalarType dtype) -> Tensor",
    **_FUNCTION,
)
def quantize_per_tensor(self: Tensor, scale: float, zero_point: int, dtype: dtypes.dtype) -> Tensor:
    """A quantized tensor of ``round(self / scale + zero_point)``, clamped to the dtype's range."""
    return _quantized("quantize_per_tensor", self, dtype, Quantizer(scale, zero_point))


@composite(
    "quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis,"
    " ScalarType dtype) -> Tensor",
    **_FUNCTION,
)
def quantize_per_channel(
    self: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: dtypes.dtype
) -> Tensor:
    """``quantize_per_tensor`` with a scale and a zero point for each index along ``axis``."""
    return _quantized("quantize_per_channel", self, dtype, Quantizer(scales, zero_points, axis))


@composite(
    "quantize_per_tensor_dynamic(Tensor self, ScalarType dtype, bool reduce_range) -> Tensor",
    **_FUNCTION,
)
def quantize_per_tensor_dynamic(self: Tensor, dtype: dtypes.dtype, reduce_range: bool) -> Tensor:
    """``quantize_per_tensor`` so that the values and zero fill the range, or half of it."""
    name = "quantize_per_tensor_dynamic"
    if dtype is dtypes.float16:
        return self.to(dtype, copy=True)
    if dtype not in (dtypes.qint8, dtypes.quint8):
        raise RuntimeError(f"{name}: dtype must be qint8, quint8 or float16, got {dtype}")
    _check_input(name, self)
    if not self.numel():
        raise RuntimeError(f"{name}: an empty tensor has no range")
    low, high = min(self.min().item(), 0.0), max(self.max().item(), 0.0)
    if not math.isfinite(high - low):
        raise RuntimeError(f"{name}: the values must be finite, but span [{low}, {high}]")
    limits = dtypes.iinfo(dtype)
    least, most = limits.min >> reduce_range, limits.max >> reduce_range
    if (scale := (high - low) / (most - least)) < 1 / dtypes.finfo(dtypes.float32).max:
        return quantize_per_tensor(self, 0.1, most if least else 0, dtype)
    zero_point = round(least - low / scale)
    return quantize_per_tensor(self, max(scale, _LEAST_DYNAMIC_SCALE), zero_point, dtype)


@composite("dequantize.self(Tensor self) -> Tensor", derivative=CONSTANT)
def dequantize(self: Tensor) -> Tensor:
    """The float32 numbers that a quantized tensor stands for; or any other tensor's, copied."""
    return self.to(dtypes.float32, copy=True)


def _not_quantized(name: str, self: Tensor) -> NoReturn:
    raise NotImplementedError(f"{name}: expected a quantized tensor, got one of {self.dtype}")


@composite("int_repr(Tensor self) -> Tensor", derivative=CONSTANT)
def int_repr(self: Tensor) -> Tensor:
    """A copy of a quantized tensor's integers."""
    _not_quantized("int_repr", self)


def _quantizer(name: str, self: Tensor, has_axis: bool | None = None) -> Quantizer:
    if not isinstance(self, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(self).__name__}")
    if not self.is_quantized:
        _not_quantized(name, self)
    self.untyped_storage()  # a transform's wrapper has no quantizer either, and this says so
    quantizer: Quantizer = self._storage.quantizer
    if has_axis is (quantizer.axis is None):
        raise RuntimeError(f"{name}: not defined for a tensor of the scheme {quantizer.scheme}")
    return quantizer


@method
def qscheme(self: Tensor) -> quantizers.qscheme:
    """Whether a quantized tensor has one scale, or one for each channel."""
    return _quantizer("qscheme", self).scheme


@function
@method
def q_scale(input: Tensor) -> float:
    """The scale of a tensor that has one."""
    return float(_quantizer("q_scale", input, has_axis=False).scale)


@function
@method
def q_zero_point(input: Tensor) -> int:
    """The integer that stands for zero, in a tensor that has one scale."""
    return int(_quantizer("q_zero_point", input, has_axis=False).zero_point)


@function
@method
def q_per_channel_scales(input: Tensor) -> Tensor | Any:
    """The scale of each channel."""
    return _quantizer("q_per_channel_scales", input, has_axis=True).scale


@function
@method
def q_per_channel_zero_points(input: Tensor) -> Tensor | Any:
    """The zero point of each channel."""
    return _quantizer("q_per_channel_zero_points", input, has_axis=True).zero_point


@function
@method
def q_per_channel_axis(input: Tensor) -> int:
    """The dimension that numbers the channels."""
    return _quantizer("q_per_channel_axis", input, has_axis=True).axis or 0


def _is_quantized(self: Tensor) -> bool:
    """Whether the elements are integers that stand for real numbers."""
    return self._impl.dtype in dtypes.QUANTIZED


extend("is_quantized", property(_is_quantized))
