"""Making and copying tensors, and reading their values. One that is modelled on a sample is one."""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.dispatch.operator import Operator
from rushlight.func._levels import Vmap
from rushlight.func._rules._common import ReadsValue, batch_order, inverse, rule
from rushlight.ops.conversion import layout_like
from rushlight.tensors import strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


@rule("clone", "_to_copy", "empty_like")
def _in_format(level: Vmap, op: Operator, self: Tensor, *rest: Any) -> Any:
    """A memory format is for the dimensions of a sample."""
    args, position = [level.unwrap(self), *rest], op.schema.positions["memory_format"]
    order = batch_order(layout_like(op.name, self._impl, args[position]))
    args[position] = strides.contiguous_format
    if order == sorted(order):
        return op.apply(args)
    return op.apply([args[0].permute(order), *args[1:]]).permute(inverse(order))


@rule("new_empty", "new_full", "new_ones", "new_zeros")
def _new(level: Vmap, op: Operator, self: Tensor, size: Shape, *rest: Any) -> Any:
    return op.apply((level.unwrap(self), (level.size, *size), *rest))


@rule("new_empty_strided")
def _new_strided(
    level: Vmap, op: Operator, self: Tensor, size: Shape, stride: Shape, *rest: Any
) -> Any:
    if len(size) != len(stride):
        return NotImplemented  # to be refused
    steps = max(strides.span(size, stride), 1), *stride
    return op.apply((level.unwrap(self), (level.size, *size), steps, *rest))


@rule("prims.item")
def _item(level: Vmap, op: Operator, self: Tensor) -> NoReturn:
    raise ReadsValue(
        "vmap: a sample has no single value, so neither .item() nor data-dependent control flow "
        "such as `if x > 0` can be used on it; use where() to choose between tensors"
    )


@rule("_nonzero", "masked_select")
def _shaped_by_values(level: Vmap, op: Operator, *args: Any) -> Any:
    if op.name == "masked_select" and not level.owns(args[1]):
        return NotImplemented
    raise ReadsValue(
        f"vmap: {op.name.lstrip('_')}, or indexing with a mask, gives a dynamic shape, which "
        "depends on each sample's values; use where() or masked_fill(), which keep the shape"
    )
