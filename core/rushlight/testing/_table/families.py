"""Sample generators, and parts of references, that many rows share.

The odd lengths, such as 67, reach both the body and the tail of a vector loop.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    Array,
    DType,
    Generator,
    Make,
    Reference,
    Samples,
    Tolerance,
    call,
)

Dims = int | tuple[int, ...] | None


def real(reference: Reference) -> Reference:
    """The reference of an operator that turns integers into floats."""

    def on_floats(*args: Any, **kwargs: Any) -> Array:
        arrays = [np.asarray(x) for x in args]
        floats = [x if x.dtype.kind == "f" else x.astype(np.float32) for x in arrays]
        return reference(*[x.astype(np.float64) for x in floats], **kwargs)

    return on_floats


def from_scipy(module: str, name: str) -> Reference:
    """A function of SciPy, imported when it is called, so that listing the table stays quick."""
    return lambda *args, **kwargs: getattr(importlib.import_module(f"scipy.{module}"), name)(
        *args, **kwargs
    )


def by_element(function: Callable[..., float]) -> Reference:
    """A reference from a function of ``math``."""
    return np.vectorize(function, otypes=[np.float64])


def cast(x: Array, dtype: DType | None) -> Array:
    """Convert, leaving floats for the kit to round. A float that does not fit may give anything."""
    x = np.asarray(x)
    if dtype is None or dtype.is_floating_point:
        return x if dtype is None else x.astype(np.float64)
    if x.dtype.kind != "f" or dtype is dtypes.bool_:
        return x.astype(dtype._numpy)
    limits = dtypes.iinfo(dtype)
    fits = (x > limits.min - 1) & (x < limits.max + 1)
    return np.ma.array(np.where(fits, x, 0).astype(dtype._numpy), mask=~fits)


def reducing(function: Reference) -> Reference:
    """The reference of a reduction, from a function that takes ``axis`` and ``keepdims``."""

    def reference(x: Array, dim: Dims = None, keepdim: bool = False, **options: Any) -> Array:
        axis = None if dim == () or not x.ndim else dim
        return function(x, axis=axis, keepdims=keepdim, **options)

    return reference


def on_rows(function: Reference) -> Reference:
    """The reference of an operator along one ``dim``, to which a 0-dim tensor is a row of one."""

    def reference(x: Array, dim: int = -1, *args: Any, **options: Any) -> Array:
        result = function(np.atleast_1d(x), dim, *args, **options)
        if x.ndim:
            return result
        return tuple([each[0] for each in result]) if isinstance(result, tuple) else result[0]

    return reference


def pointwise(arity: int, low: float = -3, high: float = 3, **kwargs: Any) -> Generator:
    """Ordinary values in every shape. The bounds are those of the last operand."""

    def samples(make: Make) -> Samples:
        cases: list[list[tuple[int, ...]]] = [[(3, 5)], [()], [(0, 3)], [(67,)]]
        if make.thorough:
            cases += [[(2, 3, 19)]]
            cases += [[(3, 1), (2, 1, 5)], [(19,), ()], [(1,), (0,)]] if arity > 1 else []
        for shapes in cases:
            *first, last = (shapes * arity)[:arity]
            yield call(*[make(*x) for x in first], make(*last, low=low, high=high), **kwargs)
        if make.thorough:
            expanded = np.broadcast_to(make(3, 1, low=low, high=high), (3, 19))
            yield call(*[make(3, 19) for _ in range(arity - 1)], expanded, **kwargs)
        if arity > 1:
            yield call(*[make(2 + n, low=1) for n in range(arity)], **kwargs).raises(RuntimeError)

    return samples


def unary(low: float = -3, high: float = 3, **kwargs: Any) -> Generator:
    """``pointwise``, and then the edge values and floats of every magnitude."""

    def samples(make: Make) -> Samples:
        yield from pointwise(1, low, high, **kwargs)(make)
        yield call(make.edges(), **kwargs)
        if make.is_float:
            limits = dtypes.finfo(make.dtype)
            sizes = [*np.geomspace(limits.tiny, limits.max / 2, 99), *np.geomspace(0.01, 30, 200)]
            yield call(make.of([*sizes, *np.negative(sizes)]), **kwargs)

    return samples


def briefly(low: float = -3, high: float = 3, **kwargs: Any) -> Generator:
    """The values of ``unary`` in few layouts, for an operator that is made of other loops."""

    def samples(make: Make) -> Samples:
        yield call(make(3, 5, low=low, high=high), **kwargs)
        sizes = np.geomspace(1e-4, 100, 99 if make.is_float else 0)
        yield call(np.concatenate([make.edges(), make.of([*sizes, *-sizes])]), **kwargs).plainly()

    return samples


def edge_pairs(make: Make) -> tuple[Array, Array]:
    """Every edge value against every other."""
    edges = make.edges()
    return np.repeat(edges, len(edges)), np.tile(edges, len(edges))


def binary(low: float = -3, high: float = 3, **kwargs: Any) -> Generator:
    """``pointwise``, and then all pairs of edge values."""
    return lambda make: [
        *pointwise(2, low, high, **kwargs)(make),
        call(*edge_pairs(make), **kwargs),
    ]


def briefly_paired(low: float = -3, high: float = 3, **kwargs: Any) -> Generator:
    """The values of ``binary`` in few layouts. The bounds are those of the second operand."""

    def samples(make: Make) -> Samples:
        yield call(make(3, 5), make(3, 5, low=low, high=high), **kwargs)
        yield call(*edge_pairs(make), **kwargs).plainly()
        if make.thorough:
            yield call(make(3, 1), make(5, low=low, high=high), **kwargs).plainly()

    return samples


def dividing(**kwargs: Any) -> Generator:
    """``binary`` for an operator that refuses an integer divisor of zero."""

    def samples(make: Make) -> Samples:
        yield from pointwise(2, low=1, **kwargs)(make)
        x, y = edge_pairs(make)
        kept = (y != 0) | make.is_float
        yield call(x[kept], y[kept], **kwargs)
        if not make.is_float:
            yield call(x, y, **kwargs).raises(RuntimeError).reading()

    return samples


def with_number(make: Make) -> Samples:
    """A Python number as the second operand."""
    yield call(make(3, 5), make.number)


def two_numbers(make: Make) -> Samples:
    """Either operand may be a Python number, but not both."""
    yield call(make.number, make.number).raises(TypeError)


def with_floats(make: Make) -> Samples:
    """Operands of different dtypes, and a float number against integers."""
    if make.dtype in (dtypes.int32, dtypes.float16):
        yield call(make(3, 5), make(3, 5, low=1, dtype=dtypes.float32))
        yield call(make(3, 5), 2.5)


def with_nan(make: Make) -> Array:
    """Rows with a NaN first, in the middle and last; with infinities; and with nothing odd."""
    x = make(7, 67)
    x[0, 0] = x[1, 20] = x[1, 40] = x[2, 66] = math.nan
    x[3, 5] = math.inf
    x[4, 9] = x[5] = -math.inf
    return x


def along(low: float = -3, high: float = 3) -> Generator:
    """``(x, dim)``: rows that are short, long, strided, absent, 0-dim, and that hold NaN."""

    def samples(make: Make) -> Samples:
        cases: list[tuple[tuple[int, ...], int]] = [((3, 5), 1), ((), 0), ((0, 5), 1)]
        cases += [((2, 67), -1)]
        if make.thorough:
            cases += [((5, 35), 0), ((2, 3, 4), 1), ((3, 1), 1), ((7,), 0)]
            yield call(make(3, 5, low=low, high=high), 0)
            yield call(np.broadcast_to(make(3, 1, low=low, high=high), (3, 5)), 1)
        for shape, dim in cases:
            yield call(make(*shape, low=low, high=high), dim)
        if make.is_float:
            yield call(with_nan(make), 1)
        if make.is_float and make.thorough:
            yield call(with_nan(make).T, 0)
        yield call(make(3, 5), 2).raises(IndexError)

    return samples


def reduction(
    low: float = -3, high: float = 3, *, several: bool = True, empty: bool = True
) -> Generator:
    """``along``, with ``keepdim``, no ``dim``, and if allowed ``several`` and ``empty`` ones."""

    def samples(make: Make) -> Samples:
        yield from along(low, high)(make)
        yield call(make(3, 5, low=low, high=high), 1, keepdim=True)
        yield call(make(3, 0), 1) if empty else call(make(3, 0), 1).raises(IndexError)
        if make.thorough:
            yield call(make(3, 5, low=low, high=high))
        if make.thorough and several:
            yield call(make(2, 3, 4, low=low, high=high), (0, -1))
            yield call(make(3, 5), (1, -1)).raises(RuntimeError)

    return samples


def long_sums(make: Make) -> Samples:
    """Sums that a float32 accumulator, taking one term at a time, would get wrong by 0.1%."""
    if make.is_float and make.dtype is not dtypes.float64:
        yield call(make.of(np.full(1 << 17, 0.1)), (0,)).within(Tolerance(64))
        yield call(make.of(np.full((1 << 17, 5), 0.1)), (0,)).within(Tolerance(64))


def shapes(*args: Any, **kwargs: Any) -> Generator:
    """One tensor of each kind of shape, followed by the given arguments."""
    return lambda make: [call(make(*n), *args, **kwargs) for n in ((3, 5), (), (0, 3), (2, 3, 4))]
