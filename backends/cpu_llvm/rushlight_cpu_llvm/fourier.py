"""The Fourier transforms, through SciPy's PocketFFT."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight import Tensor, get_num_threads

Shape = tuple[int, ...]
Fill = Callable[..., None]

_NORMS = "backward", "ortho", "forward"  # of a forward transform, for each scaling
_LEAST_PER_THREAD = 1 << 15  # elements, for which waking one of SciPy's threads pays


def _bound(
    name: str, operand: Tensor, dims: Shape, scaling: int, length: int | None = None
) -> Callable[..., Any]:
    """SciPy's function, with all but the array given."""
    scipy_fft = importlib.import_module("scipy.fft")
    options: dict[str, Any] = {
        "norm": _NORMS[2 - scaling if name.startswith("i") else scaling],
        "workers": max(1, min(get_num_threads(), operand.numel() // _LEAST_PER_THREAD)),
    }
    if len(dims) == 1:  # these take less time over their arguments
        return functools.partial(getattr(scipy_fft, name), n=length, axis=dims[0], **options)
    sizes = length and [*[operand.shape[dim] for dim in dims[:-1]], length]
    return functools.partial(getattr(scipy_fft, f"{name}n"), s=sizes, axes=dims, **options)


def _storing(transform: Callable[..., Any]) -> Fill:
    return lambda out, self, *_: np.copyto(out.numpy(), transform(self.detach().numpy()))


def plan_c2c(self: Tensor, dims: Shape, scaling: int, inverse: bool) -> Fill:
    transform = _bound("ifft" if inverse else "fft", self, dims, scaling)

    def in_place(out: Tensor, self: Tensor, *_: Any) -> None:
        """So that SciPy need not allocate."""
        np.copyto(target := out.numpy(), self.detach().numpy())
        if not np.may_share_memory(result := transform(target, overwrite_x=True), target):
            np.copyto(target, result)

    def of_real(out: Tensor, self: Tensor, *_: Any) -> None:
        # SciPy gives the real entries an imaginary part of -0, which would turn their angle.
        np.add(transform(self.detach().numpy()), 0, out=out.numpy())

    return in_place if self.is_complex() else of_real


def plan_r2c(self: Tensor, dims: Shape, scaling: int) -> Fill:
    return _storing(_bound("rfft", self, dims, scaling))


def plan_c2r(self: Tensor, dims: Shape, scaling: int, length: int) -> Fill:
    return _storing(_bound("irfft", self, dims, scaling, length))


PLANNERS: dict[str, Callable[..., Fill]] = {
    "prims.fft_c2c": plan_c2c,
    "prims.fft_r2c": plan_r2c,
    "prims.fft_c2r": plan_c2r,
}
