"""Rows for the primitives. Those that the core builds from others, or guards with others, are last.

The samples keep to what a primitive is promised: one dtype, and dimensions that are not negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.families import (
    along,
    binary,
    by_element,
    cast,
    long_sums,
    pointwise,
    shapes,
    unary,
)
from rushlight.testing._table.row import (
    ALL,
    CLOSE,
    EQUAL,
    FLOATING,
    INTEGER,
    INTEGRAL,
    NUMERIC,
    ONCE,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)

_COMBINE: dict[str, Any] = {
    "add": np.add,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def _floor_divide(x: Array, y: Array) -> Array:
    quotient = np.floor_divide(x, y)
    return np.ma.array(quotient, mask=np.broadcast_to(y == 0, quotient.shape))


def _shifts(make: Make) -> Samples:
    yield from pointwise(2, low=0, high=7)(make)
    yield call(make.edges()[:, None], make.of(range(8 * make.dtype.itemsize)))


def selections(make: Make) -> Samples:
    for sample in binary()(make):
        yield replace(sample, args=(make.mask(*sample.args[0].shape), *sample.args))
    yield call(make.mask(3, 5), make(), make(5))


def _conversions(make: Make) -> Samples:
    yield from pointwise(1, dtype=dtypes.int32 if make.is_float else dtypes.float32)(make)
    for dtype in ALL:
        yield call(np.concatenate([make.edges(), make(19, low=-100, high=100)]), dtype).plainly()


def _has_bits_of(x: Array) -> Callable[[Array], bool]:
    return lambda result: bool(result.tobytes() == x.tobytes())


def _bitcasts(make: Make) -> Samples:
    for dtype in NUMERIC:
        if dtype.itemsize == make.dtype.itemsize and dtype is not make.dtype:
            for x in (make(3, 5), make(), make(0), make(67, low=0, high=100)):
                yield call(x, dtype).satisfying(_has_bits_of(x))


def copies(make: Make) -> Samples:
    for target, source in [((3, 5), (3, 5)), ((), ()), ((0, 3), (3,)), ((2, 3, 19), (3, 1))]:
        yield call(make(*target), make(*source))
    yield call(make(*make.edges().shape), make.edges())
    yield call(make(3), make(2, 3)).raises(RuntimeError)


def _fulls(make: Make) -> Samples:
    for size in ((3, 5), (), (0, 3), (67,), _LARGE):
        yield call(size, make.number, make.dtype, make.device)
    for value in make.edges().tolist():
        yield call((2,), value, make.dtype, make.device)


def _rows(low: float = -3, high: float = 3, scans: bool = False, empty: bool = True) -> Generator:
    def samples(make: Make) -> Samples:
        for sample in along(low, high)(make):
            x, dim = sample.args
            if sample.error is None:
                yield call(x, (dim % x.ndim,) if x.ndim else ())
        yield from _many_rows(make)
        if empty:
            yield call(make(3, 0), (1,))
        if not scans:
            yield call(make(2, 3, 4, low=low, high=high), (0, 2))
            yield call(make(3, 5, low=low, high=high), (0, 1))
        if not make.is_float:
            yield call(make.edges(), (0,))

    return samples


def _one_signed(make: Make) -> Samples:
    """Rows for which zero is the wrong value to start from, and one that takes several tasks."""
    yield call(make(2, 19, low=1), (1,))
    yield call(make.of(-1 - make.indices(3, 2, 19)), (1,))
    yield call(make.of(np.arange(200_003) == 150_001), (0,))


def _reduce(how: str) -> Reference:
    return lambda x, dims: _COMBINE[how].reduce(x, dims, x.dtype, keepdims=True)


def _scan(how: str) -> Reference:
    return lambda x, dims: _COMBINE[how].accumulate(x, dims[0], x.dtype) if dims else x


def _long_scan(make: Make) -> Samples:
    """A half-precision running sum of ones stalls at 2048, or sooner."""
    if make.is_float:
        yield call(make.of(np.ones(5000)), (0,))


# Odd sizes, beyond any one block or grid of a device's.
_LARGE = (259, 271)


def _is_large_once(make: Make) -> bool:
    return make.dtype in (dtypes.float32, dtypes.int32)


def _add_a_large_call(row: Row) -> None:
    """Add to a pointwise row its first call, with the operands repeated to a large shape."""
    ordinary = row.generators[0]

    def large(make: Make) -> Samples:
        if _is_large_once(make):
            sample = next(iter(ordinary(make)))
            args = [np.resize(x, _LARGE) if isinstance(x, np.ndarray) else x for x in sample.args]
            yield replace(sample, args=tuple(args)).plainly()

    row.generators += (large,)


def _large(build: Callable[[Make], Samples]) -> Generator:
    return lambda make: [x.plainly() for x in build(make)] if _is_large_once(make) else []


@_large
def _many_rows(make: Make) -> Samples:
    yield call(make(70_001, 3, low=0.5, high=1.5), (1,))
    yield call(make(3, 70_001, low=0.5, high=1.5), (0,))


def _sortable(make: Make) -> Samples:
    for shape in ((3, 5), (1,), (0, 3), (3, 0), (2, 3, 67)):
        yield call(make(*shape))
    if _is_large_once(make):
        yield from (call(make(*shape)).plainly() for shape in (_LARGE, (70_001,)))
    yield call(np.tile(make.edges(), 3))  # ties, in a row too long for an insertion sort


def _matrices(make: Make) -> Samples:
    sizes = [(2, 3, 4), (1, 1, 1), (1, 19, 7), (7, 19, 1), (0, 3, 2), (2, 0, 3), (13, 67, 35)]
    for rows, inner, columns in sizes:
        yield call(make(rows, inner, low=-1, high=1), make(inner, columns, low=-1, high=1))
    yield call(make(2, 3, 4, 5), make(2, 3, 5, 2))
    yield call(make(3, 4, 5), np.broadcast_to(make(5, 2), (3, 5, 2)))
    if _is_large_once(make):
        yield call(make(259, 5, low=-1, high=1), make(5, 271, low=-1, high=1)).plainly()
    if make.is_float:
        yield call(make.of([[math.inf, 1], [math.nan, 1], [2, 1]]), make.of([[0, 1], [1, 1]]))
        yield call(make.of(np.ones((2, 5000))), make.of(np.ones((5000, 2))))
    else:
        yield call(make.edges()[None], make.edges()[:, None])


def _places(dim: int, index: Array) -> tuple[Array, ...]:
    places = list(np.indices(index.shape))
    places[dim] = index
    return tuple(places)


def gather(x: Array, dim: int, index: Array) -> Array:
    return np.atleast_1d(x)[_places(dim, np.atleast_1d(index))].reshape(index.shape)


def scatter(x: Array, dim: int, index: Array, src: Array, how: str | None = None) -> Array:
    result, index = np.array(x, ndmin=1), np.atleast_1d(index)
    values = np.atleast_1d(src)[tuple(map(slice, index.shape))] if np.ndim(src) else src
    if how is None:
        result[_places(dim, index)] = values
    else:
        _COMBINE[how].at(result, _places(dim, index), values)
    return result.reshape(x.shape)


def _out_of_range(make: Make, build: Callable[[Array], Any]) -> Samples:
    for bad in (5, -1, 1 << 40):
        yield call(*build(np.array([[0, bad]]))).raises((IndexError, RuntimeError)).reading()


def gathers(make: Make) -> Samples:
    yield call(make(3, 5), 1, make.indices(5, 3, 4))
    yield call(make(3, 5), 0, make.indices(3, 7, 2))
    yield call(make(3, 5), 1, make.indices(5, 3, 0))
    yield call(make(19), 0, make.indices(19, 67))
    if make.thorough:
        yield call(make(2, 3, 4), 1, make.indices(3, 2, 5, 3))
        yield call(make(3, 19), 0, np.broadcast_to(make.indices(3, 4, 1), (4, 19)))
    yield from _out_of_range(make, lambda index: (make(3, 5), 1, index))


def scatters(make: Make, *how: str | None, duplicates: bool) -> Samples:
    def indices(size: int, *shape: int) -> Array:
        if duplicates:
            return make.indices(2, *shape)
        return np.argsort(make.indices(99, *shape[:-1], size))[..., : shape[-1]]

    yield call(make(3, 5), 1, indices(5, 3, 4), make(3, 4), *how)
    yield call(make(3, 5), 1, indices(5, 3, 0), make(3, 0), *how)
    if make.thorough:
        yield call(make(5, 19), 0, indices(5, 17, 4).T, make(4, 17), *how)
    yield from _out_of_range(make, lambda index: (make(3, 5), 1, index, make(1, 2), *how))


def _scatters(make: Make) -> Samples:
    yield from scatters(make, None, duplicates=False)
    for how in ("maximum", "minimum") if make.is_bool else _COMBINE:
        # Whole numbers, since a half type is rounded after each duplicate.
        x, src = make.of(make.indices(3, 3, 5)), make.of(make.indices(3, 3, 4) + 1)
        yield call(x, 1, make.indices(2, 3, 4), src, how).plainly()
    if not make.is_bool:
        yield call(
            make.of(np.zeros((2, 19))), 0, make.indices(2, 9, 19), make.of(np.ones((9, 19))), "add"
        )
    if make.is_float:
        for how in ("maximum", "minimum"):
            yield call(
                make.of([1, math.nan]), 0, np.array([0, 0, 1]), make.of([math.nan, 2, 2]), how
            ).plainly()


@_large
def _large_gather(make: Make) -> Samples:
    yield call(make(*_LARGE), 1, make.indices(_LARGE[1], *_LARGE))


@_large
def _large_scatter(make: Make) -> Samples:
    yield call(make(*_LARGE), 1, np.argsort(make.indices(999, *_LARGE)), make(*_LARGE), None)


def _position(x: Array, dims: tuple[int, ...] | None) -> Array:
    shape = [size if dims is None or dim in dims else 1 for dim, size in enumerate(x.shape)]
    return np.arange(math.prod(shape)).reshape(shape)


def _checks(make: Make) -> Samples:
    yield call(make(3, 5), np.ones((3, 5), bool), "IndexError", "wrong")
    yield call(make(67), np.arange(67) != 66, "IndexError", "wrong").raises(IndexError).reading()


ROWS = [
    Row("prims.copy_", lambda x, src: np.broadcast_to(src, x.shape), copies),
    Row("prims.full", lambda size, value, dtype, _: cast(np.full(size, value), dtype), _fulls),
    Row(
        "prims.iota",
        lambda length, _: np.arange(length),
        lambda make: [call(length, make.device) for length in (5, 0, 1, 67, 70_001)],
        dtypes=(dtypes.int64,),
    ),
    Row("prims.convert", cast, _conversions),
    Row(
        "prims.bitcast", lambda x, dtype: np.zeros(x.shape, dtype._numpy), _bitcasts, dtypes=NUMERIC
    ),
    Row("prims.neg", np.negative, unary(), accepts=NUMERIC),
    Row("prims.abs", np.abs, unary(), accepts=NUMERIC),
    Row("prims.floor", np.floor, unary(), accepts=FLOATING),
    Row("prims.round", np.rint, unary(), accepts=FLOATING),
    Row("prims.sqrt", np.sqrt, unary(low=0), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.exp", np.exp, unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.expm1", np.expm1, unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.log", np.log, unary(low=0), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.log1p", np.log1p, unary(low=-1), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.sin", np.sin, unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.cos", np.cos, unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.tanh", np.tanh, unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.bitwise_not", np.invert, unary(), accepts=INTEGRAL),
    Row("prims.add", np.add, binary(), accepts=NUMERIC),
    Row("prims.sub", np.subtract, binary(), accepts=NUMERIC),
    Row("prims.mul", np.multiply, binary(), accepts=NUMERIC),
    Row("prims.div", np.divide, binary(), accepts=FLOATING),
    Row("prims.floor_divide", _floor_divide, binary(), accepts=INTEGER),
    Row("prims.fmod", np.fmod, binary(), accepts=FLOATING),
    Row(
        "prims.pow",
        np.power,
        binary(),
        lambda make: [call(make(67, low=0), make(67))],
        accepts=FLOATING,
        tolerance=CLOSE,
    ),
    Row("prims.atan2", np.arctan2, binary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.maximum", np.maximum, binary(), tolerance=EQUAL),
    Row("prims.minimum", np.minimum, binary(), tolerance=EQUAL),
    Row("prims.bitwise_and", np.bitwise_and, binary(), accepts=INTEGRAL),
    Row("prims.bitwise_or", np.bitwise_or, binary(), accepts=INTEGRAL),
    Row("prims.bitwise_xor", np.bitwise_xor, binary(), accepts=INTEGRAL),
    Row("prims.shift_left", np.left_shift, _shifts, accepts=INTEGER),
    Row("prims.shift_right", np.right_shift, _shifts, accepts=INTEGER),
    Row("prims.eq", np.equal, binary()),
    Row("prims.lt", np.less, binary()),
    Row("prims.le", np.less_equal, binary()),
    Row("prims.where", np.where, selections),
    Row("prims.sum", _reduce("add"), _rows(), long_sums, accepts=NUMERIC, tolerance=SUMMED),
    Row("prims.prod", _reduce("mul"), _rows(0.5, 1.5), accepts=NUMERIC, tolerance=Tolerance(16)),
    Row("prims.amax", _reduce("maximum"), _rows(empty=False), _one_signed, tolerance=EQUAL),
    Row("prims.amin", _reduce("minimum"), _rows(empty=False), _one_signed, tolerance=EQUAL),
    Row(
        "prims.cumsum",
        _scan("add"),
        _rows(scans=True),
        _long_scan,
        accepts=NUMERIC,
        tolerance=SUMMED,
    ),
    Row(
        "prims.cumprod",
        _scan("mul"),
        _rows(0.5, 1.5, scans=True),
        accepts=NUMERIC,
        tolerance=Tolerance(16),
    ),
    Row("prims.cummax", _scan("maximum"), _rows(scans=True), tolerance=EQUAL),
    Row("prims.cummin", _scan("minimum"), _rows(scans=True), tolerance=EQUAL),
    Row("prims.argsort", lambda x: np.argsort(x, kind="stable"), _sortable),
    Row("prims.matmul", np.matmul, _matrices, accepts=NUMERIC, tolerance=SUMMED),
    Row("prims.gather", gather, gathers, _large_gather),
    Row("prims.scatter_", scatter, _scatters, _large_scatter, tolerance=EQUAL),
    Row("prims.erf", by_element(math.erf), unary(), accepts=FLOATING, tolerance=CLOSE),
    Row("prims.erfc", by_element(math.erfc), unary(), accepts=FLOATING, tolerance=Tolerance(8)),
    Row(
        "prims.item",
        np.ndarray.item,
        lambda make: [call(make.of(x)) for x in make.edges()],
        needs_data=True,
    ),
    Row(
        "prims.position",
        _position,
        shapes(None),
        lambda make: [call(make(2, 3, 4), (0, 2))],
        dtypes=ONCE,
    ),
    Row(
        "prims.length",
        lambda x, dims: np.int64(_position(x, dims).size),
        lambda make: [call(make(2, 3, 4), (0, 2))],
        dtypes=ONCE,
    ),
    Row("prims.check", lambda x, *_: x, _checks, dtypes=ONCE, view=None),
]

_NOT_POINTWISE = (
    "full iota bitcast sum prod amax amin cumsum cumprod argsort matmul gather scatter_ "
    "cummax cummin item position length check"
)
for _row in ROWS:
    if _row.name.removeprefix("prims.") not in _NOT_POINTWISE.split():
        _add_a_large_call(_row)
