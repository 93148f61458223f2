#!/usr/bin/env python3
"""Time Fourier transforms and special functions, beside PyTorch in one process.

    python signals.py [WORD ...]

The method is that of kernels.py.
"""

import kernels
import numpy as np

SPECIAL = "entr erfcx ndtr log_ndtr ndtri i0e i1 bessel_j0 bessel_y1 modified_bessel_k0 airy_ai"


def cases(library):
    """For each name, a function and what makes its arguments."""
    fft, special, rng = library.fft, library.special, np.random.default_rng(0)

    def uniform(*shape, high=1):
        return lambda: library.from_numpy(rng.random(shape, np.float32) * (high - 0.01) + 0.005)

    def waves(*shape):
        return lambda: library.view_as_complex(uniform(*shape, 2)())

    def spectra(x):
        return library.stft(x, 400, 160, window=window, return_complex=True)

    def convolve(x, y):
        return fft.irfft(fft.rfft(x, 4096) * fft.rfft(y, 4096))

    window, sound = library.hann_window(400), uniform(480_000)
    yield "fft 64", fft.fft, waves(64)
    yield "fft 256x1024", fft.fft, waves(256, 1024)
    yield "fft 1000000", fft.fft, waves(1_000_000)
    yield "fft2 16x256x256", fft.fft2, waves(16, 256, 256)
    yield "rfft 256x1000", fft.rfft, uniform(256, 1000)
    yield "irfft 256x513", fft.irfft, waves(256, 513)
    yield "fft convolution 64x2048", convolve, uniform(64, 2048), uniform(64, 2048)
    yield "stft 480000", spectra, sound
    yield (
        "istft 480000",
        lambda x: library.istft(x, 400, 160, window=window),
        lambda: spectra(sound()),
    )
    for name in SPECIAL.split():
        yield (
            f"special {name}",
            getattr(special, name),
            uniform(100_000, high=1 if name == "ndtri" else 10),
        )
    yield "special zeta", lambda q: special.zeta(2.5, q), uniform(20_000, high=10)
    for name in "chebyshev_polynomial_t", "legendre_polynomial_p":
        yield (
            f"special {name}",
            lambda x, name=name: getattr(special, name)(x, 12),
            uniform(100_000),
        )


if __name__ == "__main__":
    kernels.main("signals", cases)
