"""Sums, norms and softmax over the stored values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.ops._sparse import is_sparse
from rushlight.ops.gathering import along
from rushlight.sparse._conversion import split_for
from rushlight.sparse._entries import join, merged, sample
from rushlight.sparse._indexing import without
from rushlight.sparse._layer import rule, unsupported
from rushlight.sparse._pattern import Arranged, Pattern, arrange, plainly
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, sparse_coo, wrap_dim, wrap_dims
from rushlight.tensors.tensor import Tensor


def _collapsed(pattern: Pattern, dims: Shape, keepdim: bool) -> Arranged:
    """Where each entry goes if those sparse dimensions are reduced."""
    with plainly():
        if not keepdim:
            shape = tuple([size for dim, size in enumerate(pattern.shape) if dim not in dims])
            return arrange(sparse_coo, shape, without(pattern.indices(), dims))
        indices = pattern.indices().clone()
        for dim in dims:
            indices[dim] = 0
    shape = tuple([1 if dim in dims else size for dim, size in enumerate(pattern.shape)])
    return arrange(pattern.layout, shape, indices, pattern.index_dtype)


@rule("sum")
def _sum(
    op: Operator, self: Tensor, dim: Shape | None, keepdim: bool, dtype: dtypes.dtype | None
) -> Tensor:
    """Once no sparse dimension is left, the result is strided."""
    dtype = dtype or dtypes.promote_types(self.dtype, dtypes.int64)
    (pattern, values), rank = split_for(self, dtype), self.sparse_dim()
    dims = wrap_dims("sum", dim or range(self.ndim), self.ndim)
    outer = tuple([each for each in dims if each < rank])
    inner = [each - rank + 1 for each in dims if rank <= each < self.ndim]
    if len(outer) == rank and not (keepdim and rank):
        total = values.sum([0, *inner], keepdim, dtype=dtype)
        return total[0] if keepdim else total
    values = values.to(dtype).to(dtypes.widened(dtype))
    values = values.sum(inner, keepdim, dtype=values.dtype) if inner else values.clone()
    if outer:
        arranged = _collapsed(pattern, outer, keepdim)
        pattern, values = arranged.pattern, arranged.carry(values)
    return join(pattern, values.to(dtype))


@rule("sum_to_size")
def _sum_to_size(op: Operator, self: Tensor, size: Shape) -> Tensor:
    return op.parts((self, size))(self, size) if size in ((), self.shape) else _shrunk(self, size)


def _shrunk(x: Tensor, size: Shape) -> Tensor:
    added = x.ndim - len(size)
    if added < 0 or any(n not in (1, x.shape[dim]) for dim, n in enumerate(size, added)):
        raise RuntimeError(f"sum_to_size: size {size} does not broadcast to {x._impl.shape}")
    x = x.sum(tuple(range(added))) if added else x
    dims = [dim for dim, n in enumerate(size) if n != x.shape[dim]]
    return x.sum(dims, keepdim=True) if dims else x


@rule("any")
def _any(op: Operator, self: Tensor, dim: Shape | None, keepdim: bool) -> Tensor:
    if dim is not None or keepdim:
        raise unsupported(op, self, case="a choice of dimensions")
    return merged(self)[1].any()


@rule("_norm")
def _norm(
    op: Operator, self: Tensor, kind: str, p: float, dim: Shape | None, keepdim: bool
) -> Tensor:
    if (dim and len(wrap_dims("norm", dim, self.ndim)) < self.ndim) or keepdim or p < 0:
        raise unsupported(op, self, case="a choice of dimensions, or a negative order,")
    values = merged(self)[1].flatten()
    return op(values if len(values) else values.new_zeros(1), kind, p, None, False)


@rule("equal")
def _equal(op: Operator, self: Tensor, other: Tensor) -> bool:
    if not (is_sparse(self) and is_sparse(other)):
        raise unsupported(op, self, other, case="comparing with a strided tensor")
    pairs = (merged(self), other), (merged(other), self)
    return self.shape == other.shape and all(
        values.equal(sample(source, pattern)) for (pattern, values), source in pairs
    )


def require_sparse(name: str, x: Any) -> None:
    if not is_sparse(x):
        got = x.layout if isinstance(x, Tensor) else type(x).__name__
        raise NotImplementedError(f"sparse.{name}: expected a sparse tensor, got {got}")


def sum(
    input: Tensor, dim: int | Sequence[int] | None = None, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The sum over ``dim``, or over everything. It is strided if no sparse dimension is left."""
    require_sparse("sum", input)
    keeps_dtype = dim is not None and input.dtype is not dtypes.bool_
    return input.sum(dim, dtype=dtype or (input.dtype if keeps_dtype else None))


def _normalized(name: str, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    require_sparse(name, x)
    x, dim = x.to(dtype or x.dtype), wrap_dim(name, dim, x.ndim)
    if not x.is_floating_point():
        raise NotImplementedError(f"sparse.{name}: expected floating point, got {x.dtype}")
    (pattern, values), rank = merged(x), x.sparse_dim()
    if dim >= rank:
        return join(pattern, getattr(values, name)(dim - rank + 1 if x.ndim else 0))
    groups, values = _collapsed(pattern, (dim,), False), values.to(dtypes.widened(x.dtype))
    if (slots := groups.slots) is None:  # each is alone
        return join(pattern, getattr(values[None], name)(0)[0].to(x.dtype))
    top = values.new_full((groups.pattern.nnz, *values.shape[1:]), -math.inf)
    top.scatter_reduce_(0, along(slots, values._impl.shape, 0), values.detach(), "amax")
    weights = (shifted := values - top[slots]).exp()
    totals = groups.carry(weights)[slots]
    result = weights / totals if name == "softmax" else shifted - totals.log()
    return join(pattern, result.to(x.dtype))


def softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The softmax of the stored values along ``dim``: the others count as minus infinity."""
    return _normalized("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of each value of ``softmax``."""
    return _normalized("log_softmax", input, dim, dtype)
