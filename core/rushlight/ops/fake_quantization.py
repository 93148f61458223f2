"""Rounding floats as quantization would, with a gradient that passes straight through."""

from __future__ import annotations

from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.ops.quantization import along_axis, check_zero_points
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

_BOUNDS = "int quant_min, int quant_max) -> Tensor"


def _level(self: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The integer, before it is clamped."""
    steps = self * (1 / scale).to(self.dtype)
    if zero_point.is_floating_point():
        return (steps + zero_point.to(self.dtype)).round()
    return steps.round() + zero_point.to(self.dtype)


def _passed(
    grad: Tensor, self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int
) -> Tensor:
    level = _level(self, scale, zero_point)
    return where((level >= quant_min) & (level <= quant_max), grad, 0)


@pointwise(
    f"_fake_quantize(Tensor self, Tensor scale, Tensor zero_point, {_BOUNDS}",
    backward={"self": _passed},
    node="FakeQuantizeBackward0",
    keep=("scale", "zero_point"),
    accepts=FLOATING,
    in_place=False,
)
def _fake_quantize(
    self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int
) -> Tensor:
    level = _level(self, scale, zero_point).clamp(quant_min, quant_max)
    return (level - zero_point.to(self.dtype)) * scale.to(self.dtype)


def _check(name: str, self: Tensor, zero_point: Tensor | int, least: int, most: int) -> None:
    if not self.is_floating_point():
        raise NotImplementedError(f"{name}: not implemented for {self.dtype}")
    if least > most:
        raise RuntimeError(f"{name}: quant_min {least} must not exceed quant_max {most}")
    if not (isinstance(zero_point, Tensor) and zero_point.is_floating_point()):
        check_zero_points(name, zero_point, least, most)


@composite(
    "fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point,"
    f" {_BOUNDS}",
    variants="function",
)
def _with_tensors(
    self: Tensor, scale: Tensor, zero_point: Tensor, quant_min: int, quant_max: int
) -> Tensor:
    """Round to the nearest multiple of ``scale`` whose integer is within the bounds.

    The gradient is 1 where nothing was clamped, and else 0.
    """
    name = "fake_quantize_per_tensor_affine"
    if not scale.numel() == zero_point.numel() == 1:
        raise RuntimeError(
            f"{name}: expected one scale and one zero point, got {scale._impl}, {zero_point._impl}"
        )
    _check(name, self, quant_min, quant_min, quant_max)  # as in PyTorch, no tensor is read
    scale, zero_point = scale.detach().float().view(()), zero_point.detach().view(())
    return _fake_quantize(self, scale, zero_point, quant_min, quant_max)


@composite(
    f"fake_quantize_per_tensor_affine(Tensor self, float scale, SymInt zero_point, {_BOUNDS}",
    variants="function",
)
def fake_quantize_per_tensor_affine(
    self: Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Tensor:
    """The same, with numbers for the scale and the zero point."""
    _check("fake_quantize_per_tensor_affine", self, zero_point, quant_min, quant_max)
    step = self.new_full((), scale, dtype=dtypes.float32)
    zero = self.new_full((), zero_point, dtype=dtypes.int64)
    return _fake_quantize(self, step, zero, quant_min, quant_max)


@composite(
    "fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, int axis,"
    f" {_BOUNDS}",
    variants="function",
)
def fake_quantize_per_channel_affine(
    self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """``fake_quantize_per_tensor_affine``, with a scale for each index along ``axis``."""
    name = "fake_quantize_per_channel_affine"
    vectors = along_axis(name, self, axis, scale.detach().float(), zero_point.detach())
    _check(name, self, zero_point, quant_min, quant_max)
    return _fake_quantize(self, *vectors, quant_min, quant_max)
