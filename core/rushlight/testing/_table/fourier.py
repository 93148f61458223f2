"""Rows for the Fourier transforms: the library operators, ``rushlight.fft``, and ``stft``."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import cast
from rushlight.testing._table.row import (
    CLOSE,
    COMPLEX,
    ONCE,
    Array,
    DType,
    Make,
    Row,
    Samples,
    Tolerance,
    call,
)

_REAL = dtypes.float32, dtypes.float64
_NEAR = Tolerance(16, floor=8)  # sums of a few dozen terms of about 2
_FORWARD = "backward", "ortho", "forward"  # NumPy's norm for each scaling
_INVERSE = _FORWARD[::-1]
_CASES = ((3, 4), (-1,), 0), ((5, 2), (-2,), 1), ((2, 3, 5), (-1, -3), 2), ((0, 3), (-1,), 0)


def _c2c(x: Array, dims: tuple[int, ...], scaling: int, inverse: bool) -> Array:
    transform, norms = (np.fft.ifftn, _INVERSE) if inverse else (np.fft.fftn, _FORWARD)
    return transform(x, axes=dims, norm=norms[scaling])  # type: ignore[arg-type]


def _r2c(x: Array, dims: tuple[int, ...], scaling: int) -> Array:
    return np.fft.rfftn(x, axes=dims, norm=_FORWARD[scaling])  # type: ignore[arg-type]


def _c2r(x: Array, dims: tuple[int, ...], scaling: int, length: int) -> Array:
    sizes = [*[x.shape[dim] for dim in dims[:-1]], length]
    return np.fft.irfftn(x, sizes, dims, _INVERSE[scaling])  # type: ignore[arg-type]


def _c2c_samples(make: Make) -> Samples:
    for number, (shape, dims, scaling) in enumerate(_CASES):
        yield call(make(*shape), dims, scaling, number == 1)
    yield call(make(3, 4), (0,), 0, False).raises(RuntimeError)


def _r2c_samples(make: Make) -> Samples:
    return [call(make(*shape), dims, scaling) for shape, dims, scaling in _CASES]


def _c2r_samples(make: Make) -> Samples:
    for number, (shape, dims, scaling) in enumerate(_CASES):
        yield call(make(*shape), dims, scaling, 2 * shape[dims[-1]] - 2 + number % 2)
    yield call(make(3), (-1,), 0, 8).raises(RuntimeError)


def _transform(kind: str, suffix: str) -> Row:
    """NumPy has the Hermitian transforms in one dimension only, so all come from their mirrors."""
    mirror = {"hfft": "irfft", "ihfft": "rfft"}.get(kind)
    function = getattr(np.fft, (mirror or kind) + suffix)

    def reference(x: Array, size: Any = None, dim: Any = None, norm: str = "backward") -> Array:
        where = [size] if dim is None else [size, dim]
        x = x.astype(complex if x.dtype.kind == "c" else float)
        if mirror is None:
            return function(x, *where, norm=norm)
        return function(x.conj(), *where, norm=_INVERSE[_FORWARD.index(norm)]).conj()

    def samples(make: Make) -> Samples:
        yield call(make(2, 3, 4)).plainly()
        size, dim = ((2, 5), (2, 0)) if suffix else (5, 0)
        yield call(make(2, 2, 3), size, dim, norm="ortho").plainly()
        yield call(make(2, 3), norm="forward").plainly()
        yield call(make(2, 3), norm="neither").raises(RuntimeError)
        yield call(make(2, 3), (2, 0) if suffix else 0).raises(RuntimeError)

    is_real = kind in ("rfft", "ihfft")
    accepts = (dtypes.int32, *_REAL, *(() if is_real else COMPLEX))
    sharpest = dtypes.float64 if is_real else dtypes.complex128
    tried = (dtypes.int32, dtypes.float16, dtypes.float32, dtypes.complex64, sharpest)
    options: dict[str, Any] = {"accepts": accepts, "dtypes": ONCE if suffix else tried}
    return Row(f"fft.{kind}{suffix}", reference, samples, tolerance=_NEAR, **options)


def _frequencies(name: str) -> Row:
    def samples(make: Make) -> Samples:
        where = {"dtype": make.dtype, "device": make.device}
        yield from [call(6, **where), call(5, 0.25, **where), call(1, **where)]
        yield call(-1, **where).raises(RuntimeError)

    def reference(*args: Any, dtype: DType) -> Array:
        return cast(getattr(np.fft, name)(*args), dtype)

    return Row(f"fft.{name}", reference, samples, dtypes=ONCE, tolerance=CLOSE)


def _shifts(make: Make) -> Samples:
    return [call(make(3, 4)).plainly(), call(make(2, 5), -1).plainly(), call(make(0)).plainly()]


def _stft(x: Array, n_fft: int, hop: int, width: int, window: Array, **options: Any) -> Array:
    half, margin = n_fft // 2, n_fft - width
    if options.get("center", True):
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(half, half)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[..., ::hop, :]
    frames = frames * np.pad(window, (margin // 2, margin - margin // 2))
    spectra = np.fft.fft(frames, norm="ortho" if options.get("normalized") else None)
    return spectra.mT if x.dtype.kind == "c" else spectra.mT[..., : half + 1, :]


def _signals(make: Make) -> Samples:
    def window(width: int) -> Array:
        return make(width, low=0.5, high=1, dtype=make.dtype.to_real())

    yield call(make(12), 4, 2, 4, window(4), return_complex=True).plainly()
    options = {"center": False, "normalized": True, "return_complex": True}
    yield call(make(2, 11), 5, 3, 2, window(2), **options).plainly()
    yield call(make(3), 4, 2, 4, window(4), **options).raises(RuntimeError)
    yield call(make(12), 4, 2, 4, window(3), **options).raises(RuntimeError)


def _istft(x: Array, n_fft: int, hop: int, width: int, window: Array, length: int) -> Array:
    frames, count = np.fft.irfft(x.mT, n_fft) * window, x.shape[-1]
    total, weights = np.zeros((*x.shape[:-2], n_fft + hop * count)), np.zeros(n_fft + hop * count)
    for frame in range(count):
        total[..., hop * frame : hop * frame + n_fft] += frames[..., frame, :]
        weights[hop * frame : hop * frame + n_fft] += window**2
    kept = slice(n_fft // 2, n_fft // 2 + length)
    return total[..., kept] / weights[kept]


def _spectra(make: Make) -> Samples:
    window = make(4, low=0.5, high=1, dtype=make.dtype.to_real())
    yield call(make(2, 3, 4), 4, 2, 4, window, length=7).plainly()
    yield call(make(2, 4), 4, 2, 4, window).raises(RuntimeError)
    yield call(make(3, 4), 4, 2, 4, window * 0).raises(RuntimeError).reading()


_EITHER: dict[str, Any] = {"dtypes": (*_REAL, *COMPLEX), "tolerance": _NEAR}
ROWS = [
    Row("prims.fft_c2c", _c2c, _c2c_samples, **_EITHER),
    Row("prims.fft_r2c", _r2c, _r2c_samples, accepts=_REAL, **_EITHER),
    Row("prims.fft_c2r", _c2r, _c2r_samples, accepts=COMPLEX, **_EITHER),
    *[
        _transform(kind, suffix)
        for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for suffix in ("", "2", "n")
    ],
    _frequencies("fftfreq"),
    _frequencies("rfftfreq"),
    Row("fft.fftshift", np.fft.fftshift, _shifts, dtypes=ONCE),
    Row("fft.ifftshift", np.fft.ifftshift, _shifts, dtypes=ONCE),
    Row("stft", _stft, _signals, dtypes=(*_REAL, dtypes.complex64), tolerance=_NEAR),
    Row("istft", _istft, _spectra, dtypes=COMPLEX, tolerance=_NEAR),
]
