"""Products in which a matrix is sparse."""

from __future__ import annotations

import math
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator
from rushlight.ops import products
from rushlight.ops._families import reduction
from rushlight.ops._sparse import is_sparse
from rushlight.ops.joining import cat, stack
from rushlight.ops.sparsity import _compressed_matmul, chunks
from rushlight.sparse._conversion import check_alike
from rushlight.sparse._entries import as_argument, join, merged, pattern_of, primitive, split
from rushlight.sparse._indexing import matches
from rushlight.sparse._layer import rule, unsupported
from rushlight.sparse._pattern import Pattern, arrange, coo, plainly
from rushlight.sparse._reductions import require_sparse
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, sparse_csr
from rushlight.tensors.tensor import Tensor


@reduction(
    "_row_products(Tensor self, Tensor other, int[1]? dim, bool keepdim=False) -> Tensor",
    variants="",
)
def _row_products(self: Tensor, other: Tensor, dim: Shape) -> Tensor:
    return (self * other).sum(dim, keepdim=True)


def _sampled_product(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """The elements of ``left @ right.T`` at a pattern's entries."""
    rows, columns = pattern.indices()
    sums = [
        _row_products(left.index_select(0, rows[part]), right.index_select(0, columns[part]), 1)
        for part in chunks(pattern.nnz, left.shape[1])
    ]
    return cat(sums)


def _values_gradient(grad: Tensor, mask: Tensor, dense: Tensor, transposes: bool) -> Tensor:
    factors = grad.to_dense(), dense
    return _sampled_product(pattern_of(mask), *(factors[::-1] if transposes else factors))


def _dense_gradient(grad: Tensor, mask: Tensor, values: Tensor, transposes: bool) -> Tensor:
    return _sparse_matmul.call(mask, values, grad.to_dense(), not transposes)


def _batch_product(args: list[Any], batched: list[bool]) -> Tensor:
    mask, values, dense, transposes = args
    if batched[1]:
        raise NotImplementedError("vmap: a sparse matrix must be the same for the whole batch")
    return _over_batches(mask, values, dense, transposes)


def _over_batches(mask: Tensor, values: Tensor, dense: Tensor, transposes: bool) -> Tensor:
    """A batch of matrices is one wide matrix."""
    *batch, depth, width = dense.shape
    wide = dense.movedim(-2, 0).reshape(depth, math.prod(batch) * width)
    product: Tensor = _sparse_matmul.call(mask, values, wide, transposes)
    return product.view(len(product), *batch, width).movedim(0, -2).contiguous()


@primitive(
    "_sparse_matmul(Tensor mask, Tensor values, Tensor dense, bool transposes) -> Tensor",
    derivative=Derivative(
        "SparseAddmmBackward0",
        values=_values_gradient,
        dense=_dense_gradient,
    ),
    batching=_batch_product,
)
def _sparse_matmul(mask: Tensor, values: Tensor, dense: Tensor, transposes: bool) -> Tensor:
    pattern = pattern_of(mask)
    starts, columns, order = (pattern.permuted((1, 0)) if transposes else pattern).by_rows()
    if order is not None:
        values = values.gather(0, order)
    if dense.stride(1) != 1 and len(dense) <= max(pattern.nnz, len(starts)):
        dense = dense.contiguous()  # since a kernel reads whole rows, and most more than once
    return _compressed_matmul.call(
        starts.contiguous(), columns.contiguous(), values.contiguous(), dense
    )


def _times_dense(matrix: Tensor, dense: Tensor, transposes: bool) -> Tensor:
    pattern, values = split(matrix)
    mask = as_argument(pattern)
    if dense.ndim == 1:
        return _sparse_matmul.call(mask, values, dense.unsqueeze(1), transposes).squeeze(1)
    return (_sparse_matmul if dense.ndim == 2 else _over_batches)(mask, values, dense, transposes)


def _dense_times(dense: Tensor, matrix: Tensor, transposes: bool) -> Tensor:
    product = _times_dense(matrix, products._as_rows(dense).t(), not transposes).t().contiguous()
    return product.view(*dense.shape[:-1], product.shape[1])


def _times_sparse(left: Tensor, right: Tensor) -> Tensor:
    (ours, x), (theirs, y) = split(left), split(right)
    with plainly():
        (rows, inner), (depths, columns) = ours.indices(), theirs.indices()
        ordered, order = depths.sort()
        lefts, places = matches(ordered, inner)
        rights = order[places]
        indices = stack([rows[lefts], columns[rights]])
    arranged = arrange(ours.layout, (ours.shape[0], theirs.shape[1]), indices, ours.index_dtype)
    terms = x[lefts].to(dtypes.widened(x.dtype)) * y[rights]
    return join(arranged.pattern, arranged.carry(terms).to(x.dtype))


def _check_factors(op: Operator, left: Tensor, right: Tensor, depth_dim: int = -2) -> None:
    for x in (left, right):
        if is_sparse(x) and not x.ndim == x.sparse_dim() == 2:
            raise unsupported(op, x, case=f"shape {x._impl.shape}, with {x.sparse_dim()} sparse,")
    if not (left.ndim and right.ndim):
        raise products._mismatch(op.name, left, right, "neither may be 0-dim")
    depth = right.shape[depth_dim if right.ndim > 1 else 0]
    products._check_inner(op.name, left, right, left.shape[-1], depth)
    products.check_dtypes(op.name, left, right)
    if left.device is not right.device:
        check_alike(op.name, left, right)


@rule("matmul mm mv")
def _matmul(op: Operator, self: Tensor, other: Tensor) -> Tensor:
    ranks = {"mm": (2, 2), "mv": (2, 1)}.get(op.name.removeprefix("add"))
    if ranks not in (None, (self.ndim, other.ndim)):
        raise products._mismatch(op.name, self, other, f"expected {ranks} dimensions")
    _check_factors(op, self, other)
    if not is_sparse(other):
        return _times_dense(self, other, False)
    return _times_sparse(self, other) if is_sparse(self) else _dense_times(self, other, False)


@rule("bmm")
def _bmm(op: Operator, self: Tensor, mat2: Tensor) -> Tensor:
    """A batch of sparse matrices is one, with blocks along its diagonal."""
    if is_sparse(mat2) or not self.ndim == self.sparse_dim() == 3:
        raise unsupported(op, self, mat2, case="anything but a sparse batch times a dense one")
    count, height, depth = self.shape
    if mat2.ndim != 3 or mat2.shape[:2] != (count, depth):
        raise products._mismatch("bmm", self, mat2, "expected (b, n, m) and (b, m, p)")
    pattern, values = split(self)
    with plainly():
        batch, rows, columns = pattern.indices()
        indices = stack([batch * height + rows, batch * depth + columns])
    blocks = join(coo((count * height, count * depth), indices, pattern.is_coalesced), values)
    return products.mm(blocks, mat2.flatten(0, 1)).view(count, height, mat2.shape[2])


@rule("linear")
def _layer(op: Operator, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if is_sparse(bias) or (is_sparse(input) and is_sparse(weight)):
        raise unsupported(op, input, weight, bias, case="a sparse bias, or two sparse factors,")
    products._linear_shape(input, weight, bias)
    _check_factors(op, input, weight, -1)
    if is_sparse(input):
        product = _times_dense(input, weight.t(), False)
    else:
        product = _dense_times(input, weight, True)
    return product if bias is None else product + bias


@rule("addmm addmv")
def _add_product(
    op: Operator, self: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float
) -> Tensor:
    products.check_dtypes(op.name, self, left, right)
    if is_sparse(left) or is_sparse(right):
        product = _matmul(op, left, right)
    else:
        product = (products.mm if op.name == "addmm" else products.mv)(left, right)
    if is_sparse(self):
        return (self * beta if beta else self.new_zeros(self.shape)).add(product, alpha=alpha)
    return products._add_product(op.name, self, product.to_dense(), beta, alpha, self.dtype)


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The matrix product. With ``reduce="mean"``, each row is divided by its number of entries."""
    if reduce not in ("sum", "mean"):
        raise NotImplementedError(f"sparse.mm: reduce must be 'sum' or 'mean', got {reduce!r}")
    product = products.mm(sparse, dense)
    if reduce == "sum":
        return product
    require_sparse("mm", sparse)
    starts = pattern_of(sparse).arranged(sparse_csr).pattern.array(0)
    return product * (starts.diff().clamp(min=1).unsqueeze(1).to(product.dtype)).reciprocal()


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """``beta * mat + alpha * (mat1 @ mat2)``, as ``rushlight.addmm``."""
    return mat.addmm(mat1, mat2, beta=beta, alpha=alpha)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """``addmm`` of two dense matrices, computed only where the sparse ``input`` has entries."""
    name = "sampled_addmm"
    require_sparse(name, input)
    is_product = mat1.ndim == mat2.ndim == input.sparse_dim() == 2 and mat1.shape[1] == len(mat2)
    if not is_product or input.shape != (len(mat1), mat2.shape[1]):
        raise products._mismatch(
            name, mat1, mat2, f"they must make a matrix of {input._impl.shape}"
        )
    if is_sparse(mat1) or is_sparse(mat2):
        raise NotImplementedError(f"{name}: got factors of {mat1.layout} and {mat2.layout}")
    products.check_dtypes(name, input, mat1, mat2)
    pattern, values = merged(input)
    sums = _sampled_product(pattern, mat1, mat2.t().contiguous())
    return join(pattern, products._add_product(name, values, sums, beta, alpha, input.dtype))
