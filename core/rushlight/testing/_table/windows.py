"""Rows for convolution, pooling and patches. The references visit one window at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import (
    NUMERIC,
    ONCE,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    call,
)

#: For rows of many kernels: one dtype that is computed as it is, and one that is widened.
FEW = (dtypes.float32, dtypes.float16)
_SIZES = {1: (5,), 2: (4, 5), 3: (2, 3, 4)}


def _each(rank: int, *values: Any) -> list[Array]:
    return [np.broadcast_to(value, rank) for value in values]


def _pairs(
    lengths: Shape, counts: Any, size: Any, stride: Any, padding: Any, dilation: Any
) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Each window, each of its elements that is not padding, and where that lies."""
    for window in np.ndindex(*counts):
        for tap in np.ndindex(*size):
            at = np.multiply(window, stride) + np.multiply(tap, dilation) - padding
            if (at >= 0).all() and (at < lengths).all():
                yield window, tap, tuple(at)


def _counts(lengths: Shape, size: Any, stride: Any, padding: Any, dilation: Any) -> Array:
    return (np.add(lengths, 2 * padding) - dilation * (np.array(size) - 1) - 1) // stride + 1


def _convolution(
    x: Array,
    weight: Array,
    bias: Array = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: bool = False,
    output_padding: Any = 0,
    groups: int = 1,
) -> Array:
    if x.ndim < weight.ndim:
        rest = stride, padding, dilation, transposed, output_padding, groups
        return _convolution(x[None], weight, bias, *rest)[0]
    size, given = weight.shape[2:], x.shape[2:]
    stride, dilation = _each(len(size), stride, dilation)
    spread = dilation * (np.array(size) - 1)
    if padding == "same":
        padding, made = spread // 2, given
    else:
        (padding,) = _each(len(size), 0 if padding == "valid" else padding)
        made = _counts(given, size, stride, padding, dilation)
    if transposed:
        made = (np.array(given) - 1) * stride - 2 * padding + spread + 1 + output_padding
    x = x.reshape(len(x), groups, x.shape[1] // groups, *given)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    result: Array = np.zeros((len(x), groups, weight.shape[1 + transposed], *made), x.dtype)
    lengths, counts = (made, given) if transposed else (given, made)
    for window, tap, at in _pairs(lengths, counts, size, stride, padding, dilation):
        if transposed:
            result[(..., *at)] += np.einsum("ngi,gio->ngo", x[(..., *window)], weight[(..., *tap)])
        else:
            result[(..., *window)] += np.einsum("ngi,goi->ngo", x[(..., *at)], weight[(..., *tap)])
    result = result.reshape(len(x), groups * result.shape[2], *made)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(size))


def _convolutions(make: Make) -> Samples:
    def sample(*geometry: Any) -> Any:
        return call(make(2, 2, 4, low=-1, high=1), make(2, 1, 2), make(2), *geometry)

    yield sample([2], [1], [1], False, [0], 2)
    if make.dtype in (dtypes.float32, dtypes.float64):
        yield sample([1], [1], [2], True, [1], 2).plainly()
    yield sample([1], [0], [1], False, [0], 1).raises(RuntimeError)
    yield sample([1], [0], [4], False, [0], 2).raises(RuntimeError)
    yield sample([1], [0], [1], True, [1], 2).raises(RuntimeError)


def _convolution_rows(rank: int) -> list[Row]:
    space, kernel = (3, 2, 2)[-rank:] if rank > 1 else (4,), (2, 1, 2)[-rank:]

    def forward(make: Make) -> Samples:
        yield call(make(2, 2, *space, low=-1, high=1), make(3, 2, *kernel), make(3), 2, 1)
        yield call(make(1, *space), make(2, 1, *kernel), padding="same").plainly()
        yield call(make(0, 1, *space), make(2, 1, *kernel), padding="valid").plainly()
        yield call(make(1, *space), make(2, 1, *kernel), None, 2, "same").raises(RuntimeError)

    def transposed(make: Make) -> Samples:
        x, weight = make(1, 2, *space, low=-1, high=1), make(2, 1, *kernel)
        yield call(x, weight, make(1), 2, output_padding=1).plainly()
        yield call(x, weight, padding=9).raises(RuntimeError)

    adjoint = functools.partial(_convolution, transposed=True)
    return [
        Row(f"conv{rank}d", _convolution, forward, dtypes=ONCE, tolerance=SUMMED),
        Row(f"conv_transpose{rank}d", adjoint, transposed, dtypes=ONCE, tolerance=SUMMED),
    ]


# Pooling. A layout gives, for each dimension, the positions of each window, padding included.

Layout = list[list[range]]


