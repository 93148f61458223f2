"""Functions that are built from the primitives stay accurate over their whole range."""

import numpy as np
import pytest
from scipy import special

import rushlight as rl

DTYPES = [np.float32, np.float64]


def magnitudes(dtype):
    limits = np.finfo(dtype)
    wide = np.geomspace(float(limits.tiny), float(limits.max) / 2, 3000)
    return np.concatenate([wide, np.linspace(0.001, 30, 9000), np.linspace(30, 720, 3000)])


def both_signs(dtype):
    return np.concatenate([magnitudes(dtype), -magnitudes(dtype)])


def within_one(dtype):
    small = np.geomspace(float(np.finfo(dtype).eps), 1, 3000)
    return np.concatenate([1 - small, small - 1, np.linspace(-1, 1, 4001), small**4])


def negative(dtype):
    return np.linspace(-30, 0, 9001)[:-1] + 1e-4


def moderate(dtype):
    return np.concatenate([np.geomspace(1e-30, 1e7, 3000), np.linspace(0.001, 30, 9000)])


def chances(dtype):
    return np.concatenate([magnitudes(dtype)[:1500], abs(within_one(dtype))])


def eighths(dtype):
    """These square exactly, which SciPy needs if it is to be accurate in the tails."""
    return np.arange(-300, 300) / 8


def normal_tail(x):
    return special.erfcx(x / np.sqrt(2)) * np.exp(-x * x / 2) / 2


def ndtr(x):
    return np.where(x > 0, 1 - normal_tail(abs(x)), normal_tail(abs(x)))


def log_ndtr(x):
    return np.where(x > 0, np.log1p(-normal_tail(abs(x))), special.log_ndtr(x))


def wave(function, reference, order):
    """Scaled so that the error is relative to the amplitude."""
    return (
        lambda x: function(x) * (1 + x).sqrt(),
        lambda x: reference(order, x) * np.sqrt(1 + x),
    )


def polygamma(n):
    return lambda x: rl.polygamma(n, x), lambda x: special.polygamma(n, x)


def assert_within(ulps, got, want, dtype, floor=0):
    limits = np.finfo(dtype)
    with np.errstate(over="ignore"):
        want = np.where(np.isinf(want.astype(dtype)), want * np.inf, want)
    rtol = ulps * float(limits.eps)
    np.testing.assert_allclose(got.numpy(), want, rtol, rtol * floor + float(limits.tiny))


