"""Rows for the functions that only ``rushlight.special`` has, against SciPy's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import from_scipy, real
from rushlight.testing._table.row import (
    ONCE,
    Array,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)

_SIZES = 1e-3, 0.3, 1, 2.75, 3.5, 8.25, 21
_TRIED = dtypes.float32, dtypes.float64
_NEAR = Tolerance(32, floor=1)


def _scipy(name: str) -> Reference:
    return real(from_scipy("special", name))


def _unary(name: str, reference: Reference, low: float, high: float, **options: Any) -> Row:
    def samples(make: Make) -> Samples:
        yield call(make(15, low=low, high=high)).plainly()
        yield call(make.of([*_SIZES, *np.negative(_SIZES), 0, math.nan])).plainly()

    return Row(f"special.{name}", reference, samples, tolerance=_NEAR, **options)


def _smooth(name: str, low: float = -3, high: float = 3) -> Row:
    return _unary(name, _scipy(name), low, high, dtypes=_TRIED)


def _constant(name: str, reference: Reference) -> Row:
    return _unary(name, reference, 0.1, 9, dtypes=ONCE, differentiable=False)


def _xlog1py(make: Make) -> Samples:
    yield call(make(15), make(15, low=0)).plainly()
    if make.is_float:
        yield call(make.of([0, 0, 0, 2, 2]), make.of([-1, -2, math.nan, -1, 1e-9])).plainly()
    yield call(1, 2).raises(TypeError)


def _zeta(make: Make) -> Samples:
    s, q = np.meshgrid([0.5, 1, 1.25, 2, 3, 40], [-3.25, -2, 0, 0.25, 1, 1000])
    yield call(make.of(s), make.of(q)).plainly()
    yield call(make(5, low=1.5), 1).plainly()
    yield call(2, 1).raises(TypeError)


def _evaluator(name: str) -> Reference:
    return from_scipy("special", f"eval_{name}")


def _polynomial(name: str, reference: Reference) -> Row:
    def samples(make: Make) -> Samples:
        degrees = make.of([[-1], [0], [1], [2.5], [7], [19]])
        yield call(make.of([-1.5, -1, -0.375, 0, 0.625, 1, 1.25]), degrees).plainly()
        yield call(make(3, low=0, high=1), 3).plainly()
        yield call(make(2), make(3)).raises(RuntimeError)

    def truncating(x: Array, n: Array) -> Array:
        return np.where(n < 0, 0, reference(np.maximum(n, 0).astype(int), x))

    options: dict[str, Any] = {"dtypes": ONCE, "differentiable": False}
    return Row(f"special.{name}", truncating, samples, tolerance=Tolerance(128, floor=1), **options)


_U = _evaluator("chebyu")
_CHEBYSHEV: dict[str, Reference] = {
    "t": _evaluator("chebyt"),
    "u": _U,
    "v": lambda n, x: _U(n, x) - _U(n - 1, x),
    "w": lambda n, x: _U(n, x) + _U(n - 1, x),
}


def _shifted(reference: Reference) -> Reference:
    return lambda n, x: reference(n, 2 * x - 1)


ROWS = [
    *[_smooth(name) for name in ("erfcx", "ndtr", "log_ndtr", "i0e", "i1", "i1e")],
    _smooth("entr", 0.1),
    _smooth("ndtri", 0.05, 0.95),
    *[_constant(f"bessel_{x}", _scipy(x)) for x in ("j0", "j1", "y0", "y1")],
    *[_constant(f"modified_bessel_{x}", _scipy(x)) for x in ("i0", "i1", "k0", "k1")],
    *[_constant(f"scaled_modified_bessel_{x}", _scipy(f"{x}e")) for x in ("k0", "k1")],
    _constant("spherical_bessel_j0", lambda x: np.sinc(x / math.pi)),
    _constant("airy_ai", lambda x: _scipy("airy")(x)[0]),
    Row(
        "special.xlog1py",
        _scipy("xlog1py"),
        _xlog1py,
        dtypes=(dtypes.int32, *_TRIED),
        tolerance=Tolerance(8),
    ),
    Row(
        "special.zeta",
        _scipy("zeta"),
        _zeta,
        dtypes=ONCE,
        tolerance=Tolerance(32),
        differentiable=False,  # not for the first argument
    ),
    *[_polynomial(f"chebyshev_polynomial_{x}", each) for x, each in _CHEBYSHEV.items()],
    *[_polynomial(f"shifted_chebyshev_polynomial_{x}", _shifted(f)) for x, f in _CHEBYSHEV.items()],
    _polynomial("hermite_polynomial_h", _evaluator("hermite")),
    _polynomial("hermite_polynomial_he", _evaluator("hermitenorm")),
    _polynomial("laguerre_polynomial_l", _evaluator("laguerre")),
    _polynomial("legendre_polynomial_p", _evaluator("legendre")),
]
