"""Reordering, picking and joining the dimensions of sparse tensors."""

from __future__ import annotations

from rushlight.dispatch.operator import Operator
from rushlight.loops.indexing import out_of_range
from rushlight.ops._sparse import is_sparse
from rushlight.ops.gathering import as_index
from rushlight.ops.joining import cat
from rushlight.ops.repeating import runs
from rushlight.ops.searching import searchsorted
from rushlight.sparse._conversion import spread
from rushlight.sparse._entries import join, split
from rushlight.sparse._layer import rule, unsupported
from rushlight.sparse._pattern import Pattern, arrange, coo, plainly
from rushlight.tensors.strides import Shape, sparse_coo, wrap_dim, wrap_dims
from rushlight.tensors.tensor import Tensor


@rule("permute")
def _permute(op: Operator, self: Tensor, dims: Shape) -> Tensor:
    """A compressed matrix keeps its memory, and becomes one of the other layout."""
    if len(dims) != self.ndim:
        raise RuntimeError(f"{op.name}: {dims} is not an order of {self.ndim} dimensions")
    dims, rank = wrap_dims(op.name, dims, self.ndim), self.sparse_dim()
    if any(dim >= rank for dim in dims[:rank]):
        raise unsupported(op, self, case="exchanging a sparse dimension with a dense one")
    pattern, values = split(self)
    values = values.permute(0, *[dim - rank + 1 for dim in dims[rank:]])
    return join(pattern.permuted(dims[:rank]), values.clone() if self.is_sparse else values)


