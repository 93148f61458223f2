"""Rows for random tensors: their stream, which is Philox 4x32-10, and their distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.creation import sizes
from rushlight.testing._table.families import (
    by_element,
    cast,
    shapes,
)
from rushlight.testing._table.row import (
    CLOSE,
    FLOATING,
    NUMERIC,
    SEED,
    SUMMED,
    Array,
    DType,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)

_WORD = 0xFFFFFFFF
MANY = 20_000
_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def philox(counter: list[Array], key: list[int]) -> list[Array]:
    """Four words of random bits, from four words of counter and two of key."""
    words: list[Array] = [np.asarray(word, np.uint64) for word in counter]
    for step in range(10):
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [
            second >> 32 ^ words[1] ^ (key[0] + step * 0x9E3779B9) & _WORD,
            second & _WORD,
            first >> 32 ^ words[3] ^ (key[1] + step * 0xBB67AE85) & _WORD,
            first & _WORD,
        ]
    return words


def _words(shape: Shape) -> list[Array]:
    """The bits of the first draw from the seed."""
    return philox([np.arange(math.prod(shape)).reshape(shape), 0, 0, 0], [SEED & _WORD, SEED >> 32])


def unit(shape: Shape, bits: int, first: int = 0) -> Array:
    high, low = _words(shape)[first : first + 2]
    return ((high << 32 | low) >> 64 - bits) * 2.0**-bits


def _rand(size: Shape, dtype: DType) -> Array:
    return unit(size, _BITS[dtype])


def randn(size: Shape, dtype: DType) -> Array:
    bits = _BITS[dtypes.widened(dtype)]
    return np.sqrt(-2 * np.log1p(-unit(size, bits))) * np.cos(2 * np.pi * unit(size, bits, 2))


def randint(*args: Any, dtype: DType = dtypes.int64) -> Array:
    low, high, size = args if len(args) == 3 else (0, args[0], args[1])
    first, second = _words(size)[:2]
    return cast(low + (first << 31 ^ second).astype(np.int64) % (high - low), dtype)


def dropout(x: Array, p: float, train: bool) -> Array:
    if not (train and p):
        return x
    return x * np.where(unit(x.shape, 24) < p, 0, 1 / (1 - p) if p < 1 else 0)


def follows(distribution: Reference) -> Callable[[Array], bool]:
    """Kolmogorov's test, at a level that leaves room for the steps of bfloat16."""

    def test(values: Array) -> bool:
        shares = distribution(np.sort(values.astype(np.float64), axis=None))
        return bool(abs(shares - (np.arange(values.size) + 0.5) / values.size).max() < 0.02)

    return test


def normal(mean: float, std: float) -> Reference:
    return lambda x: by_element(math.erfc)((mean - x) / std / math.sqrt(2)) / 2


def _is_within(low: float, high: float) -> Callable[[Array], bool]:
    return lambda x: bool(low <= float(x.min()) and float(x.max()) < high)


def _filling(*args: float, distribution: Reference, wrong: tuple[float, ...]) -> Generator:
    """In float32 the values are compared with the stream; in all dtypes, with the distribution."""

    def samples(make: Make) -> Samples:
        if make.dtype is dtypes.float32:
            yield from shapes(*args)(make)
        yield call(make(MANY), *args).satisfying(follows(distribution))
        yield call(make(3), *wrong).raises(RuntimeError)

    return samples


def _many(distribution: Reference) -> Generator:
    return lambda make: [
        call((MANY,), dtype=make.dtype, device=make.device).satisfying(follows(distribution))
    ]


def _like(make: Make) -> Samples:
    return shapes(dtype=make.dtype)(make)


def _integers(make: Make) -> Samples:
    options = {"dtype": make.dtype, "device": make.device}
    yield from [call(2, size, **options) for size in ((3, 5), (), (0,))]
    yield call(-(1 << 40), 1 << 61, (67,), device=make.device)
    yield call(-3, 4, (MANY,), device=make.device).satisfying(with_shares([1 / 7] * 7, -3))
    yield call(3, 3, (2,), **options).raises(RuntimeError)
    if make.dtype is dtypes.int8:
        yield call(200, (2,), **options).raises(RuntimeError)


