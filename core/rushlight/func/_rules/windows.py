"""Convolution and pooling. Samples join the batch if they share a weight, and are else groups."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.func._levels import Vmap
from rushlight.func._rules._common import folded, leading, rule
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

rule("_max_pool", "_max_pool_with_indices", "_max_pool_backward")(folded)
rule("_window_sums", "_window_sums_backward")(folded)
rule("_overlap_add")(leading)


def _join(level: Vmap, x: Tensor | None, dim: int) -> Tensor | None:
    """Make the samples into groups, along ``dim``."""
    return None if x is None else level.whole(x).movedim(0, dim).flatten(dim, dim + 1)


def _separate(level: Vmap, x: Tensor, dim: int, length: int | None = None) -> Tensor:
    shape = x._impl.shape
    length = shape[dim] // level.size if length is None else length
    return x.reshape(*shape[:dim], level.size, length, *shape[dim + 1 :]).movedim(dim, 0)


def _of_no_samples(level: Vmap, op: Operator, *args: Any) -> Any:
    """There cannot be zero groups."""
    assert op.shape_rule is not None
    return level.whole(args[0]).new_empty((0, *op.shape_rule(*args).shape))


def _times(size: Shape, dim: int, count: int) -> Shape:
    return (*size[:dim], size[dim] * count, *size[dim + 1 :])


@rule("convolution")
def _convolution(
    level: Vmap, op: Operator, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Any:
    if not (level.owns(weight) or level.owns(bias)):
        result = op.call(_join(level, input, 0), weight, bias, *rest)
        return _separate(level, result, 0, len(input))
    if not level.size:
        return _of_no_samples(level, op, input, weight, bias, *rest)
    operands = _join(level, input, 1), _join(level, weight, 0), _join(level, bias, 0)
    return _separate(level, op.call(*operands, *rest[:-1], rest[-1] * level.size), 1)


@rule("_convolution_input_backward")
def _input_backward(
    level: Vmap, op: Operator, grad: Tensor, weight: Tensor, size: Shape, *rest: Any
) -> Any:
    if not level.owns(weight):
        result = op.call(_join(level, grad, 0), weight, _times(size, 0, level.size), *rest)
        return _separate(level, result, 0, size[0])
    if not level.size:
        return _of_no_samples(level, op, grad, weight, size, *rest)
    operands = _join(level, grad, 1), _join(level, weight, 0), _times(size, 1, level.size)
    return _separate(level, op.call(*operands, *rest[:-1], rest[-1] * level.size), 1)


@rule("_convolution_weight_backward")
def _weight_backward(
    level: Vmap, op: Operator, grad: Tensor, input: Tensor, size: Shape, *rest: Any
) -> Any:
    if not level.size:
        return _of_no_samples(level, op, grad, input, size, *rest)
    operands = _join(level, grad, 1), _join(level, input, 1), _times(size, 0, level.size)
    return _separate(level, op.call(*operands, *rest[:-1], rest[-1] * level.size), 0)
