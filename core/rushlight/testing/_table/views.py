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


def _cases(*cases: tuple[Any, ...]) -> Generator:
    """Each case is a shape, further arguments, and last the error if the call is wrong."""

    def samples(make: Make) -> Samples:
        for shape, *rest in cases:
            if rest and isinstance(rest[-1], type):
                yield call(make(*shape), *rest[:-1]).raises(rest[-1])
            else:
                yield call(make(*shape), *rest)

    return samples


def _contiguous(generator: Generator) -> Generator:
    return lambda make: [sample.plainly() for sample in generator(make)]


def _as_strided(x: Array, size: Shape, stride: Shape, offset: int = 0) -> Array:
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


def _part(x: Array, dim: int, index: Any) -> Array:
    return x[(*[slice(None)] * (dim % x.ndim), index, ...)]


def _split(x: Array, sizes: Any, dim: int = 0) -> tuple[Array, ...]:
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return tuple(np.split(x, list(cuts), dim))


def _transpose(x: Array, dim0: int, dim1: int) -> Array:
    return x.swapaxes(dim0, dim1) if x.ndim else x


def _like(*shape: int) -> Generator:
    return lambda make: [call(make(3, 1), other=make(*shape))]


def _view(name: str, reference: Reference, *generators: Generator, **options: Any) -> Row:
    """No kernel is involved, so one dtype for each size of element is enough."""
    tried = dtypes.bool_, dtypes.float16, dtypes.float32, dtypes.float64
    return Row(name, reference, *generators, dtypes=tried, view=True, **options)


_RESHAPES = _cases(
    ((3, 4), (2, -1)),
    ((), (1, 1)),
    ((0, 3), (3, 0)),
    ((2, 3), (2, 1, 3)),
    ((3, 4), (5, -1), RuntimeError),
    ((4,), (-1, -1), RuntimeError),
)
_EXPANDS = _cases(((3, 1), (2, -1, 4)), ((), (2, 3)), ((1,), (0,)), ((3, 2), (3, 4), RuntimeError))
_TRANSPOSES = _cases(((2, 3, 4), 0, -1), ((), 0, 0), ((0, 3), 0, 1), ((2, 3), 0, 2, IndexError))
_MATRICES = _cases(((3, 5),), ((3,),), ((),), ((2, 3, 4), RuntimeError))
_SQUEEZES = _cases(
    ((1, 3, 1),), ((1, 3, 1), -1), ((1, 3, 1), (0, 1)), ((), 0), ((1,), 1, IndexError)
)
_UNSQUEEZES = _cases(((3, 5), 1), ((3, 5), -1), ((), 0), ((0,), 0), ((3,), 2, IndexError))
_SECTIONS = _cases(((3, 5), [2, 0, 3], 1), ((3, 5), [3]), ((5,), [2, 2], RuntimeError))

ROWS = [
    _view(
        "as_strided",
        _as_strided,
        _contiguous(
            _cases(
                ((12,), (3, 2), (1, 4), 2),
                ((3, 4), (4, 3), (1, 1)),
                ((4,), (2, 2), (0, 1)),
                ((4,), (), (), 3),
                ((4,), (3,), (2,), RuntimeError),
                ((4,), (2,), (-1,), 2, RuntimeError),
            )
        ),
    ),
    _view(
        "view",
        np.reshape,
        _contiguous(_RESHAPES),
        _cases(((3, 4), (3, 2, 2))),
        lambda make: [call(np.broadcast_to(make(3), (2, 3)), (6,)).raises(RuntimeError)],
    ),
    _view("reshape", np.reshape, _RESHAPES),
    _view("view_as", lambda x, other: x.reshape(other.shape), _like(1, 3)),
    _view("reshape_as", lambda x, other: x.reshape(other.shape), _like(1, 3)),
    _view(
        "flatten",
        _flatten,
        shapes(),
        _cases(((2, 3, 4), 1), ((2, 3, 4), 0, 1), ((2, 3), 1, 0, RuntimeError)),
    ),
    _view("expand", _expand, _EXPANDS),
    _view("broadcast_to", _expand, _EXPANDS),
    _view("expand_as", lambda x, other: _expand(x, other.shape), _like(2, 3, 4)),
    _view(
        "permute",
        np.transpose,
        _cases(((2, 3, 4), (-1, 0, 1)), ((), ()), ((2, 3), (0, 0), RuntimeError)),
    ),
    _view("transpose", _transpose, _TRANSPOSES),
    _view("t", np.transpose, _MATRICES),
    _view("T", np.transpose, _cases(((3, 5),), ((0, 3),))),
    _view("mT", np.matrix_transpose, _cases(((2, 3, 4),), ((3,), RuntimeError))),
    _view(
        "movedim",
        np.moveaxis,
        _cases(
            ((2, 3, 4), 0, -1), ((2, 3, 4), (0, 1), (2, 0)), ((2, 3), (0, 1), (0,), RuntimeError)
        ),
    ),
    _view("squeeze", _squeeze, _SQUEEZES),
    _view("unsqueeze", np.expand_dims, _UNSQUEEZES),
    _view(
        "select",
        _part,
        _cases(
            ((3, 5), 1, -2),
            ((3,), 0, 1),
            ((3, 0), 0, 2),
            ((3,), 0, 3, IndexError),
            ((), 0, 0, IndexError),
        ),
    ),
    _view(
        "slice",
        lambda x, dim, *bounds: _part(x, dim, slice(*bounds)),
        _cases(((3, 5), 1, 1, None, 2), ((5,), 0, -3, 99), ((5,), 0, 4, 2)),
    ),
    _view(
        "narrow",
        lambda x, dim, start, length: _part(x, dim, slice(start, start + length or None)),
        _cases(
            ((3, 5), 1, 1, 3),
            ((5,), 0, -2, 2),
            ((5,), 0, 5, 0),
            ((5,), 0, 3, 3, RuntimeError),
            ((5,), 0, 6, 0, IndexError),
        ),
    ),
    _view("split_with_sizes", _split, _SECTIONS),
    _view(
        "split", _split, _cases(((3, 5), 2, -1), ((0, 3), 2), ((3,), 0, RuntimeError)), _SECTIONS
    ),
    _view(
        "chunk",
        lambda x, chunks, dim=0: _split(x, -(-x.shape[dim] // chunks), dim),
        _cases(((3, 5), 2, 1), ((6,), 4), ((3,), 0, RuntimeError)),
    ),
    _view(
        "unbind",
        lambda x, dim=0: tuple([_part(x, dim, n) for n in range(x.shape[dim])]),
        _cases(((3, 5), 1), ((3,),), ((0, 3),), ((), IndexError)),
    ),
    _view("alias", lambda x: x, shapes()),
    _view("detach", lambda x: x, lambda make: [call(make(2)).with_gradient([0, 0])]),
    # These change the tensor that they are given, and so cannot take a leaf that needs a gradient.
    _view("transpose_", _transpose, _TRANSPOSES, differentiable=False),
    _view("t_", np.transpose, _MATRICES, differentiable=False),
    _view("squeeze_", _squeeze, _SQUEEZES, differentiable=False),
    _view("unsqueeze_", np.expand_dims, _UNSQUEEZES, differentiable=False),
    Row(
        "broadcast_shapes",
        np.broadcast_shapes,
        lambda make: [call((3, 1), (2, 1, 0)), call((2,), (3,)).raises(RuntimeError)],
        dtypes=ONCE,
    ),
]
