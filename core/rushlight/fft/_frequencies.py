"""The frequency of each entry of a spectrum, and the orders in which the entries may stand."""

from __future__ import annotations

import math

from rushlight.ops._declare import composite
from rushlight.ops.creation import OPTIONS, Device, DType, arange, widest_float
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, wrap_dim
from rushlight.tensors.tensor import Tensor


def _frequencies(name: str, n: int, d: float, dtype: DType, device: Device) -> Tensor:
    dtype = dtype or dtypes.get_default_dtype()
    if n < 0:
        raise RuntimeError(f"{name}: the number of points must not be negative, got {n}")
    if not (dtype.is_floating_point or dtype.is_complex):
        raise RuntimeError(f"{name}: expected a floating-point or complex dtype, got {dtype}")
    cycles: Tensor = arange(n // 2 + 1 if name == "rfftfreq" else n, device=device)
    if name == "fftfreq":
        cycles = cycles.where(2 * cycles < n, cycles - n)
    return (cycles.to(widest_float(device)) * (1 / (n * d) if n * d else math.inf)).to(dtype)


@composite(f"fft_fftfreq(int n, float d=1.0, {OPTIONS}) -> Tensor", variants="")
def fftfreq(n: int, d: float, dtype: DType, device: Device) -> Tensor:
    """The frequencies of ``fft`` for ``n`` points that are ``d`` apart: 0 up, then the negative."""
    return _frequencies("fftfreq", n, d, dtype, device)


@composite(f"fft_rfftfreq(int n, float d=1.0, {OPTIONS}) -> Tensor", variants="")
def rfftfreq(n: int, d: float, dtype: DType, device: Device) -> Tensor:
    """The frequencies of ``rfft`` for ``n`` points that are ``d`` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, x: Tensor, given: Shape | None, sign: int) -> Tensor:
    dims = range(x.ndim) if given is None else [wrap_dim(name, dim, x.ndim) for dim in given]
    if not (dims and x.ndim):
        return x.clone()
    return x.roll([sign * (x.shape[dim] // 2) for dim in dims], list(dims))


@composite("fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", variants="")
def fftshift(self: Tensor, dim: Shape | None) -> Tensor:
    """Put the frequencies in rising order, zero in the middle; by default in all dimensions."""
    return _shifted("fftshift", self, dim, 1)


@composite("fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", variants="")
def ifftshift(self: Tensor, dim: Shape | None) -> Tensor:
    """The inverse of ``fftshift``."""
    return _shifted("ifftshift", self, dim, -1)
