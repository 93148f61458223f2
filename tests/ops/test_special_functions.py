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


def test_an_integer_beyond_int64_is_refused_by_name():
    with pytest.raises(OverflowError, match="mul: an integer of 71 bits"):
        rl.tensor([1]) * 2**70
