"""Rows for the operators that show a tensor's memory in another shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.families import (
    Dims,
    shapes,
)
from rushlight.testing._table.row import (
    ONCE,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def cases(*each: tuple[Any, ...]) -> Generator:
    """Each case is a shape, further arguments, and last the error if the call is wrong."""

    def samples(make: Make) -> Samples:
        for shape, *rest in each:
            if rest and isinstance(rest[-1], type):
                yield call(make(*shape), *rest[:-1]).raises(rest[-1])
            else:
                yield call(make(*shape), *rest)

    return samples


def contiguous(generator: Generator) -> Generator:
    return lambda make: [sample.plainly() for sample in generator(make)]


def as_strided(x: Array, size: Shape, stride: Shape, offset: int = 0) -> Array:
    steps = [step * x.itemsize for step in stride]
    return np.lib.stride_tricks.as_strided(x.reshape(-1)[offset:], size, steps)


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = x.shape or (1,)
    first, end = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:])


def _expand(x: Array, size: Shape) -> Array:
    return np.broadcast_to(
        x, [x.shape[d] if n == -1 else n for d, n in enumerate(size, -len(size))]
    )


def _squeeze(x: Array, dim: Dims = None) -> Array:
    if dim is None or not x.ndim:
        return x.squeeze()
    return x.squeeze(tuple([d for d in np.atleast_1d(dim) if x.shape[d] == 1]))


def part(x: Array, dim: int, index: Any) -> Array:
    return x[(*[slice(None)] * (dim % x.ndim), index, ...)]


def split(x: Array, sizes: Any, dim: int = 0) -> tuple[Array, ...]:
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return tuple(np.split(x, list(cuts), dim))


def _transpose(x: Array, dim0: int, dim1: int) -> Array:
    return x.swapaxes(dim0, dim1) if x.ndim else x


def _like(*shape: int) -> Generator:
    return lambda make: [call(make(3, 1), other=make(*shape))]


def view_row(name: str, reference: Reference, *generators: Generator, **options: Any) -> Row:
    """No kernel is involved, so one dtype for each size of element is enough."""
    tried = dtypes.bool_, dtypes.float16, dtypes.float32, dtypes.float64
    return Row(name, reference, *generators, dtypes=tried, view=True, **options)


_RESHAPES = cases(
    ((3, 4), (2, -1)),
    ((), (1, 1)),
    ((0, 3), (3, 0)),
    ((2, 3), (2, 1, 3)),
    ((3, 4), (5, -1), RuntimeError),
    ((4,), (-1, -1), RuntimeError),
)
_EXPANDS = cases(((3, 1), (2, -1, 4)), ((), (2, 3)), ((1,), (0,)), ((3, 2), (3, 4), RuntimeError))
_TRANSPOSES = cases(((2, 3, 4), 0, -1), ((), 0, 0), ((0, 3), 0, 1), ((2, 3), 0, 2, IndexError))
_MATRICES = cases(((3, 5),), ((3,),), ((),), ((2, 3, 4), RuntimeError))
_SQUEEZES = cases(
    ((1, 3, 1),), ((1, 3, 1), -1), ((1, 3, 1), (0, 1)), ((), 0), ((1,), 1, IndexError)
)
_UNSQUEEZES = cases(((3, 5), 1), ((3, 5), -1), ((), 0), ((0,), 0), ((3,), 2, IndexError))
_SECTIONS = cases(((3, 5), [2, 0, 3], 1), ((3, 5), [3]), ((5,), [2, 2], RuntimeError))

ROWS = [
    view_row(
        "as_strided",
        as_strided,
        contiguous(
            cases(
                ((12,), (3, 2), (1, 4), 2),
                ((3, 4), (4, 3), (1, 1)),
                ((4,), (2, 2), (0, 1)),
                ((4,), (), (), 3),
                ((4,), (3,), (2,), RuntimeError),
                ((4,), (2,), (-1,), 2, RuntimeError),
            )
        ),
    ),
    view_row(
        "view",
        np.reshape,
        contiguous(_RESHAPES),
        cases(((3, 4), (3, 2, 2))),
        lambda make: [call(np.broadcast_to(make(3), (2, 3)), (6,)).raises(RuntimeError)],
    ),
    view_row(
        "as_strided_",
        as_strided,
        contiguous(cases(((6,), (2, 2), (1, 2), 1))),
        differentiable=False,
    ),
    view_row("swapdims_", _transpose, _TRANSPOSES, differentiable=False),
    view_row("reshape", np.reshape, _RESHAPES),
    view_row("view_as", lambda x, other: x.reshape(other.shape), _like(1, 3)),
    view_row("reshape_as", lambda x, other: x.reshape(other.shape), _like(1, 3)),
    view_row(
        "flatten",
        _flatten,
        shapes(),
        cases(((2, 3, 4), 1), ((2, 3, 4), 0, 1), ((2, 3), 1, 0, RuntimeError)),
    ),
    view_row("expand", _expand, _EXPANDS),
    view_row("broadcast_to", _expand, _EXPANDS),
    view_row("expand_as", lambda x, other: _expand(x, other.shape), _like(2, 3, 4)),
    view_row(
        "permute",
        np.transpose,
        cases(((2, 3, 4), (-1, 0, 1)), ((), ()), ((2, 3), (0, 0), RuntimeError)),
    ),
    view_row("transpose", _transpose, _TRANSPOSES),
    view_row("t", np.transpose, _MATRICES),
    view_row("T", np.transpose, cases(((3, 5),), ((0, 3),))),
    view_row("mT", np.matrix_transpose, cases(((2, 3, 4),), ((3,), RuntimeError))),
    view_row(
        "movedim",
        np.moveaxis,
        cases(
            ((2, 3, 4), 0, -1), ((2, 3, 4), (0, 1), (2, 0)), ((2, 3), (0, 1), (0,), RuntimeError)
        ),
    ),
    view_row("squeeze", _squeeze, _SQUEEZES),
    view_row("unsqueeze", np.expand_dims, _UNSQUEEZES),
    view_row(
        "select",
        part,
        cases(
            ((3, 5), 1, -2),
            ((3,), 0, 1),
            ((3, 0), 0, 2),
            ((3,), 0, 3, IndexError),
            ((), 0, 0, IndexError),
        ),
    ),
    view_row(
        "slice",
        lambda x, dim, *bounds: part(x, dim, slice(*bounds)),
        cases(((3, 5), 1, 1, None, 2), ((5,), 0, -3, 99), ((5,), 0, 4, 2)),
    ),
    view_row(
        "narrow",
        lambda x, dim, start, length: part(x, dim, slice(start, start + length or None)),
        cases(
            ((3, 5), 1, 1, 3),
            ((5,), 0, -2, 2),
            ((5,), 0, 5, 0),
            ((5,), 0, 3, 3, RuntimeError),
            ((5,), 0, 6, 0, IndexError),
        ),
    ),
    view_row("split_with_sizes", split, _SECTIONS),
    view_row(
        "split", split, cases(((3, 5), 2, -1), ((0, 3), 2), ((3,), 0, RuntimeError)), _SECTIONS
    ),
    view_row(
        "chunk",
        lambda x, chunks, dim=0: split(x, -(-x.shape[dim] // chunks), dim),
        cases(((3, 5), 2, 1), ((6,), 4), ((3,), 0, RuntimeError)),
    ),
    view_row(
        "unbind",
        lambda x, dim=0: tuple([part(x, dim, n) for n in range(x.shape[dim])]),
        cases(((3, 5), 1), ((3,),), ((0, 3),), ((), IndexError)),
    ),
    view_row("alias", lambda x: x, shapes()),
    view_row("detach", lambda x: x, lambda make: [call(make(2)).with_gradient([0, 0])]),
    # These change the tensor that they are given, and so cannot take a leaf that needs a gradient.
    view_row("transpose_", _transpose, _TRANSPOSES, differentiable=False),
    view_row("t_", np.transpose, _MATRICES, differentiable=False),
    view_row("squeeze_", _squeeze, _SQUEEZES, differentiable=False),
    view_row("unsqueeze_", np.expand_dims, _UNSQUEEZES, differentiable=False),
    Row(
        "broadcast_shapes",
        np.broadcast_shapes,
        lambda make: [call((3, 1), (2, 1, 0)), call((2,), (3,)).raises(RuntimeError)],
        dtypes=ONCE,
    ),
]