@rule("transpose")
def _transpose(op: Operator, self: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = (wrap_dim(op.name, dim, self.ndim) for dim in (dim0, dim1))
    dims = [{first: second, second: first}.get(dim, dim) for dim in range(self.ndim)]
    return _permute(op, self, tuple(dims))


@rule("t")
def _t(op: Operator, self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {self._impl.shape}")
    return _transpose(op, self, 0, -1)


def like(model: Pattern, shape: Shape, indices: Tensor, values: Tensor) -> Tensor:
    """These entries in the model's layout, or as COO if that cannot have the shape."""
    if model.layout is sparse_coo or len(shape) != 2:
        return join(coo(shape, indices, False), values)
    arranged = arrange(model.layout, shape, indices, model.index_dtype)
    return join(arranged.pattern, arranged.carry(values))


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def without(indices: Tensor, dims: Shape) -> Tensor:
    """The coordinates in the other dimensions."""
    return cat([indices[:0], *[row[None] for d, row in enumerate(indices) if d not in dims]])


def _dimension(op: Operator, self: Tensor, dim: int) -> int:
    if not self.ndim:
        raise IndexError(f"{op.name}: a 0-dim tensor has no dimension {dim}")
    return wrap_dim(op.name, dim, self.ndim)


@rule("select")
def _select(op: Operator, self: Tensor, dim: int, index: int) -> Tensor:
    """Once no sparse dimension is left, the result is strided."""
    (pattern, values), dim = split(self), _dimension(op, self, dim)
    rank, size = len(pattern.shape), self.shape[dim]
    if not -size <= index < size:
        raise IndexError(
            f"select: index {index} is out of range for dimension {dim} of size {size}"
        )
    if dim >= rank:
        return join(pattern, values.select(dim - rank + 1, index).clone())
    with plainly():
        indices = pattern.indices()
        (kept,) = (indices[dim] == index % size).nonzero(as_tuple=True)
        indices = without(indices.index_select(1, kept), (dim,))
    rest = coo(pattern.shape[:dim] + pattern.shape[dim + 1 :], indices, pattern.is_coalesced)
    return (join if rest.shape else spread)(rest, values.index_select(0, kept))


@rule("unbind")
def _unbind(op: Operator, self: Tensor, dim: int) -> tuple[Tensor, ...]:
    return tuple([self.select(dim, index) for index in range(self.size(dim))])


@rule("slice")
def _slice(
    op: Operator, self: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    (pattern, values), dim = split(self), _dimension(op, self, dim)
    if step <= 0:
        raise ValueError(f"slice: the step must be positive, got {step}")
    if dim >= (rank := len(pattern.shape)):
        return join(pattern, op(values, dim - rank + 1, start, end, step).clone())
    wanted = range(self.shape[dim])[start:end:step]
    with plainly():
        indices = pattern.indices().clone()
        row = indices[dim].sub_(wanted.start)
        is_kept = (row >= 0) & (row < wanted.stop - wanted.start) & (row % step == 0)
        (kept,) = is_kept.nonzero(as_tuple=True)
        row //= step
        indices = indices.index_select(1, kept)
    return like(pattern, _resized(pattern.shape, dim, len(wanted)), indices, values[kept])


def matches(ordered: Tensor, sought: Tensor) -> tuple[Tensor, Tensor]:
    """Every pair of a place in ``sought`` and one in the sorted vector that hold the same."""
    firsts = searchsorted(ordered, sought)
    counts = searchsorted(ordered, sought, right=True) - firsts
    owners, steps = runs(counts, counts.sum().item())
    return owners, firsts[owners] + steps


@rule("index_select")
def _index_select(op: Operator, self: Tensor, dim: int, index: Tensor) -> Tensor:
    if is_sparse(index) or index.ndim > 1:
        raise IndexError(f"index_select: the index must be a strided vector, got {index._impl}")
    (pattern, values), dim = split(self), _dimension(op, self, dim)
    if dim >= (rank := len(pattern.shape)):
        return join(pattern, values.index_select(dim - rank + 1, index))
    with plainly():
        ordered, order = as_index(op.name, index).reshape(-1).sort()
        if len(ordered) and not 0 <= ordered[0] <= ordered[-1] < self.shape[dim]:
            raise out_of_range(index, dim, self.shape[dim])
        indices = pattern.indices()
        kept, places = matches(ordered, indices[dim])
        indices = indices.index_select(1, kept)
        indices[dim] = order[places]
    return like(pattern, _resized(pattern.shape, dim, len(order)), indices, values[kept])


@rule("unsqueeze")
def _unsqueeze(op: Operator, self: Tensor, dim: int) -> Tensor:
    if not self.is_sparse:
        raise unsupported(op, self)
    (pattern, values), dim = split(self), wrap_dim(op.name, dim, self.ndim + 1)
    values = values.clone()
    if dim > (rank := len(pattern.shape)):
        return join(pattern, values.unsqueeze(dim - rank + 1))
    with plainly():
        indices = pattern.indices()
        indices = cat([indices[:dim], indices.new_zeros(1, pattern.nnz), indices[dim:]])
    shape = (*pattern.shape[:dim], 1, *pattern.shape[dim:])
    return join(coo(shape, indices, pattern.is_coalesced), values)


@rule("cat")
def _cat(op: Operator, tensors: tuple[Tensor, ...], dim: int) -> Tensor:
    first = tensors[0]
    dim, rank = _dimension(op, first, dim), first.sparse_dim()
    kinds = {(x.layout, x.sparse_dim(), x.ndim, _resized(x.shape, dim, 0)) for x in tensors}
    if len(kinds) > 1:
        given = ", ".join(f"{x._impl.shape} of {x.layout}" for x in tensors)
        raise RuntimeError(f"cat: the tensors may differ only in dimension {dim}, got {given}")
    if dim >= rank:
        raise unsupported(op, first, case="joining along a dense dimension")
    (patterns, values), blocks, size = zip(*map(split, tensors), strict=True), [], 0
    with plainly():
        for pattern in patterns:
            blocks.append(pattern.indices().clone())
            blocks[-1][dim] += size
            size += pattern.shape[dim]
        indices = cat(blocks, 1)
    return like(patterns[0], _resized(patterns[0].shape, dim, size), indices, cat(values))
