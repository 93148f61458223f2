"""Rows for making complex tensors and taking them apart."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import briefly
from rushlight.testing._table.row import ALL, CLOSE, Array, Make, Row, Samples, call

_COMPLEX = (dtypes.complex64,)
_BOTH = (dtypes.float32, dtypes.complex64)
_PARTS = (dtypes.float32, dtypes.float64)


def _matrix(make: Make) -> Samples:
    yield call(make(3, 2))


def _two(make: Make) -> Samples:
    yield call(make(3, 2), make(2))
    yield call(make(2), make(2, dtype=dtypes.int64)).raises(RuntimeError)


def _pairs(make: Make) -> Samples:
    yield call(make(3, 2)).plainly()
    yield call(make(2, 3)).raises(RuntimeError)


def _of_either_kind(make: Make) -> Samples:
    return _matrix(make) if make.dtype.is_complex else briefly()(make)


def _as_real(z: Array) -> Array:
    return z[..., None].view(np.float64)


def _conj(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def _sign(x: Array) -> Array:
    return (x > 0).astype(x.dtype) if x.dtype.kind in "bu" else np.sign(np.nan_to_num(x))


def _angle(x: Array) -> Array:
    return np.angle(x + 0.0)


ROWS = [
    Row("view_as_real", _as_real, _matrix, accepts=_COMPLEX, dtypes=_BOTH, view=True),
    Row("view_as_complex", lambda x: x.view(complex)[..., 0], _pairs, dtypes=_PARTS, view=True),
    Row("complex", lambda x, y: x + 1j * y, _two, dtypes=_PARTS),
    Row("polar", lambda r, t: r * np.exp(1j * t), _two, dtypes=_PARTS, tolerance=CLOSE),
    Row("real", np.real, _matrix, dtypes=_BOTH, view=True),
    Row("imag", np.imag, _matrix, accepts=_COMPLEX, dtypes=_BOTH, view=True),
    Row("conj", _conj, _matrix, dtypes=_BOTH, view=True),
    Row("conj_physical", _conj, _matrix, dtypes=_BOTH, view=True),
    Row("isreal", np.isreal, _matrix, dtypes=_BOTH),
    Row("sgn", _sign, _of_either_kind, dtypes=(*ALL, *_COMPLEX), tolerance=CLOSE),
    Row("angle", _angle, _of_either_kind, dtypes=(*ALL, *_COMPLEX), tolerance=CLOSE),
    Row("cfloat", lambda x: x + 0j, _matrix, dtypes=_BOTH, view=None),
    Row("cdouble", lambda x: x + 0j, _matrix, dtypes=(dtypes.float64,)),
    Row("__complex__", complex, lambda make: [call(make()).reading()], dtypes=_BOTH),
]
