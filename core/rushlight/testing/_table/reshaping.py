"""Rows for windows, diagonals, and NumPy's ways to add dimensions and split."""

from __future__ import annotations

import numpy as np

from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import Array
from rushlight.testing._table.views import cases, part, view_row


def _unfold(x: Array, dim: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x[None][:size]
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return part(windows, dim % x.ndim, slice(None, None, step))


def _unflatten(x: Array, dim: int, sizes: Shape) -> Array:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:])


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
]
