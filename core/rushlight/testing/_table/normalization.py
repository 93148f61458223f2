"""Rows for the operators of normalization layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.families import (
    with_nan,
)
from rushlight.testing._table.losses import layer
from rushlight.testing._table.row import (
    FLOATING,
    SUMMED,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def _layer_norm(
    x: Array, shape: Shape, weight: Array = None, bias: Array = 0, eps: float = 1e-5
) -> Array:
    dims = tuple(range(-len(shape), 0))
    unit = (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + eps)
    return unit * (1 if weight is None else weight) + bias


def _layer_norms(make: Make) -> Samples:
    for batch in ((3,), (), (0,)):
        yield call(make(*batch, 5), (5,), make(5), make(5))
    yield call(make(2, 3, 4), (3, 4), eps=0.5)
    if make.thorough:
        yield call(make(2, 2, 3, 4), (3, 4), make(3, 4))
        yield call(make(3, 5), (5,), None, make(5))
        yield call(make(3, 1), (1,), make(1), make(1))
        yield call(make(3, 0), (0,), make(0), make(0))
    yield call(make(3, 67), (67,), make(67), make(67))
    if make.is_float:
        yield call(with_nan(make), (67,))
        yield call(make.of(4096 + 32 * make.indices(3, 2, 64)), (64,))  # a mean far from zero
    yield call(make(3, 5), (3,)).raises(RuntimeError)
    yield call(make(3, 5), (5,), make(3)).raises(RuntimeError)


def _rms_norm(x: Array, shape: Shape, weight: Array = 1, eps: float = 0) -> Array:
    return x / np.sqrt((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def _rms_norms(make: Make) -> Samples:
    yield call(make(3, 5), (5,), make(5), 0.25)
    if make.thorough:
        yield call(make(2, 3, 4), (3, 4)).plainly()
    yield call(make(3, 5), (3,)).raises(RuntimeError)


def _by_channel(x: Array, values: Array, default: float) -> Array:
    return default if values is None else values.reshape(-1, *[1] * (x.ndim - 2))


def _group_norm(
    x: Array, groups: int, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    unit = _layer_norm(x.reshape(len(x), groups, -1), (1,), eps=eps).reshape(x.shape)
    return unit * _by_channel(x, weight, 1) + _by_channel(x, bias, 0)


def _group_norms(make: Make) -> Samples:
    yield call(make(2, 4, 3), 2, make(4), make(4))
    if make.thorough:
        yield call(make(2, 4), 1, eps=0.5).plainly()
    yield call(make(2, 3, 2), 2).raises(RuntimeError)


def _with_statistics(first: Shape) -> Reference:
    """Of the operators: the statistics are over ``first`` and all after the channels."""

    def reference(x: Array, weight: Array, bias: Array, **options: Any) -> Array:
        dims = (*first, *range(2, x.ndim))
        mean = _by_channel(x, options["running_mean"], 0)
        variance = _by_channel(x, options["running_var"], 1)
        if options.get("training", options.get("use_input_stats")):
            mean, variance = x.mean(dims, keepdims=True), x.var(dims, keepdims=True)
        unit = (x - mean) / np.sqrt(variance + options["eps"])
        return unit * _by_channel(x, weight, 1) + _by_channel(x, bias, 0)

    return reference


def _measuring(flag: str) -> Generator:
    def samples(make: Make) -> Samples:
        options: dict[str, Any] = {"momentum": 0.1, "eps": 0.25, "cudnn_enabled": False}
        absent = options | {"running_mean": None, "running_var": None}
        present = options | {"running_mean": make(3), "running_var": make(3, low=0.5)}
        yield call(make(2, 3, 4), make(3), make(3), **absent, **{flag: True})
        yield call(make(2, 3, 4), make(3), make(3), **present, **{flag: False}).plainly()
        if make.dtype is dtypes.float32:  # a mean far from zero
            far = make.of(4096 + 32 * make.indices(3, 2, 3, 32))
            yield call(far, None, None, **absent, **{flag: True}).plainly()
        yield call(make(2, 3, 4), make(4), None, **absent, **{flag: True}).raises(RuntimeError)
        yield call(make(2, 3, 4), None, None, **absent, **{flag: False}).raises(RuntimeError)

    return samples


def _functional_rows(name: str, flag: str, first: Shape) -> list[Row]:
    reference = _with_statistics(first)

    def functional(
        x: Array, mean: Array, variance: Array, weight: Array, bias: Array, measures: bool
    ) -> Array:
        options = {"running_mean": mean, "running_var": variance, "eps": 1e-5, flag: measures}
        return reference(x, weight, bias, **options)

    def samples(make: Make) -> Samples:
        yield call(make(2, 3, 4), None, None, make(3), make(3), True).plainly()
        yield call(make(1, 3, 1), None, None, None, None, True).raises(ValueError)

    return [
        layer(name, reference, _measuring(flag)),
        layer(f"nn.functional.{name}", functional, samples),
    ]


def _local_response_norm(x: Array, size: int, alpha: float, beta: float, k: float) -> Array:
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = (-(size // 2) <= offsets) & (offsets <= (size - 1) // 2)
    return x / (k + alpha * np.einsum("ij,njl->nil", near, x * x) / size) ** beta


def _normalize(x: Array, p: float = 2, dim: int = 1, eps: float = 1e-12) -> Array:
    return x / np.maximum(np.linalg.norm(x, p, dim, keepdims=True), eps)


ROWS = [
    Row("layer_norm", _layer_norm, _layer_norms, accepts=FLOATING, tolerance=SUMMED),
    layer("rms_norm", _rms_norm, _rms_norms),
    layer("group_norm", _group_norm, _group_norms),
    layer("nn.functional.rms_norm", _rms_norm, _rms_norms),
    layer("nn.functional.group_norm", _group_norm, _group_norms),
    *_functional_rows("batch_norm", "training", (0,)),
    *_functional_rows("instance_norm", "use_input_stats", ()),
    layer(
        "nn.functional.local_response_norm",
        _local_response_norm,
        lambda make: [call(make(2, 4, 3), size, 0.5, 0.75, 2.0).plainly() for size in (2, 3, 11)],
    ),
    layer(
        "nn.functional.normalize",
        _normalize,
        lambda make: [call(make(3, 5)).plainly(), call(make(3, 5), 1, 1, 7.5).plainly()],
    ),
]
