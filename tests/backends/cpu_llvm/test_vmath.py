"""The CPU device's elementary functions, against NumPy and SciPy in higher precision."""

from __future__ import annotations

import ctypes
import functools
import inspect
import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any

import numpy as np
import pytest
import scipy.special  # type: ignore[import-untyped]
from numpy.typing import NDArray

from rushlight_cpu_llvm import jit
from rushlight_cpu_llvm.builder import Module
from rushlight_cpu_llvm.target import TARGETS
from rushlight_cpu_llvm.values import F32, F64, I64, POINTER, Pointer, Type
from rushlight_cpu_llvm.vmath import FUNCTIONS

Array = NDArray[Any]

TYPES = {"float32": F32, "float64": F64}
SAMPLES = 1 << 14
# Where long double is no wider than float64, the reference has an error of its own.
REFERENCE_ULPS = 0.0 if np.finfo(np.longdouble).nmant > 52 else 1.0


def erfc_reference(x: Array) -> Array:
    """SciPy's erfc rounds x^2, which costs the float64 tail hundreds of ulps."""
    rough = scipy.special.erfc(x.astype(np.float64))
    tail = scipy.special.erfcx(x.astype(np.float64)) * np.exp(-x * x)
    return np.asarray(np.where(x > 1, tail, rough))


# The reference, the intervals to sample densely, and the error allowed in ulps.
CASES: dict[str, tuple[Callable[..., Array], list[tuple[float, float]], float]] = {
    "exp": (np.exp, [(-2, 2), (-110, 90), (-750, -700), (700, 711)], 1.5),
    "expm1": (np.expm1, [(-2, 2), (-40, 90), (700, 711)], 2.0),
    "log": (np.log, [(0, 4), (0.99, 1.01), (0, 1e-38), (0, 1e-308)], 1.5),
    "log1p": (np.log1p, [(-1, 4), (-1e-6, 1e-6), (-1e-15, 1e-15), (0, 1e8)], 2.0),
    "tanh": (np.tanh, [(-1, 1), (-21, 21)], 2.0),
    "erf": (lambda x: scipy.special.erf(x.astype(np.float64)), [(-1.5, 1.5), (-7, 7)], 2.0),
    "erfc": (erfc_reference, [(-5, 11), (11, 28)], 1.5),
    "sin": (np.sin, [(-7, 7), (-1e3, 1e3), (-2e6, 2e6)], 2.5),
    "cos": (np.cos, [(-7, 7), (-1e3, 1e3), (-2e6, 2e6)], 2.5),
    "pow": (np.power, [(0, 2), (-40, 40)], 1.0),
    "atan2": (np.arctan2, [(-4, 4)], 1.0),
    "fmod": (np.fmod, [(-100, 100)], 0.0),
}

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_dtype = pytest.mark.parametrize("dtype", TYPES)


def arity(name: str) -> int:
    return len(inspect.signature(FUNCTIONS[name]).parameters)


def define(module: Module, symbol: str, name: str, type: Type) -> None:
    """Define ``symbol(count, result, *operands)``, which maps a function over arrays."""
    with module.function(symbol, None, I64, *[POINTER] * (1 + arity(name)), exported=True) as b:
        result, *operands = (Pointer(address, type.vector(1)) for address in b.arguments[1:])
        with b.loop(0, b.arguments[0], type.lanes) as index:
            values = [(operand + index).load(type.lanes) for operand in operands]
            (result + index).store(FUNCTIONS[name](*values))


def apply(name: str, *operands: Array, lanes: int = 16) -> Array:
    type, count = TYPES[operands[0].dtype.name].vector(lanes), operands[0].size
    address = jit.load(f"test_vmath {name} {type}", functools.partial(define, name=name, type=type))
    padded = [np.pad(operand, (0, -count % lanes)) for operand in operands]
    result = np.empty_like(padded[0])
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(padded)))(address)
    kernel(result.size, *(array.ctypes.data for array in (result, *padded)))
    return result[:count]


def reference(name: str, *operands: Array) -> Array:
    wider = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        return CASES[name][0](*(operand.astype(wider) for operand in operands)).astype(wider)