def _sliding(
    lengths: Shape,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Layout:
    layout = []
    for n, k, s, p, d in zip(
        lengths, *_each(len(lengths), size, stride or size, padding, dilation), strict=True
    ):
        room = n + p - (k - 1) * d
        starts = range(-p, min(room + s - 1, n) if ceil_mode else room, s)
        layout.append([range(start, min(start + k * d, n + p), d) for start in starts])
    return layout


def _adaptive(lengths: Shape, counts: Any) -> Layout:
    return [
        [range(i * n // count, math.ceil((i + 1) * n / count)) for i in range(count)]
        for n, count in zip(lengths, *_each(len(lengths), counts), strict=True)
    ]


def _pool(x: Array, layout: Layout, reduce: Reference, dtype: Any = None) -> Array:
    """``reduce`` gets a window's values, their places, and its area with the padding."""
    lengths, counts = x.shape[-len(layout) :], [len(each) for each in layout]
    result: Array = np.zeros((*x.shape[: -len(layout)], *counts), dtype or x.dtype)
    flat, numbers = x.reshape(*x.shape[: -len(layout)], -1), np.arange(math.prod(lengths))
    for window in np.ndindex(*counts):
        spans = [each[i] for each, i in zip(layout, window, strict=True)]
        inside = [
            [at for at in span if 0 <= at < n] for span, n in zip(spans, lengths, strict=True)
        ]
        places = numbers.reshape(lengths)[np.ix_(*inside)].ravel()
        result[(..., *window)] = reduce(flat[..., places], places, math.prod(map(len, spans)))
    return result


def _greatest(x: Array, layout: Layout, with_indices: bool) -> Any:
    values = _pool(x, layout, lambda values, places, area: values.max(-1))
    if not with_indices:
        return values
    return values, _pool(x, layout, lambda values, at, area: at[values.argmax(-1)], np.int64)


def _pooling_rows(rank: int) -> list[Row]:
    space = _SIZES[rank]

    def max_pool(x: Array, *args: Any, return_indices: bool = False, **options: Any) -> Any:
        return _greatest(x, _sliding(x.shape[-rank:], *args, **options), return_indices)

    def avg_pool(
        x: Array,
        size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Array:
        layout = _sliding(x.shape[-rank:], size, stride, padding, 1, ceil_mode)
        return _pool(
            x, layout, lambda v, at, area: v.sum(-1) / (area if count_include_pad else len(at))
        )

    def lp_pool(x: Array, p: float, size: Any) -> Array:
        layout = _sliding(x.shape[-rank:], size)
        return _pool(x, layout, lambda values, places, area: np.linalg.norm(values, p, -1))

    def adaptive_max_pool(x: Array, counts: Any, return_indices: bool = False) -> Any:
        return _greatest(x, _adaptive(x.shape[-rank:], counts), return_indices)

    def adaptive_avg_pool(x: Array, counts: Any) -> Array:
        return _pool(x, _adaptive(x.shape[-rank:], counts), lambda v, places, area: v.mean(-1))

    def max_unpool(x: Array, indices: Array, size: int) -> Array:
        result: Array = np.zeros((len(x), *np.multiply(x.shape[1:], size)))
        for channel, values, places in zip(result, x, indices, strict=True):
            channel.flat[places] = values
        return result

    def fractional(
        x: Array, size: int, count: int, *, _random_samples: Array, return_indices: bool = False
    ) -> Any:
        layout = []
        for n, u in zip(x.shape[1:], _random_samples[0, 0, :: -1 if rank == 2 else 1], strict=True):
            pitch = (n - size) / (count - 1)
            starts = [int((i + u) * pitch) - int(u * pitch) for i in range(count - 1)]
            layout.append([range(start, start + size) for start in (*starts, n - size)])
        return _greatest(x, layout, return_indices)

    def indexed(reference: Reference) -> Reference:
        return lambda *args, **options: reference(*args, **options, return_indices=True)

    def given(*args: Any, **options: Any) -> Generator:
        return lambda make: [call(make(2, *space, low=0.5), *args, **options).plainly()]

    def sliding(make: Make) -> Samples:
        yield call(make(2, *space), 2)
        yield call(make(1, 2, *space), 3, 2, 1, ceil_mode=True).plainly()
        yield call(make(2, *space), 2, 2, 2).raises(RuntimeError)
        yield call(make(2, *space), 6).raises(RuntimeError)

    def with_nan(make: Make) -> Samples:
        x = make(2, *space)
        x[0].flat[1], x[1] = math.nan, -math.inf
        yield call(x, 2, 2, 1).plainly()

    def unpooling(make: Make) -> Samples:
        x, indices = max_pool(make(2, *space), 2, return_indices=True)
        yield call(x, np.arange(x.size).reshape(x.shape) % x[0].size * 2, 2).plainly()
        yield call(x, indices + 999, 2).raises(RuntimeError).reading()

    def fractions(make: Make) -> Samples:
        samples = make(1, 1, rank, low=0, high=1)
        yield call(make(1, *(4, 4, 6)[-rank:]), 2, 3, _random_samples=samples).plainly()

    def row(name: str, reference: Reference, *generators: Generator, **options: Any) -> Row:
        return Row(name.format(rank), reference, *generators, **{"dtypes": ONCE, **options})

    layer, rounded = "nn.functional.", {"tolerance": SUMMED, "dtypes": FEW if rank == 2 else ONCE}
    rows = [
        row("max_pool{}d", max_pool, sliding, with_nan, dtypes=rounded["dtypes"]),
        row("max_pool{}d_with_indices", indexed(max_pool), given(2, 1, 1, 2), with_nan),
        row("avg_pool{}d", avg_pool, sliding, given(3, 2, 1, count_include_pad=False), **rounded),
        row("adaptive_max_pool{}d", indexed(adaptive_max_pool), given(3)),
        row("adaptive_avg_pool{}d", adaptive_avg_pool, given(3), given(1), **rounded),
        row(layer + "max_pool{}d", max_pool, given(2), given(2, return_indices=True)),
        row(layer + "max_pool{}d_with_indices", indexed(max_pool), given(2)),
        row(layer + "avg_pool{}d", avg_pool, given(2), tolerance=SUMMED),
        row(layer + "lp_pool{}d", lp_pool, given(2, 2), given(math.inf, 2), tolerance=SUMMED),
        row(layer + "adaptive_max_pool{}d", adaptive_max_pool, given(3)),
        row(layer + "adaptive_max_pool{}d_with_indices", indexed(adaptive_max_pool), given(3)),
        row(layer + "adaptive_avg_pool{}d", adaptive_avg_pool, given(1), tolerance=SUMMED),
        row(layer + "max_unpool{}d", max_unpool, unpooling),
    ]
    if rank > 1:
        rows.append(row(layer + "fractional_max_pool{}d", fractional, fractions))
        rows.append(
            row(layer + "fractional_max_pool{}d_with_indices", indexed(fractional), fractions)
        )
    return rows


# Patches


def _unfold(x: Array, size: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    size, *geometry = _each(2, size, stride, padding, dilation)
    counts = _counts(x.shape[-2:], size, *geometry)
    result: Array = np.zeros((*x.shape[:-2], *size, *counts), x.dtype)
    for window, tap, at in _pairs(x.shape[-2:], counts, size, *geometry):
        result[(..., *tap, *window)] = x[(..., *at)]
    return result.reshape(*x.shape[:-3], -1, counts.prod())


def _fold(x: Array, lengths: Shape, size: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    size, *geometry = _each(2, size, stride, padding, dilation)
    counts = _counts(lengths, size, *geometry)
    x = x.reshape(*x.shape[:-2], -1, *size, *counts)
    result: Array = np.zeros((*x.shape[:-4], *lengths))
    for window, tap, at in _pairs(lengths, counts, size, *geometry):
        result[(..., *at)] += x[(..., *tap, *window)]
    return result


def _unfolds(make: Make) -> Samples:
    yield call(make(1, 2, 3, 4), 2, (1, 2), 1, (2, 1)).plainly()
    yield call(make(2, 2, 2), 1, 1, 0, 1).plainly()
    yield call(make(2, 2, 2), 3, 1, 0, 1).raises(RuntimeError)


def _folds(make: Make) -> Samples:
    yield call(make(1, 8, 8), (3, 4), 2, (1, 2), 1, (2, 1)).plainly()
    yield call(make(9, 2), (3, 4), 3, 1, 0, 1).plainly()
    yield call(make(9, 3), (3, 4), 3, 1, 0, 1).raises(RuntimeError)


def _pixel_shuffle(x: Array, r: int) -> Array:
    channel, row, column = np.indices((x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r))
    return x[..., channel * r * r + row % r * r + column % r, row // r, column // r]


def _pixel_unshuffle(x: Array, r: int) -> Array:
    channel, row, column = np.indices((x.shape[-3] * r**2, x.shape[-2] // r, x.shape[-1] // r))
    return x[..., channel // r**2, row * r + channel // r % r, column * r + channel % r]


def _channel_shuffle(x: Array, groups: int) -> Array:
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]


def _shuffles(make: Make) -> Samples:
    yield call(make(1, 8, 2, 4), 2)
    yield call(make(1, 8, 2, 4), 1).plainly()
    yield call(make(1, 8, 2, 4), 3).raises(RuntimeError)


ROWS = [
    Row(
        "convolution",
        _convolution,
        _convolutions,
        accepts=NUMERIC,
        dtypes=(*FEW, dtypes.float64, dtypes.int64, dtypes.bool_),
        tolerance=SUMMED,
    ),
    *[row for rank in _SIZES for row in (*_convolution_rows(rank), *_pooling_rows(rank))],
    *[Row(name, _unfold, _unfolds, dtypes=ONCE) for name in ("im2col", "nn.functional.unfold")],
    *[
        Row(name, _fold, _folds, dtypes=ONCE, tolerance=SUMMED)
        for name in ("col2im", "nn.functional.fold")
    ],
    Row("pixel_shuffle", _pixel_shuffle, _shuffles, dtypes=ONCE),
    Row("pixel_unshuffle", _pixel_unshuffle, _shuffles, dtypes=ONCE),
    Row("channel_shuffle", _channel_shuffle, _shuffles, dtypes=ONCE),
]
