"""Gathering, scattering and joining along a dimension."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator, map_tensors, tensors_in
from rushlight.func._levels import Vmap
from rushlight.func._rules._common import aligned, leading, past_batch, rule
from rushlight.loops.iteration import apart
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

rule("prims.argsort", "_leading")(leading)


@rule("gather", "scatter_", "scatter_add_", "_combine_", "prims.gather", "prims.scatter_")
def _by_index(level: Vmap, op: Operator, self: Tensor, dim: int, index: Tensor, *rest: Any) -> Any:
    if any(x.ndim != self.ndim or not x.ndim for x in tensors_in((index, *rest))):
        return NotImplemented
    whole, others = level.whole(self), map_tensors(level.whole, (index, *rest))
    if op.namespace == "prims" and op.schema.written:  # its caller could not see any overlap
        others = map_tensors(lambda x: apart("scatter", whole, x), others)
    return op.apply((whole, past_batch(op, dim, self.ndim), *others))


@rule("index_select")
def _index_select(level: Vmap, op: Operator, self: Tensor, dim: int, index: Tensor) -> Any:
    if level.owns(index) or not self.ndim:
        return NotImplemented
    return op.call(level.unwrap(self), past_batch(op, dim, self.ndim), index)


@rule("embedding")
def _embedding(level: Vmap, op: Operator, weight: Tensor, indices: Tensor, *rest: Any) -> Any:
    if level.owns(weight) or rest[1]:  # each sample has its own counts to scale by
        return NotImplemented
    return op.call(weight, level.unwrap(indices), *rest)


@rule("cat")
def _cat(level: Vmap, op: Operator, tensors: tuple[Tensor, ...], dim: int) -> Any:
    rank = max([x.ndim for x in tensors])
    parts = [level.whole(x) for x in tensors if x.ndim == rank]
    dim = past_batch(op, dim, rank) if rank > 1 else 1
    # An empty vector may be joined to anything, and still has a say in the dtype.
    shape = (*parts[0].shape[:dim], 0, *parts[0].shape[dim + 1 :])
    parts += [aligned(level, x, 1).view(shape) for x in tensors if x.ndim != rank]
    return op.call(parts, dim)


@rule("flip")
def _flip(level: Vmap, op: Operator, self: Tensor, dims: Shape) -> Any:
    if not self.ndim:
        return NotImplemented
    return op.call(level.unwrap(self), past_batch(op, dims, self.ndim))


@rule("constant_pad_nd")
def _pad(level: Vmap, op: Operator, self: Tensor, pad: Shape, value: Any) -> Any:
    return leading(level, op, self, pad, value) if len(pad) <= 2 * self.ndim else NotImplemented
