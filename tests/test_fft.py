"""What the operator table does not show of the Fourier transforms."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.autograd import gradcheck, gradgradcheck

X = np.random.default_rng(0).normal(size=(3, 8))


def lowpass(x):
    spectrum = rl.fft.rfft(x, n=9) * (rl.fft.rfftfreq(9, dtype=x.dtype) < 0.3)
    return rl.fft.fftshift(rl.fft.irfft(spectrum, n=9), -1) + rl.special.ndtr(x).sum(-1, True)


def test_the_modules_and_scipy_load_on_first_use(run_python):
    code = """
        import sys, rushlight
        names = "rushlight.fft", "rushlight.special", "rushlight.signal", "scipy"
        rushlight.ones(2) + 1
        print([name for name in names if name in sys.modules])
        print(rushlight.ops.aten.fft_fft(rushlight.ops.aten.special_ndtr(rushlight.zeros(2))))
    """
    assert run_python(code).splitlines() == ["[]", "tensor([1.+0.j, 0.+0.j])"]


def test_the_phase_of_a_negative_mean_is_pi():
    assert rl.fft.fft(-rl.ones(4)).angle()[0].item() == pytest.approx(np.pi)


def test_a_large_batch_is_right_on_several_threads():
    x = np.random.default_rng(0).normal(size=(64, 2050)).view(complex)
    np.testing.assert_allclose(rl.fft.fft(rl.from_numpy(x).T, dim=0).T.numpy(), np.fft.fft(x))


@pytest.mark.parametrize(
    "transform",
    [
        rl.compile,
        rl.vmap,
        rl.fx.symbolic_trace,
        lambda f: rl.jit.trace(f, rl.ones(3, 8, dtype=rl.float64)),
    ],
    ids=["compile", "vmap", "fx", "jit"],
)
def test_a_transformed_function_gives_the_same_values_and_gradients(transform):
    found = []
    for function in (lowpass, transform(lowpass)):
        result = function(x := rl.tensor(X, requires_grad=True))
        found.append([result.tolist(), rl.autograd.grad(result.square().sum(), x)[0].tolist()])
    for expected, got in zip(*found, strict=True):
        np.testing.assert_allclose(got, expected)


def test_a_round_trip_through_spectra_has_two_derivatives_for_signal_and_window():
    def filtered(x, window):
        spectra = rl.stft(x, 4, 2, window=window, return_complex=True)
        return rl.istft(spectra * spectra.abs(), 4, 2, window=window)

    inputs = rl.tensor(X[0], requires_grad=True), rl.tensor(3 + X[1, :4], requires_grad=True)
    assert gradcheck(filtered, inputs) and gradgradcheck(filtered, inputs)


def test_autocast_widens_what_a_transform_would_refuse():
    with rl.autocast("cpu"):
        assert rl.fft.rfft(rl.ones(2, 2) @ rl.ones(2, 2)).dtype is rl.complex64


def test_a_length_beyond_the_frames_is_filled_with_zeros_and_a_warning():
    spectra = rl.stft(rl.ones(8), 4, 2, window=rl.ones(4), return_complex=True)
    with pytest.warns(UserWarning, match="2 samples before"):
        signal = rl.istft(spectra, 4, 2, window=rl.ones(4), length=12)
    assert signal.tolist() == [1] * 10 + [0] * 2