def ulps(actual: Array, exact: Array) -> Array:
    """The error in units of the last place. A wrong NaN or infinity is an infinite error."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        _, exponent = np.frexp(np.maximum(np.abs(exact), info.smallest_normal))
        error = np.ldexp(np.abs(actual - exact), info.nmant + 1 - exponent)
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(np.isfinite(actual) & np.isfinite(rounded), error, np.where(same, 0, np.inf))


def assert_accurate(name: str, *operands: Array) -> None:
    allowed = CASES[name][2]
    if operands[0].dtype == np.float64:
        allowed += REFERENCE_ULPS
        # SciPy has these in float64 only, where its own error is several ulps.
        allowed += {"erf": 2, "erfc": 16 + 512 * REFERENCE_ULPS}.get(name, 0)
    error = ulps(apply(name, *operands), reference(name, *operands))
    worst = error.argmax()
    assert error[worst] <= allowed, f"{name} of {[operand[worst] for operand in operands]}"


def assert_identical(actual: Array, expected: Array) -> None:
    np.testing.assert_array_equal(actual, expected)
    number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[number]), np.signbit(expected[number]))


def samples(name: str, dtype: str) -> list[Array]:
    """Operands from the dense intervals and from all bit patterns, mixed within each vector."""
    random = np.random.default_rng(0)

    def draw() -> Array:
        dense = [random.uniform(*interval, SAMPLES).astype(dtype) for interval in CASES[name][1]]
        anything = np.frombuffer(random.bytes(SAMPLES * np.dtype(dtype).itemsize), dtype)
        # C leaves signalling NaNs unspecified.
        anything = np.where(np.isnan(anything), np.nan, anything)
        return random.permutation(np.concatenate([*dense, anything]))

    return [draw() for _ in range(arity(name))]


def special_values(name: str, dtype: str) -> list[Array]:
    """Every combination of the values at which some function has a rule of its own."""
    info = np.finfo(np.dtype(dtype))
    sizes = [0, 0.5, 1, 2, 2.5, 3, 1e4, 2**23 + 1, 2**24, 2**52 + 1, 2**53, math.inf, math.nan]
    limits = [
        info.smallest_subnormal,
        info.smallest_normal,
        1 - info.epsneg,
        1 + info.eps,
        info.max,
    ]
    values = np.array([*sizes, *limits], dtype)
    return [grid.ravel() for grid in np.meshgrid(*[np.append(values, -values)] * arity(name))]


@every_function
@every_dtype
def test_is_accurate_over_the_whole_range(name: str, dtype: str) -> None:
    assert_accurate(name, *samples(name, dtype))


@every_function
@every_dtype
def test_special_values_follow_c(name: str, dtype: str) -> None:
    operands = special_values(name, dtype)
    assert_accurate(name, *operands)
    precise = reference(name, *operands)
    with np.errstate(all="ignore"):
        expected = precise.astype(dtype)
    exact = (expected == 0) | np.isinf(expected) | (np.abs(precise) == 1)
    assert_identical(apply(name, *operands)[exact], expected[exact])


@every_function
@every_dtype
def test_result_does_not_depend_on_the_lane_count(name: str, dtype: str) -> None:
    operands = list(map(np.append, samples(name, dtype), special_values(name, dtype)))
    assert_identical(apply(name, *operands, lanes=1), apply(name, *operands, lanes=16))


@every_dtype
@pytest.mark.parametrize("name", ["exp", "expm1"])
def test_overflows_and_underflows_at_the_right_argument(name: str, dtype: str) -> None:
    info = np.finfo(np.dtype(dtype))
    edges = [math.log(info.max), math.log(info.smallest_subnormal) - math.log(2)]
    for edge in np.array(edges, dtype):
        assert_accurate(name, edge + np.spacing(edge) * np.arange(-64, 64, dtype=dtype))


@every_dtype
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturates_at_exactly_one(name: str, dtype: str) -> None:
    x = np.linspace(0, 30, SAMPLES, dtype=dtype)
    result = apply(name, x)
    assert result.max() == 1
    assert (result[x >= {"tanh": 20, "erf": 6}[name]] == 1).all()


@every_dtype
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_keeps_its_digits_near_multiples_of_half_pi(name: str, dtype: str) -> None:
    assert_accurate(name, (np.arange(700_000) * (np.pi / 2)).astype(dtype))


def test_float64_erf_is_accurate_against_its_series() -> None:
    def series(x: Decimal) -> Decimal:
        total, term = Decimal(0), x
        for n in range(200):
            total, term = total + term / (2 * n + 1), term * -x * x / (n + 1)
        return total * Decimal("1.1283791670955125738961589031215")  # 2 / sqrt(pi)

    points = np.linspace(0.01, 6, 300)
    with localcontext(prec=50):
        for x, result in zip(points, apply("erf", points), strict=True):
            assert abs(Decimal(result) - series(Decimal(x))) <= 2 * math.ulp(result)


@every_dtype
def test_pow_is_exact_for_small_integers(dtype: str) -> None:
    exact = [(x, y, x**y) for x in range(-300, 301) for y in range(25) if abs(x**y) <= 2**24]
    roots = [(x * x, 0.5, x) for x in range(4097)]
    twos = [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(exact + roots + twos, dtype).T.copy()
    assert_identical(apply("pow", x, y), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_every_function_compiles_for(target: str) -> None:
    widest = 16 if TARGETS[target].vector_bytes > 16 else 8

    def generate(module: Module, symbol: str) -> None:
        for name in FUNCTIONS:
            for type in (F32.vector(widest), F64.vector(widest), F32, F64):
                define(module, f"{symbol}_{name}_{type.suffix}", name, type)

    assert jit.compile_object(generate, "kernel", TARGETS[target])