# The function, its reference, the arguments, and the error allowed: in units of eps, relative to
# the result plus a floor. SciPy's own error sets the widest of these.
CASES = {
    "tan": (rl.tan, np.tan, both_signs, 4, 0),
    "asin": (rl.asin, np.arcsin, within_one, 4, 0),
    "acos": (rl.acos, np.arccos, within_one, 4, 0),
    "atan": (rl.atan, np.arctan, both_signs, 4, 0),
    "sinh": (rl.sinh, np.sinh, both_signs, 4, 0),
    "cosh": (rl.cosh, np.cosh, both_signs, 4, 0),
    "asinh": (rl.asinh, np.arcsinh, both_signs, 4, 0),
    "acosh": (rl.acosh, np.arccosh, both_signs, 4, 0),
    "atanh": (rl.atanh, np.arctanh, within_one, 4, 0),
    "log2": (rl.log2, np.log2, both_signs, 4, 0),
    "log10": (rl.log10, np.log10, both_signs, 4, 0),
    "exp2": (rl.exp2, np.exp2, both_signs, 4, 0),
    "erfinv": (rl.erfinv, special.erfinv, within_one, 4, 0),
    "i0": (rl.i0, lambda x: special.i0e(x) * np.exp(x / 2) * np.exp(x / 2), magnitudes, 12, 0),
    "lgamma": (rl.lgamma, special.gammaln, magnitudes, 8, 0.25),
    "lgamma, reflected": (rl.lgamma, special.gammaln, negative, 16, 1),
    "digamma": (rl.digamma, special.digamma, magnitudes, 8, 0.01),
    "digamma, reflected": (rl.digamma, special.digamma, negative, 4096, 1),
    "trigamma": (*polygamma(1), magnitudes, 8, 0),
    "polygamma 2, reflected": (*polygamma(2), negative, 32, 10),
    "polygamma 9": (*polygamma(9), magnitudes, 32, 1e-20),
    "erfcx": (rl.special.erfcx, special.erfcx, magnitudes, 8, 0),
    "erfcx, both sides": (rl.special.erfcx, special.erfcx, eighths, 8, 0),
    "ndtr": (rl.special.ndtr, ndtr, eighths, 8, 0),
    "log_ndtr": (rl.special.log_ndtr, log_ndtr, eighths, 8, 0),
    "log_ndtr, far left": (rl.special.log_ndtr, log_ndtr, lambda t: -magnitudes(t), 8, 0),
    "ndtri": (rl.special.ndtri, special.ndtri, chances, 8, 0),
    "i0e": (rl.special.i0e, special.i0e, both_signs, 12, 0),
    "i1": (rl.special.i1, special.i1, eighths, 12, 0),
    "i1e": (rl.special.i1e, special.i1e, both_signs, 12, 0),
    "k0": (rl.special.modified_bessel_k0, special.k0, magnitudes, 8, 0),
    "k1": (rl.special.modified_bessel_k1, special.k1, magnitudes, 8, 0),
    "k0e": (rl.special.scaled_modified_bessel_k0, special.k0e, magnitudes, 8, 0),
    "k1e": (rl.special.scaled_modified_bessel_k1, special.k1e, magnitudes, 8, 0),
    "j0": (*wave(rl.special.bessel_j0, special.jv, 0), moderate, 12, 1),
    "j1": (*wave(rl.special.bessel_j1, special.jv, 1), moderate, 12, 1),
    "y0": (*wave(rl.special.bessel_y0, special.yv, 0), moderate, 12, 1),
    "y1": (*wave(rl.special.bessel_y1, special.yv, 1), moderate, 12, 1),
    "airy_ai": (rl.special.airy_ai, lambda x: special.airy(x)[0], eighths, 128, 0.25),
    "zeta": (lambda q: rl.special.zeta(2.5, q), lambda q: special.zeta(2.5, q), moderate, 8, 0),
    "zeta, reflected": (
        lambda q: rl.special.zeta(4, q),
        lambda q: special.zeta(4, q),
        negative,
        16,
        0,
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_a_function_is_accurate_throughout(name, dtype):
    function, reference, arguments, ulps, floor = CASES[name]
    x = arguments(dtype).astype(dtype)
    assert_within(ulps, function(rl.from_numpy(x)), reference(x.astype(float)), dtype, floor)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("function", "reference"), [(rl.igamma, special.gammainc), (rl.igammac, special.gammaincc)]
)
def test_both_tails_of_the_gamma_distribution_are_accurate(function, reference, dtype):
    a = np.concatenate([np.geomspace(1e-8, 1e5, 150), np.linspace(0.1, 30, 150)])[:, None]
    near = a + np.sqrt(a) * np.linspace(-6, 6, 40)
    x = np.hstack([a * np.geomspace(0.01, 10, 90), abs(near), 0 * a + np.geomspace(1e-3, 40, 90)])
    a, x = np.broadcast_to(a, x.shape).astype(dtype), x.astype(dtype)
    want = reference(a.astype(float), x.astype(float))
    kept = want > 1e-10
    got = function(rl.from_numpy(a[kept]), rl.from_numpy(x[kept]))
    assert_within(256 if dtype is np.float32 else 2048, got, want[kept], dtype)


def test_the_incomplete_gamma_function_has_a_slope_only_in_its_second_argument():
    a, x = rl.tensor([0.5, 3.0], requires_grad=True), rl.tensor([1.0, 2.0], requires_grad=True)
    (slope,) = rl.autograd.grad(rl.igamma(a, x).sum(), x)
    np.testing.assert_allclose(slope.tolist(), [np.exp(-1) / np.sqrt(np.pi), 2 * np.exp(-2)], 1e-5)
    with pytest.raises(NotImplementedError, match="first argument"):
        rl.igamma(a, x).sum().backward()


def test_zeta_has_a_slope_only_in_its_second_argument():
    s, q = rl.tensor([2.0, 3.5], requires_grad=True), rl.tensor([1.0, 0.25], requires_grad=True)
    (slope,) = rl.autograd.grad(rl.special.zeta(s, q).sum(), q)
    expected = [-2 * special.zeta(3, 1), -3.5 * special.zeta(4.5, 0.25)]
    np.testing.assert_allclose(slope.tolist(), expected, 1e-5)
    with pytest.raises(NotImplementedError, match="first argument"):
        rl.special.zeta(s, q).sum().backward()


def test_the_slope_of_log_ndtr_holds_far_to_the_left():
    x = rl.tensor([-1e4, -1e15], requires_grad=True)
    rl.special.log_ndtr(x).sum().backward()
    np.testing.assert_allclose(x.grad.tolist(), [1e4, 1e15], 1e-6)


def test_a_polynomial_of_great_degree_is_computed_or_refused():
    x = rl.tensor([-1.0, 0.5, 1.0], dtype=rl.float64)
    np.testing.assert_allclose(rl.special.chebyshev_polynomial_t(x, 6 * 10**9).tolist(), 1)
    got = rl.special.legendre_polynomial_p(x, 1001)
    np.testing.assert_allclose(got.tolist(), special.eval_legendre(1001, x.numpy()))
    with pytest.raises(ValueError, match="degree must be at most"):
        rl.special.legendre_polynomial_p(x, 10**15)


@pytest.mark.parametrize("transform", [rl.vmap, rl.compile])
def test_a_polynomial_whose_degrees_are_read_can_be_transformed(transform):
    x, n = rl.tensor([0.5, 2.0]), rl.tensor([3, 20])
    got = transform(lambda x, n: rl.special.hermite_polynomial_he(x, n) * 2)(x, n)
    np.testing.assert_allclose(got.tolist(), 2 * special.eval_hermitenorm([3, 20], [0.5, 2]), 1e-5)


def test_an_integer_beyond_int64_is_refused_by_name():
    with pytest.raises(OverflowError, match="mul: an integer of 71 bits"):
        rl.tensor([1]) * 2**70
