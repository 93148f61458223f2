"""The window functions of signal processing."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.ops._declare import composite
from rushlight.ops.creation import OPTIONS, Device, DType, widest_float
from rushlight.ops.ranges import linspace
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

Curve = Callable[[Tensor], Tensor]

_LENGTH = "int window_length, bool periodic=True"


def window(
    name: str,
    curve: Curve,
    length: int,
    periodic: bool,
    dtype: DType,
    device: Device,
) -> Tensor:
    """Sample a curve from -1 to 1. A periodic window stops one step short of the end."""
    dtype = dtype or dtypes.get_default_dtype()
    if length < 0:
        raise RuntimeError(f"{name}: the length must not be negative, got {length}")
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, got {dtype}")
    x = linspace.call(-1, 1, length + periodic, dtype=widest_float(device), device=device)[:length]
    return x.new_ones(1, dtype=dtype) if length == 1 else curve(x).to(dtype)


def cosines(*weights: float) -> Curve:
    def curve(x: Tensor) -> Tensor:
        terms = [weight * (x * (k * math.pi)).cos() for k, weight in enumerate(weights)]
        return sum(terms[1:], terms[0])

    return curve


blackman = cosines(0.42, 0.5, 0.08)


def triangle(x: Tensor) -> Tensor:
    return 1 - x.abs()


def kaiser(beta: float) -> Curve:
    return lambda x: (beta * (1 - x * x).sqrt()).i0() / x.new_full((), beta).i0()


@composite(f"hann_window({_LENGTH}, {OPTIONS}) -> Tensor")
def hann_window(length: int, periodic: bool, dtype: DType, device: Device) -> Tensor:
    """One period of a cosine, raised so that it starts at 0."""
    return window("hann_window", cosines(0.5, 0.5), length, periodic, dtype, device)


@composite(f"hamming_window({_LENGTH}, float alpha=0.54, float beta=0.46, {OPTIONS}) -> Tensor")
def hamming_window(
    length: int, periodic: bool, alpha: float, beta: float, dtype: DType, device: Device
) -> Tensor:
    """One period of ``alpha - beta * cos(t)``."""
    return window("hamming_window", cosines(alpha, beta), length, periodic, dtype, device)


@composite(f"blackman_window({_LENGTH}, {OPTIONS}) -> Tensor")
def blackman_window(length: int, periodic: bool, dtype: DType, device: Device) -> Tensor:
    """One period of ``0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)``."""
    return window("blackman_window", blackman, length, periodic, dtype, device)


@composite(f"bartlett_window({_LENGTH}, {OPTIONS}) -> Tensor")
def bartlett_window(length: int, periodic: bool, dtype: DType, device: Device) -> Tensor:
    """A triangle, from 0 up to 1 and down again."""
    return window("bartlett_window", triangle, length, periodic, dtype, device)


@composite(f"kaiser_window({_LENGTH}, float beta=12.0, {OPTIONS}) -> Tensor")
def kaiser_window(length: int, periodic: bool, beta: float, dtype: DType, device: Device) -> Tensor:
    """``i0(beta * sqrt(1 - x ** 2)) / i0(beta)``, for ``x`` from -1 to 1."""
    return window("kaiser_window", kaiser(beta), length, periodic, dtype, device)
