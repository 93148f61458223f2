"""Rows for building a tensor out of others."""

from __future__ import annotations

import itertools

import numpy as np

from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import FEW, ONCE, Array, Generator, Row, call
from rushlight.testing._table.views import cases


def _lists(*lists: list[Shape]) -> Generator:
    return lambda make: [call([make(*shape) for shape in shapes]) for shapes in lists]


def _block_diag(*blocks: Array) -> Array:
    matrices = [np.atleast_2d(block) for block in blocks]
    return np.block(
        [
            [x if x is y else np.zeros((len(x), y.shape[1]), x.dtype) for y in matrices]
            for x in matrices
        ]
    )


def _diag_embed(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    matrices = np.apply_along_axis(np.diag, -1, x, offset)
    return np.moveaxis(matrices, (-2, -1), (dim1, dim2))


def _combinations(x: Array, r: int, with_replacement: bool = False) -> Array:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)), x.dtype).reshape(-1, r)


_STACKS = _lists([(2, 3), (2, 3)], [(2,), (2,)], [(), ()])

ROWS = [
    Row("hstack", np.hstack, _STACKS, dtypes=ONCE),
    Row("vstack", np.vstack, _STACKS, dtypes=ONCE),
    Row("dstack", np.dstack, _STACKS, dtypes=ONCE),
    Row("column_stack", np.column_stack, _STACKS, _lists([(2,), (2, 3)]), dtypes=ONCE),
    Row(
        "block_diag",
        _block_diag,
        lambda make: [call(make(2, 3), make(2), make()), call(make(1, 1, 1)).raises(RuntimeError)],
        dtypes=FEW,
    ),
    Row("diag_embed", _diag_embed, cases(((2, 3),), ((2, 3), -1, 2, 0)), dtypes=FEW),
    Row("diag", np.diag, cases(((3,), 1), ((3, 4), -1), ((), RuntimeError)), dtypes=ONCE),
    Row("diagflat", np.diagflat, cases(((2, 2), 1), ((),)), dtypes=ONCE),
    Row(
        "cartesian_prod",
        lambda *vectors: np.array(list(itertools.product(*vectors))),
        lambda make: [call(make(2), make(3), make(2)), call(make(), make(2)).raises(RuntimeError)],
        dtypes=ONCE,
    ),
    Row(
        "combinations",
        _combinations,
        cases(((5,), 3), ((3,), 2, True), ((2,), 3), ((2, 2), 1, RuntimeError)),
        dtypes=ONCE,
    ),
]
