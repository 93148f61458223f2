"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch.warning import warn
from rushlight.ops import fourier, prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops.complex_parts import view_as_real
from rushlight.ops.padding import constant_pad_nd, pad_from_within
from rushlight.ops.reshaping import overlap_add
from rushlight.tensors.tensor import Tensor

_FRAMES = "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
_LAST = (-1,)


def _framing(
    name: str, x: Tensor, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The step between frames, the window's own length, and the window in the middle of a frame."""
    hop, width = n_fft // 4 if hop is None else hop, n_fft if width is None else width
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected 0 < hop_length and 0 < win_length <= n_fft, got hop_length={hop}, "
            f"win_length={width} and n_fft={n_fft}"
        )
    if window is None:
        warn(f"{name}: with no window the frames are rectangular, and leak; try hann_window")
        window = x.new_ones(width, dtype=x.dtype.to_real())
    if window.shape != (width,) or window.device != x.device:
        raise RuntimeError(
            f"{name}: expected a window of shape ({width},) on {x.device}, got "
            f"{tuple(window.shape)} on {window.device}"
        )
    margin = n_fft - width
    return hop, width, _padded(window, margin // 2, margin - margin // 2)


def _padded(x: Tensor, before: int, after: int, mode: str = "constant") -> Tensor:
    if mode == "constant":
        return constant_pad_nd(x, (before, after)) if before or after else x
    return pad_from_within(x.unsqueeze(0), (before, after), mode).squeeze(0)


@composite(
    f"stft({_FRAMES}, bool center=True, str pad_mode='reflect', bool normalized=False, "
    "bool? onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Tensor"
)
def stft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    pad_mode: str,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    """The spectra of windowed frames of a signal or a batch, as ``(frequencies, frames)``.

    With ``center`` the signal is padded, so that frame t has its middle at ``t * hop_length``.
    Without, the frame starts there; or with ``align_to_window`` the window in it does.
    """
    if self.ndim not in (1, 2) or not (self.is_floating_point() or self.is_complex()):
        raise RuntimeError(f"stft: expected 1 or 2 dimensions of floats, got {self._impl}")
    hop, width, window = _framing("stft", self, n_fft, hop_length, win_length, window)
    is_complex = self.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: for a real signal return_complex must be given; pass True")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal or window has no one-sided spectrum")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    signal = _padded(self, n_fft // 2, n_fft // 2, pad_mode) if center else self
    if n_fft > signal.shape[-1]:
        raise RuntimeError(f"stft: n_fft={n_fft} exceeds the signal's {signal.shape[-1]} samples")
    if align_to_window:
        signal = _padded(signal, (n_fft - width) // 2, (n_fft - width + 1) // 2, pad_mode)
    frames = signal.unfold(-1, n_fft, hop) * window
    if not (is_complex or frames.dtype in fourier.COMPLEX_OF):
        raise RuntimeError(f"stft: {frames.dtype} is not supported; convert with .float()")
    if is_complex or onesided is False:
        spectra: Tensor = fourier.c2c(frames, _LAST, int(normalized), False).mT
    else:
        spectra = fourier.r2c(frames, _LAST, int(normalized)).mT
    if return_complex is False:
        warn("stft: return_complex=False is deprecated; use view_as_real on the complex result")
        return view_as_real(spectra)
    return spectra


@pointwise("_covered(Tensor self) -> Tensor", variants="", in_place=False, derivative=CONSTANT)
def _covered(self: Tensor) -> Tensor:
    """Ones, for sums of the squared window that can be divided by."""
    message = "the windows of istft leave samples uncovered; use a shorter hop or a wider window"
    return prims.check(self._full_like(1), ~(self < 1e-11), "RuntimeError", message)


@composite(
    f"istft({_FRAMES}, bool center=True, bool normalized=False, bool? onesided=None, "
    "int? length=None, bool return_complex=False) -> Tensor"
)
def istft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    """The signal whose ``stft`` is nearest to these spectra, cut or padded to ``length``."""
    if self.ndim not in (2, 3) or not self.is_complex() or not self.numel():
        raise RuntimeError(f"istft: expected complex spectra as stft gives them, got {self._impl}")
    hop, width, window = _framing("istft", self, n_fft, hop_length, win_length, window)
    bins, count = self.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {bins} frequencies do not fit n_fft={n_fft} and {onesided=}")
    if hop > width:
        raise RuntimeError(f"istft: hop_length={hop} must not exceed win_length={width}")
    if (onesided and return_complex) or (window.is_complex() and not return_complex):
        raise RuntimeError(
            "istft: a complex window needs return_complex=True, and that needs both sides"
        )
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    length = total - 2 * start if length is None else length
    if length < 1:
        raise RuntimeError(f"istft: the signal must have samples, got a length of {length}")

    scaling = 1 if normalized else 2
    if return_complex:
        frames = fourier.c2c(self.mT, _LAST, scaling, True)
    else:
        frames = fourier.c2r(self.mT[..., : n_fft // 2 + 1], _LAST, scaling, n_fft)
    kept = slice(start, start + length)
    sums = overlap_add(frames * window, (*self.shape[:-2], total), -1, hop)[..., kept]
    weights = overlap_add((window * window).expand(count, n_fft), (total,), -1, hop)[kept]
    if missing := length - len(weights):
        warn(f"istft: the frames end {missing} samples before length={length}; those are zero")
    return _padded(sums / (weights * _covered(weights.abs())), 0, missing)
