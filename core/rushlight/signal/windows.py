"""Window functions of ``M`` points, with SciPy's names.

A window is symmetric unless ``sym=False``, which makes it periodic, as spectral analysis wants: one
point longer, with the last left off.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TypedDict, Unpack

from rushlight.ops import tapers
from rushlight.ops.creation import arange, widest_float
from rushlight.tensors import devices, dtypes, strides
from rushlight.tensors.tensor import Tensor

__all__ = [
    *("bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine"),
    *("general_hamming", "hamming", "hann", "kaiser", "nuttall"),
]


class _Options(TypedDict, total=False):
    dtype: dtypes.dtype | None
    layout: strides.layout
    device: devices.device | str | None
    requires_grad: bool


def _placed(
    name: str,
    M: int,
    dtype: dtypes.dtype | None = None,
    layout: strides.layout = strides.strided,
    device: devices.device | str | None = None,
    requires_grad: bool = False,
    **unknown: object,
) -> tuple[dtypes.dtype, devices.device]:
    """Check what all windows take, and fill in the defaults."""
    if unknown:
        raise TypeError(f"{name}() got an unexpected keyword argument {next(iter(unknown))!r}")
    dtype = dtype or dtypes.get_default_dtype()
    if operator.index(M) < 0:
        raise ValueError(f"{name}: the length must not be negative, got M={M}")
    if layout is not strides.strided:
        raise ValueError(f"{name}: the layout must be strided, got {layout}")
    if dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"{name}: the dtype must be float32 or float64, got {dtype}")
    return dtype, devices.get_default_device() if device is None else devices.device(device)


def _sampled(name: str, curve: tapers.Curve, M: int, sym: bool, options: _Options) -> Tensor:
    window = tapers.window(name, curve, M, not sym, *_placed(name, M, **options))
    return window.requires_grad_(options.get("requires_grad", False))


def _reach(M: int, sym: bool) -> float:
    """The distance in samples from the centre to the first."""
    return (M - 1 if sym or M == 1 else M) / 2


def bartlett(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """A triangle, from 0 up to 1 and down again."""
    return _sampled("bartlett", tapers.triangle, M, sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """One period of ``0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)``."""
    return _sampled("blackman", tapers.blackman, M, sym, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """Half a period of a sine, whose zeros lie half a sample beyond the ends."""
    reach = _reach(M, sym)
    return _sampled(
        "cosine", lambda x: (x * (math.pi * reach / max(2 * reach + 1, 1))).cos(), M, sym, options
    )


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[_Options],
) -> Tensor:
    """``exp(-abs(n - center) / tau)`` at sample n. Only a periodic window takes a ``center``."""
    dtype, device = _placed("exponential", M, **options)
    if tau <= 0:
        raise ValueError(f"exponential: tau must be positive, got {tau}")
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no center; pass sym=False")
    samples = arange(M, dtype=widest_float(device), device=device)
    distance = (samples - (_reach(M, sym) if center is None else center)).abs()
    window: Tensor = (distance / -tau).exp().to(dtype)
    return window.requires_grad_(options.get("requires_grad", False))


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """A bell whose standard deviation is ``std`` samples."""
    if std <= 0:
        raise ValueError(f"gaussian: the standard deviation must be positive, got {std}")
    scale = _reach(M, sym) / std
    return _sampled("gaussian", lambda x: (-0.5 * (x * scale).square()).exp(), M, sym, options)


def general_cosine(
    M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[_Options]
) -> Tensor:
    """One period of ``a[0] - a[1] * cos(t) + a[2] * cos(2 * t)``, and so on."""
    if not isinstance(a, Iterable):
        raise TypeError(f"general_cosine: a must be a sequence of weights, got {a!r}")
    if not (weights := list(a)):
        raise ValueError("general_cosine: a must have at least one weight")
    return _sampled("general_cosine", tapers.cosines(*weights), M, sym, options)


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[_Options]
) -> Tensor:
    """One period of ``alpha - (1 - alpha) * cos(t)``."""
    return _sampled("general_hamming", tapers.cosines(alpha, 1 - alpha), M, sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """One period of ``0.54 - 0.46 * cos(t)``."""
    return _sampled("hamming", tapers.cosines(0.54, 0.46), M, sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """One period of a cosine, raised so that it starts at 0."""
    return _sampled("hann", tapers.cosines(0.5, 0.5), M, sym, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """``i0(beta * sqrt(1 - x ** 2)) / i0(beta)``, for ``x`` from -1 to 1."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must not be negative, got {beta}")
    return _sampled("kaiser", tapers.kaiser(beta), M, sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[_Options]) -> Tensor:
    """Nuttall's sum of four cosines, which has the lowest side lobes of any such sum."""
    curve = tapers.cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411)
    return _sampled("nuttall", curve, M, sym, options)
