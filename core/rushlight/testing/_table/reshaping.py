"""Rows for windows, diagonals, and NumPy's ways to add dimensions and split."""

from __future__ import annotations

from functools import partial

import numpy as np

from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import (
    Array,
    Generator,
    Make,
    Reference,
    Samples,
    call,
)
from rushlight.testing._table.views import cases, contiguous, part, split, view_row


def _unfold(x: Array, dim: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x[None][:size]
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return part(windows, dim % x.ndim, slice(None, None, step))


def _unflatten(x: Array, dim: int, sizes: Shape) -> Array:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:])


def _several(*shapes: Shape) -> Generator:
    return lambda make: [call(*[make(*shape) for shape in shapes])]


def _grids(make: Make) -> Samples:
    yield from [call(make(2), make(3), make(), indexing=indexing) for indexing in ("ij", "xy")]
    yield call(make(2, 2), indexing="ij").raises(RuntimeError)


def _pieces(split: Reference) -> Reference:
    return lambda *args: tuple(split(*args))


_RANKS = _several((3,)), _several((), (2,), (2, 3), (1, 2, 3))
_BATCHES = cases(((2, 3, 4),), ((3,), RuntimeError))
_SWAPS = cases(((2, 3, 4), 0, -1))
_HALVES = cases(((2, 4, 2), 2), ((2, 4, 2), [1, 3]), ((2, 4, 2), 3, RuntimeError))


ROWS = [
    view_row(
        "unfold",
        _unfold,
        cases(((5, 2), 0, 3, 1), ((2, 7), -1, 2, 3), ((), 0, 1, 1), ((3,), 0, 4, 1, RuntimeError)),
    ),
    view_row(
        "diagonal",
        np.diagonal,
        cases(((3, 4),), ((3, 2, 4), -1, 2, 0), ((2, 2), 5), ((2, 2), 0, 1, 1, RuntimeError)),
    ),
    view_row("unflatten", _unflatten, cases(((2, 6), -1, (3, -1)), ((6,), 0, (4,), RuntimeError))),
    view_row("ravel", np.ravel, contiguous(cases(((2, 3),), ((),)))),
    view_row("swapaxes", np.swapaxes, _SWAPS),
    view_row("swapaxes_", np.swapaxes, _SWAPS, differentiable=False),
    view_row("adjoint", np.matrix_transpose, _BATCHES),
    view_row("mH", np.matrix_transpose, _BATCHES),
    view_row("H", np.transpose, cases(((2, 3),), ((2, 3, 4), RuntimeError))),
    view_row("atleast_1d", np.atleast_1d, *_RANKS),
    view_row("atleast_2d", np.atleast_2d, *_RANKS),
    view_row("atleast_3d", np.atleast_3d, *_RANKS),
    view_row("broadcast_tensors", np.broadcast_arrays, _several((3, 1), (2,), ())),
    view_row("meshgrid", partial(np.meshgrid, copy=False), contiguous(_grids)),
    view_row(
        "tensor_split",
        _pieces(np.array_split),
        cases(((2, 5), 3, 1), ((2,), 3), ((5,), [3, 1, 9]), ((5,), 0, RuntimeError)),
    ),
    view_row("vsplit", _pieces(np.vsplit), _HALVES),
    view_row("hsplit", _pieces(np.hsplit), _HALVES, cases(((4,), 2))),
    view_row("dsplit", _pieces(np.dsplit), _HALVES, cases(((2, 2), 2, RuntimeError))),
    view_row("unsafe_chunk", _pieces(np.split), cases(((2, 6), 3, 1))),
    view_row("unsafe_split", split, cases(((2, 5), 2, 1))),
    view_row("unsafe_split_with_sizes", split, cases(((2, 5), [2, 3], 1))),
]
