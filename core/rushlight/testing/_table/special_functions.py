"""Rows for the gamma functions, the inverse error function and the Bessel function.

The references are plain and slow, and suit moderate arguments only.
"""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import by_element, real
from rushlight.testing._table.row import (
    FLOATING,
    Array,
    Generator,
    Make,
    Row,
    Samples,
    Tolerance,
    call,
)

_ORDINARY = 1e-3, 0.3, 1, 1.5, 2, 2.75, 8.25, 9, 21, 70.5, -0.25, -0.75, -3.125, -12.375, math.nan
_TRIED = dtypes.int32, dtypes.float16, dtypes.float32, dtypes.float64  # the kernels are long
_NEAR = Tolerance(32, floor=1)


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


def _polygamma(n: int, x: Array) -> Array:
    """The defining sum, with the rest after 4,000 terms taken as an integral from the midpoint."""
    x = real(np.asarray)(x)
    total, y = ((x[..., None] + np.arange(4000)) ** -(n + 1.0)).sum(-1), x + 3999.5
    total += (y**-n / n if n else -np.log(y)) - (n + 1) / 24 * y ** -(n + 2)
    return (-1) ** (n + 1) * math.factorial(n) * total


def _mvlgamma(x: Array, p: int) -> Array:
    terms = [real(by_element(_lgamma))(x - j / 2) for j in range(p)]
    return sum(terms) + p * (p - 1) / 4 * math.log(math.pi)


def _erfinv(y: float) -> float:
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    return math.copysign(statistics.NormalDist().inv_cdf((1 - abs(y)) / 2) / math.sqrt(2), y)


def _igamma(a: float, x: float) -> float:
    if not (a > 0 and x > 0):
        return math.nan if a < 0 or x < 0 or a == x else float(x > 0)
    logs = [(a + n) * math.log(x) - x - math.lgamma(a + n + 1) for n in range(200)]
    return math.fsum(map(math.exp, logs))


def _values(low: float, high: float, *others: float, order: tuple[int, ...] = ()) -> Generator:
    def samples(make: Make) -> Samples:
        yield call(*order, make(15, low=low, high=high)).plainly()
        if make.is_float:
            yield call(*order, make.of([*others, math.nan])).plainly()

    return samples


def _plane(make: Make) -> Samples:
    a, x = np.meshgrid([-1, 0, 0.01, 0.5, 3, 11.5, 12, 30], [-1, 0, 0.1, 1.25, 2, 11, 13, 28, 75])
    yield call(make.of(a.ravel()), make.of(x.ravel())).plainly()


_INCOMPLETE: dict[str, Any] = {
    "accepts": FLOATING,
    "dtypes": (dtypes.int32, dtypes.float32, dtypes.float64),
    "tolerance": Tolerance(256, floor=1),
    "differentiable": False,  # not for the first argument
}

ROWS = [
    Row(
        "lgamma",
        real(by_element(_lgamma)),
        _values(0.5, 9, *_ORDINARY, 0, -2, math.inf),
        dtypes=_TRIED,
        tolerance=_NEAR,
    ),
    Row(
        "digamma",
        lambda x: _polygamma(0, x),
        _values(0.5, 9, *_ORDINARY, 0),
        dtypes=_TRIED,
        tolerance=_NEAR,
    ),
    Row(
        "polygamma",
        _polygamma,
        _values(0.5, 9, *_ORDINARY, order=(1,)),
        lambda make: [call(-1, make(3)).raises(RuntimeError)],
        dtypes=_TRIED,
        tolerance=_NEAR,
    ),
    Row(
        "polygamma_",
        lambda x, n: _polygamma(n, x),
        lambda make: [call(make.of(_ORDINARY), 2).plainly()],
        dtypes=(dtypes.float32,),
        tolerance=_NEAR,
    ),
    Row(
        "mvlgamma",
        _mvlgamma,
        lambda make: [
            call(make(5, low=2, high=9), 3).plainly(),
            call(make(5), 0).raises(RuntimeError),
        ],
        dtypes=_TRIED,
        tolerance=_NEAR,
    ),
    Row(
        "erfinv",
        real(by_element(_erfinv)),
        _values(-0.9, 0.9, 0, 1e-3, 0.999, -0.99999, 1, -1, 2),
        dtypes=_TRIED,
        tolerance=Tolerance(8, floor=1),
    ),
    Row("i0", real(np.i0), _values(-3, 3, *_ORDINARY, 0), dtypes=_TRIED, tolerance=Tolerance(16)),
    Row("igamma", by_element(_igamma), _plane, **_INCOMPLETE),
    Row("igammac", lambda a, x: 1 - by_element(_igamma)(a, x), _plane, **_INCOMPLETE),
]
