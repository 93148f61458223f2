"""Rows for making tensors, and filling them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.families import (
    cast,
    shapes,
)
from rushlight.testing._table.row import (
    NUMERIC,
    ONCE,
    Array,
    DType,
    Generator,
    Make,
    Plain,
    Row,
    Samples,
    Tolerance,
    call,
)


def _full(size: Shape, value: float, dtype: DType | None = None) -> Array:
    return cast(np.full(size, value), dtype)


def _full_like(x: Array, value: float, dtype: DType | None = None) -> Array:
    return _new_full(x, x.shape, value, dtype)


def _new_full(x: Array, size: Shape, value: float, dtype: DType | None = None) -> Array:
    return _full(size, value, dtype) if dtype else np.full(size, value).astype(x.dtype)


def _unset(array: Array) -> Array:
    return np.ma.array(array, mask=True)


def sizes(*args: Any) -> Generator:
    """For a factory that takes a size, and then ``args``."""

    def samples(make: Make) -> Samples:
        for size in ((3, 5), (), (0, 3), (67,)):
            yield call(size, *args, dtype=make.dtype, device=make.device)
        yield call((2, -1), *args, device=make.device).raises(RuntimeError)

    return samples


def _like(*args: Any) -> Generator:
    return lambda make: [*shapes(*args)(make), call(make(3), *args, dtype=dtypes.int32)]


def _new(*args: Any) -> Generator:
    return lambda make: [
        call(make(2), (3, 5), *args),
        call(make(2), (3, 0), *args, dtype=dtypes.int32),
    ]


def _values(make: Make) -> Samples:
    yield call((3,), make.number, device=make.device)
    if make.dtype in (dtypes.int8, dtypes.int32):
        yield call((3,), 1 << 40, dtype=make.dtype, device=make.device).raises(RuntimeError)


def _fills(make: Make) -> Samples:
    yield from shapes(make.number)(make)
    yield call(make(3, 5), make())
    yield from [call(make(2), value).plainly() for value in make.edges().tolist()]
    yield call(make(3), make(3)).raises(RuntimeError)


def _ranges(make: Make) -> Samples:
    options = {"dtype": make.dtype, "device": make.device}
    yield from [call(*bounds, **options) for bounds in ((5,), (0,), (2, 69), (9, 0, -2))]
    if make.is_float:
        yield call(-1, 1.05, 0.1, **options)
    elif make.dtype.is_signed:
        yield call(-2.5, 1.25, **options)
    yield from [
        call(*bounds, device=make.device) for bounds in ((5,), (2.5,), (1 << 60, (1 << 60) + 3))
    ]
    yield from [call(*bounds, **options).raises(RuntimeError) for bounds in ((0, 5, 0), (5, 0))]


def _arange(*bounds: Any, dtype: DType | None = None) -> Array:
    if dtype is None or dtype.is_floating_point:
        return cast(np.arange(*bounds), dtype)
    # Fractional bounds are truncated: for int64 before the elements are counted, else after.
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    count = len(np.arange(*(map(int, bounds) if dtype is dtypes.int64 else bounds)))
    return cast(int(start) + int(step) * np.arange(count), dtype)


def _eyes(make: Make) -> Samples:
    options = {"dtype": make.dtype, "device": make.device}
    yield from [call(*size, **options) for size in ((3,), (0,), (2, 19), (3, 0))]
    yield call(-1, **options).raises(RuntimeError)


def _data(make: Make) -> Samples:
    for x in (make(3, 5), make(), make(0), make.edges()):
        yield call(x.tolist(), dtype=make.dtype, device=make.device)
    yield call(Plain(make(3, 5).T[::-1]), device=make.device).returns(make.dtype)
    yield call([make.number, True], device=make.device)
    yield call([[1], [2, 3]], device=make.device).raises(ValueError)


def _from_data(data: Any, dtype: DType | None = None) -> Array:
    return cast(np.array(data), dtype)


ROWS = [
    Row("empty", lambda size, dtype: _unset(_full(size, 0, dtype)), sizes()),
    Row(
        "empty_strided",
        lambda size, stride, dtype: _unset(_full(size, 0, dtype)),
        lambda make: [call((3, 5), (1, 4), dtype=make.dtype, device=make.device)],
    ),
    Row("empty_like", lambda x, dtype=None: _unset(_full_like(x, 0, dtype)), _like()),
    Row("new_empty", lambda x, size, dtype=None: _unset(_new_full(x, size, 0, dtype)), _new()),
    Row(
        "new_empty_strided",
        lambda x, size, _, dtype=None: _unset(_new_full(x, size, 0, dtype)),
        _new((1, 4)),
    ),
    Row("fill_", _full_like, _fills),
    Row("zero_", np.zeros_like, shapes()),
    Row("full", _full, sizes(3), _values),
    Row("full_like", _full_like, _like(3)),
    Row("new_full", _new_full, _new(3)),
    Row("zeros", partial(_full, value=0.0), sizes()),
    Row("zeros_like", partial(_full_like, value=0), _like()),
    Row("new_zeros", partial(_new_full, value=0), _new()),
    Row("ones", partial(_full, value=1.0), sizes()),
    Row("ones_like", partial(_full_like, value=1), _like()),
    Row("new_ones", partial(_new_full, value=1), _new()),
    Row(
        "arange",
        _arange,
        _ranges,
        accepts=NUMERIC,
        tolerance=Tolerance(4, floor=1),
    ),
    Row("eye", lambda *size, dtype: cast(np.eye(*size), dtype), _eyes),
    Row("tensor", _from_data, _data),
    Row("as_tensor", _from_data, _data),
    Row(
        "is_tensor",
        lambda x: isinstance(x, np.ndarray),
        lambda make: [call(make(2)), call([1])],
        dtypes=ONCE,
    ),
]
