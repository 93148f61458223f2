"""The Fourier transforms, through SciPy's PocketFFT."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight import Tensor, get_num_threads
from rushlight.plugin import Shape

_NORMS = "backward", "ortho", "forward"  # of a forward transform, for each scaling
_LEAST_PER_THREAD = 1 << 15  # elements, for which waking one of SciPy's threads pays


def _run(name: str, out: Tensor, source: Tensor, dims: Shape, scaling: int, **options: Any) -> None:
    transform = getattr(importlib.import_module("scipy.fft"), name)
    norm = _NORMS[2 - scaling if name.startswith("i") else scaling]
    workers = max(1, min(get_num_threads(), out.numel() // _LEAST_PER_THREAD))
    target = out.numpy()
    result = transform(source.detach().numpy(), axes=dims, norm=norm, workers=workers, **options)
    if result.ctypes.data != target.ctypes.data or result.strides != target.strides:
        target[...] = result


def c2c(out: Tensor, self: Tensor, dims: Shape, scaling: int, inverse: bool) -> None:
    name = "ifftn" if inverse else "fftn"
    if self.is_complex():  # in place, so that SciPy need not allocate
        out.numpy()[...] = self.detach().numpy()
        _run(name, out, out, dims, scaling, overwrite_x=True)
    else:
        _run(name, out, self, dims, scaling)


def r2c(out: Tensor, self: Tensor, dims: Shape, scaling: int) -> None:
    _run("rfftn", out, self, dims, scaling)


def c2r(out: Tensor, self: Tensor, dims: Shape, scaling: int, length: int) -> None:
    _run("irfftn", out, self, dims, scaling, s=[out.shape[dim] for dim in dims])


KERNELS = {"prims.fft_c2c": c2c, "prims.fft_r2c": r2c, "prims.fft_c2r": c2r}
