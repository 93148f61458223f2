"""Rows for reductions and scans."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    along,
    cast,
    long_sums,
    on_rows,
    pointwise,
    real,
    reducing,
    reduction,
)
from rushlight.testing._table.row import (
    EQUAL,
    FLOATING,
    NUMERIC,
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


def _accumulating(function: Reference) -> Reference:
    """Integers accumulate as int64, unless a dtype is named."""

    def reference(x: Array, *args: Any, dtype: DType | None = None, **options: Any) -> Array:
        x = cast(x, dtype or (None if x.dtype.kind == "f" else dtypes.int64))
        return function(x, *args, dtype=x.dtype, **options)

    return reference


def _with_dtype(make: Make) -> Samples:
    yield call(make(3, 5), 1, dtype=dtypes.float64 if make.thorough else dtypes.float32).plainly()


def _with_zeros(make: Make) -> Samples:
    yield call(make.of([[2, 3, 1], [2, 0, 3], [0, 2, 0], [0, 0, 0]]), 1)


def _ties(*gradient: float) -> Generator:
    return lambda make: [call(make.of([0, 1, 1, 0]), 0).with_gradient(gradient)]


def _extreme(whole: Reference, between: Reference, where: Reference) -> Reference:
    def reference(x: Array, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, np.ndarray):
            return between(x, dim)
        values = reducing(whole)(x, dim, keepdim)
        return values if dim is None else (values, reducing(where)(x, dim, keepdim))

    return reference


def _truth(function: Reference) -> Reference:
    def reference(x: Array, dim: Any = None, keepdim: bool = False) -> Array:
        truth = x != 0 if dim == () else reducing(function)(x, dim, keepdim)
        return truth.astype(np.uint8 if x.dtype == np.uint8 else bool)

    return reference


def _uniform_rows(make: Make) -> Samples:
    yield call(make.of([np.zeros(67), np.ones(67), np.arange(67) == 66, np.arange(67) != 66]), 1)
    yield call(make.of(np.ones((2, 256))), 1)  # a count that a byte would wrap to zero
    yield call(make(3, 5), ()).plainly()


def _spread(function: Reference) -> Reference:
    def reference(
        x: Array,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> Array:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        return reducing(function)(
            x, dim, keepdim, ddof=int(unbiased) if correction is None else correction
        )

    return reference


def _spreads(make: Make) -> Samples:
    yield from reduction()(make)
    yield call(make(3, 5), 1, correction=2)
    yield call(make(3, 5), 1, False)
    yield call(make(3, 5), False)
    # The mean of the squares less the square of the mean would lose every digit.
    yield call(make.of(4096 + 32 * make.indices(3, 2, 64)), 1)


def _logsumexp(x: Array, **options: Any) -> Array:
    return np.logaddexp.reduce(x, **options)


def _logsumexps(make: Make) -> Samples:
    yield from along()(make)
    yield call(make(3, 0), 1)
    yield call(make(3, 5), (0, 1), keepdim=True)
    yield call(make.of([[100, 101], [120, 0]]), 1)


def _sum_to_size(x: Array, size: tuple[int, ...]) -> Array:
    if x.shape == size:
        return x
    padded = (1,) * (x.ndim - len(size)) + size
    dims = tuple([dim for dim, n in enumerate(padded) if n == 1])
    return _accumulating(np.sum)(x, dims).reshape(size)


def _sizes(make: Make) -> Samples:
    yield from [call(make(2, 3, 4), size) for size in ((3, 1), (4,), (2, 3, 4), ())]
    yield call(make(2, 3), (2,)).raises(RuntimeError)


_SPREAD = Tolerance(16, floor=0.1)
_PICKING = reduction(several=False, empty=False)

ROWS = [
    Row(
        "sum",
        reducing(_accumulating(np.sum)),
        reduction(),
        long_sums,
        _with_dtype,
        tolerance=SUMMED,
    ),
    Row(
        "mean",
        reducing(lambda x, dtype=None, **options: np.mean(x, **options)),
        reduction(),
        long_sums,
        _with_dtype,
        accepts=FLOATING,
        tolerance=SUMMED,
    ),
    Row(
        "prod",
        reducing(_accumulating(np.prod)),
        reduction(0.5, 1.5, several=False),
        _with_zeros,
        _with_dtype,
        tolerance=Tolerance(16),
    ),
    Row("amax", reducing(np.max), reduction(empty=False), _ties(0, 0.5, 0.5, 0), tolerance=EQUAL),
    Row("amin", reducing(np.min), reduction(empty=False), _ties(0.5, 0, 0, 0.5), tolerance=EQUAL),
    Row("argmax", reducing(np.argmax), _PICKING, accepts=NUMERIC),
    Row("argmin", reducing(np.argmin), _PICKING, accepts=NUMERIC),
    Row(
        "max",
        _extreme(np.max, np.maximum, np.argmax),
        _PICKING,
        pointwise(2),
        _ties(0, 1, 0, 0),
        tolerance=EQUAL,
    ),
    Row(
        "min",
        _extreme(np.min, np.minimum, np.argmin),
        _PICKING,
        pointwise(2),
        _ties(1, 0, 0, 0),
        tolerance=EQUAL,
    ),
    Row("any", _truth(np.any), reduction(), _uniform_rows),
    Row("all", _truth(np.all), reduction(), _uniform_rows),
    Row("var", _spread(np.var), _spreads, accepts=FLOATING, tolerance=_SPREAD),
    Row(
        "std",
        _spread(np.std),
        _spreads,
        lambda make: [call(make.of([2, 2])).with_gradient([0, 0])],
        accepts=FLOATING,
        tolerance=_SPREAD,
    ),
    *[
        Row(
            f"{function.__name__}_mean",
            lambda x, dim, function=function: (function(x, dim, ddof=1), x.mean(dim)),
            lambda make: [call(make(3, 5), 1)],
            accepts=FLOATING,
            tolerance=SUMMED,
        )
        for function in (np.var, np.std)
    ],
    Row("logsumexp", reducing(real(_logsumexp)), _logsumexps, tolerance=SUMMED),
    Row(
        "cumsum",
        on_rows(_accumulating(np.cumsum)),
        along(),
        _with_dtype,
        lambda make: [call(make(3, 0), 1)],
        tolerance=SUMMED,
    ),
    Row("sum_to_size", _sum_to_size, _sizes, view=True, tolerance=SUMMED),
]
