"""Rows for quantization. The kit judges a quantized result by its integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    CLOSE,
    EQUAL,
    FLOATING,
    ONCE,
    Array,
    DType,
    Make,
    Row,
    Samples,
    Tolerance,
    call,
)


def _integers(x: Array, scale: Any, zero_point: Any, dtype: DType) -> Array:
    limits = dtypes.iinfo(dtype)
    levels = np.clip(np.rint(x / scale + zero_point), limits.min, limits.max)
    return levels.astype(dtypes.QUANTIZED[dtype]._numpy)


def _along(x: Array, axis: int, *vectors: Array) -> list[Array]:
    return [each.reshape(-1, *[1] * (x.ndim - axis - 1)) for each in vectors]


def _channel_integers(x: Array, scales: Array, zeros: Array, axis: int, dtype: DType) -> Array:
    scales, zeros = _along(x, axis, scales, zeros)
    return _integers(x, scales, zeros, dtype)


def _per_tensor(make: Make) -> Samples:
    ends = make.of([0.25, 0.75, -0.25, 1e20, -1e20, np.inf, -np.inf])
    for dtype in dtypes.QUANTIZED:
        yield call(ends, 0.5, 3, dtype).plainly()
    yield call(make(3, 5), 1 / 64, -2, dtypes.qint8)
    yield call(make(3), 0.5, 128, dtypes.qint8).raises(RuntimeError)
    yield call(make(3), 0.5, 0, dtypes.int8).raises(RuntimeError)


def _per_channel(make: Make) -> Samples:
    scales, zero_points = make.of([0.5, 1 / 64, 0.125]), make.of([0, 3, 200], dtypes.int64)
    yield call(make(2, 3, 4), scales, zero_points, 1, dtypes.quint8)
    yield call(make(3, 2), scales, zero_points, 1, dtypes.quint8).raises(RuntimeError)
    yield call(make(3), scales, zero_points, 0, dtypes.qint8).raises(RuntimeError).reading()


def _dynamic(x: Array, dtype: DType, reduce_range: bool) -> Array:
    least, most = (-64, 63) if reduce_range else (0, 255)  # as the samples pair them with dtypes
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = (high - low) / (most - least)
    return _integers(x, scale, np.rint(least - low / scale), dtype)


def _dynamic_samples(make: Make) -> Samples:
    yield call(make(3, 4), dtypes.quint8, False).plainly()
    yield call(make(3, 4, low=1), dtypes.qint8, True).plainly()
    yield call(make.of([1, np.inf]), dtypes.qint8, False).raises(RuntimeError)


def _fake(x: Array, scale: Any, zero_point: Any, least: int, most: int) -> Array:
    return (np.clip(np.rint(x / scale) + zero_point, least, most) - zero_point) * scale


def _fake_per_tensor(make: Make) -> Samples:
    x = make.of([-1.5, -1.125, -0.3, 0.125, 0.375, 1.375, 2])
    inside = make.of([0, 1, 1, 1, 1, 0, 0])
    yield call(x, 0.25, 1, -3, 6).with_gradient(inside)
    if make.thorough:
        yield (
            call(x, make.of(0.25), make.of(1, dtypes.int32), -3, 6).with_gradient(inside).plainly()
        )
    yield call(x, 0.25, 7, -3, 6).raises(RuntimeError)
    yield call(x, 0.25, 0, 1, -1).raises(RuntimeError)


def _fake_per_channel(make: Make) -> Samples:
    x, vectors = (
        make.of([[0.3, -2], [0.3, -2]]),
        (make.of([1, 0.25]), make.of([0, 1], dtypes.int32)),
    )
    yield call(x, *vectors, 0, -3, 6).with_gradient(make.of([[1, 1], [1, 0]]))
    yield call(x, *vectors, 2, -3, 6).raises(RuntimeError)


def _int8_linear(x: Array, weight: Array, scales: Array, zero_points: Array, bias: Array) -> Array:
    levels = weight - (0 if zero_points is None else zero_points[:, None])
    return x @ levels.T * scales + (0 if bias is None else bias)


def _int8_samples(make: Make) -> Samples:
    for batch, n, k in ((3,), 5, 4), ((), 9, 35), ((2, 4), 33, 40), ((0,), 2, 3):
        weight = make(n, k, low=-128, high=127, dtype=dtypes.int8)
        operands = make(*batch, k), weight, make(n, low=0.001, high=0.002)
        yield call(*operands, make(n).round(), make(n))
        yield call(*operands, None, None).plainly()
    yield call(make(2, 4), *operands[1:], None, None).raises(RuntimeError)


_MAKING: dict[str, Any] = {"accepts": ONCE, "differentiable": False}
_FAKING: dict[str, Any] = {"accepts": FLOATING, "tolerance": CLOSE}

ROWS = [
    Row("quantize_per_tensor", _integers, _per_tensor, **_MAKING),
    Row(
        "quantize_per_channel",
        _channel_integers,
        _per_channel,
        **_MAKING,
    ),
    Row("quantize_per_tensor_dynamic", _dynamic, _dynamic_samples, needs_data=True, **_MAKING),
    Row(
        "dequantize",
        lambda x: x.astype(np.float32),
        lambda make: [call(make(2, 3)).plainly()],
        dtypes=(dtypes.int8, dtypes.float32),
        differentiable=False,
    ),
    Row(
        "int_repr",
        np.copy,
        lambda make: [call(make(2)).raises(NotImplementedError)],
        dtypes=ONCE,
    ),
    Row(
        "_dequantize",
        lambda x, scale, zero_point: (x - zero_point) * scale,
        lambda make: [
            call(make(2, 3, high=100), *[make.of(x, dtypes.float32) for x in (0.5, 3)]).plainly()
        ],
        dtypes=tuple(dtypes.QUANTIZED.values()),
        tolerance=EQUAL,
    ),
    Row("fake_quantize_per_tensor_affine", _fake, _fake_per_tensor, **_FAKING),
    Row(
        "fake_quantize_per_channel_affine",
        lambda x, scale, zero, axis, *bounds: _fake(x, *_along(x, axis, scale, zero), *bounds),
        _fake_per_channel,
        dtypes=ONCE,
        **_FAKING,
    ),
    Row(
        "int8_linear",
        _int8_linear,
        _int8_samples,
        dtypes=ONCE,
        tolerance=Tolerance(1024, floor=1),  # the input is rounded to 16 bits
        differentiable=False,
    ),
]