def with_shares(shares: list[float], least: int = 0) -> Callable[[Array], bool]:
    def test(x: Array) -> bool:
        found = np.bincount(x.reshape(-1) - least, minlength=len(shares)) / x.size
        return np.allclose(found, shares, 0, 0.02) and np.array_equal(
            found == 0, np.equal(shares, 0)
        )

    return test


def _randperm(n: int, dtype: DType) -> Array:
    return cast(np.argsort(randint(1 << 62, (n,)), kind="stable"), dtype)


def _dropouts(make: Make) -> Samples:
    yield from shapes(0.25, True)(make)
    yield from [
        call(make(67), p, train) for p, train in ((0.5, True), (1, True), (0, True), (0.5, False))
    ]
    yield call(make.of(np.ones(MANY)), 0.25, True).satisfying(
        lambda x: with_shares([0.25, 0.75])(x != 0)
    )
    yield call(make(3), 1.5, True).raises(RuntimeError)


def _multinomials(make: Make) -> Samples:
    weights, has_shares = make.of([0, 1, 0, 3, 4, 0]), with_shares([0, 1 / 8, 0, 3 / 8, 1 / 2, 0])
    yield call(weights, MANY, True).satisfying(has_shares)
    yield call(np.tile(weights, (MANY // 4, 1)), 1).satisfying(has_shares).plainly()
    yield call(np.tile(weights, (9, 1)), 3).satisfying(lambda x: (np.sort(x) == [1, 3, 4]).all())
    yield call(weights, 7).raises(RuntimeError)
    for wrong in ([1, -1, 1], [0, 0], [1, math.nan]):
        yield call(make.of(wrong), 1).raises(RuntimeError).reading()


_F32 = dtypes.float32
# The cosine's argument is up to 2 pi, and its rounding error is multiplied by up to 6.
_NORMAL = Tolerance(32, floor=1)

ROWS = [
    Row("rand", _rand, sizes(), _many(lambda x: x), accepts=FLOATING),
    Row("randn", randn, sizes(), _many(normal(0, 1)), accepts=FLOATING, tolerance=_NORMAL),
    Row("rand_like", lambda x, dtype: _rand(x.shape, dtype), _like, accepts=FLOATING),
    Row(
        "randn_like",
        lambda x, dtype: randn(x.shape, dtype),
        _like,
        accepts=FLOATING,
        tolerance=_NORMAL,
    ),
    Row(
        "uniform_",
        lambda x, a, b: a + (b - a) * _rand(x.shape, _F32),
        _filling(-1, 3, distribution=lambda x: (x + 1) / 4, wrong=(1, 0)),
        lambda make: [call(make(MANY), 2, 3).satisfying(_is_within(2, 3))],
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
    Row(
        "normal_",
        lambda x, mean, std: mean + std * randn(x.shape, _F32),
        _filling(1, 0.5, distribution=normal(1, 0.5), wrong=(0, -1)),
        accepts=FLOATING,
        tolerance=_NORMAL,
    ),
    Row(
        "exponential_",
        lambda x, rate: -np.log1p(-_rand(x.shape, _F32)) / rate,
        _filling(2, distribution=lambda x: -np.expm1(-2 * x), wrong=(0,)),
        accepts=FLOATING,
        tolerance=CLOSE,
    ),
    Row("randint", randint, _integers),
    Row(
        "randperm",
        _randperm,
        lambda make: [call(n, dtype=make.dtype, device=make.device) for n in (5, 0, 67)],
        dtypes=NUMERIC,
    ),
    Row("dropout", dropout, _dropouts, accepts=FLOATING, view=True, tolerance=CLOSE),
    Row(
        "multinomial",
        lambda x, count, replacement=False: np.zeros((*x.shape[:-1], count), np.int64),
        _multinomials,
        accepts=FLOATING,
    ),
]
