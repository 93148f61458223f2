"""Rows for copying, and for moving between dtypes, layouts, NumPy and Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.families import (
    cast,
    pointwise,
    shapes,
    unary,
)
from rushlight.testing._table.prims import copies
from rushlight.testing._table.row import (
    ALL,
    ONCE,
    Array,
    DType,
    Make,
    Row,
    Samples,
    call,
)


def _copies(make: Make) -> Samples:
    yield from copies(make)
    yield call(make(3, 5), make(5, low=0, dtype=dtypes.int32 if make.is_float else dtypes.float32))
    yield call(np.broadcast_to(make(1), (3,)), make(3)).raises(RuntimeError)


def _copy(x: Array, src: Array) -> Array:
    return np.broadcast_to(src, x.shape).astype(x.dtype)


def _to(x: Array, *targets: Any, copy: bool = False) -> Array:
    dtype = next((target for target in targets if isinstance(target, DType)), None)
    return cast(x.copy() if copy else x, dtype)


def _moves(make: Make) -> Samples:
    yield from shapes(
        dtypes.float64 if make.thorough else dtypes.int32 if make.is_float else dtypes.float32
    )(make)
    yield from [call(make.edges(), dtype).plainly() for dtype in ALL if dtype is not make.dtype]
    yield call(make(3, 5), make.device)
    yield call(make(3, 5), make.device, copy=True)
    yield call(make(3), 1.5).raises(TypeError)


def _shorthand(name: str, dtype: DType) -> Row:
    def samples(make: Make) -> Samples:
        yield call(make(3, 5, low=0)).returns(dtype).plainly()

    return Row(name, lambda x: cast(x, dtype), samples, dtypes=ONCE, view=None)


def _resize(x: Array, size: Shape) -> Array:
    resized = np.ma.array(np.zeros(size, x.dtype), mask=True)
    resized.reshape(-1)[: x.size] = x.reshape(-1)[: resized.size]
    return resized


def _single(make: Make) -> Samples:
    yield from [call(make()), call(make(1, 1)), call(make(2)).raises(RuntimeError)]


_SHORTHANDS = "bool", "byte", "char", "short", "int", "long", "half", "bfloat16", "float", "double"

ROWS = [
    Row("copy_", _copy, _copies),
    Row("clone", np.copy, unary()),
    Row("contiguous", lambda x: np.asarray(x, order="C"), pointwise(1), view=True),
    Row("to", _to, _moves, view=True),
    Row(
        "type_as",
        lambda x, other: x.astype(other.dtype),
        lambda make: [call(make(3, 5), make(1, dtype=dtypes.int32))],
        dtypes=ONCE,
    ),
    *map(_shorthand, _SHORTHANDS, ALL),
    Row("resolve_conj", lambda x: x, shapes(), dtypes=ONCE, view=True),
    Row("resolve_neg", lambda x: x, shapes(), dtypes=ONCE, view=True),
    Row(
        "resize_",
        _resize,
        lambda make: [call(make(2, 3), size).plainly() for size in ((2, 2), (3, 4), (0,))],
        view=None,
        differentiable=False,
    ),
    Row("item", np.ndarray.item, _single, needs_data=True),
    Row("tolist", np.ndarray.tolist, shapes(), needs_data=True),
    Row("numpy", lambda x, force: x.tolist(), shapes(force=True), needs_data=True),
]
