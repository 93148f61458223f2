"""The methods of sparse tensors, and the one operator that a device may speed up for them.

The rest is in ``rushlight.sparse``, which loads when the first sparse tensor is made.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rushlight.dispatch.keys import SPARSE
from rushlight.ops._declare import composite, functions
from rushlight.ops._sparse import is_sparse, package, refuse_unseen
from rushlight.ops.products import check_dtypes
from rushlight.ops.repeating import _repeated_indices
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import sparse_coo, sparse_csc, sparse_csr
from rushlight.tensors.tensor import Tensor, extend, method

if TYPE_CHECKING:
    from rushlight.sparse._entries import Entries

_CHUNK_ELEMENTS = 1 << 18


def _layout(self: Tensor) -> strides.layout:
    """How the elements are stored: ``strided``, or one of the sparse layouts."""
    found: strides.layout = (
        self._storage.pattern.layout if SPARSE in self._impl.keys else strides.strided
    )
    return found


def _has_layout(layout: strides.layout) -> property:
    def has_it(self: Tensor) -> bool:
        return SPARSE in self._impl.keys and self._storage.pattern.layout is layout

    return property(has_it, doc=f"Whether the layout is ``{layout._name}``.")


extend("layout", property(_layout))
extend("is_sparse", _has_layout(sparse_coo))
extend("is_sparse_csr", _has_layout(sparse_csr))


def _entries(name: str, self: Tensor, layout: strides.layout | None = None) -> Entries:
    if not is_sparse(self) or layout not in (None, self._storage.pattern.layout):
        raise RuntimeError(f"{name}: expected {layout or 'a sparse layout'}, got {self.layout}")
    refuse_unseen(f"Tensor.{name}")
    found: Entries = self._storage
    return found


@method
def sparse_dim(self: Tensor) -> int:
    """How many leading dimensions the indices cover."""
    return len(self._storage.pattern.shape) if is_sparse(self) else 0


@method
def dense_dim(self: Tensor) -> int:
    """How many trailing dimensions each value has."""
    return _entries("dense_dim", self).values.ndim - 1 if is_sparse(self) else self.ndim


@method
def _nnz(self: Tensor) -> int:
    return _entries("_nnz", self).pattern.nnz


@method
def is_coalesced(self: Tensor) -> bool:
    """Whether the indices of a COO tensor are known to be sorted and distinct."""
    return _entries("is_coalesced", self, sparse_coo).pattern.checked().is_coalesced


def _check_coalesced(name: str, self: Tensor) -> None:
    if self.is_sparse and not is_coalesced(self):
        raise RuntimeError(f"{name}: the tensor is uncoalesced; call coalesce() first")


@method
def coalesce(self: Tensor) -> Tensor:
    """A COO tensor with its indices sorted, and the values of equal ones summed."""
    _entries("coalesce", self, sparse_coo)
    result: Tensor = self if is_coalesced(self) else package()._entries.coalesced(self)
    return result


@method
def _indices(self: Tensor) -> Tensor:
    return _entries("_indices", self, sparse_coo).pattern.array(0)


@method
def indices(self: Tensor) -> Tensor:
    """The indices of a coalesced COO tensor: a row for each sparse dimension."""
    _check_coalesced("indices", self)
    return _entries("indices", self, sparse_coo).pattern.array(0)


@method
def crow_indices(self: Tensor) -> Tensor:
    """Where each row of a CSR tensor starts among the values, and where the last one ends."""
    return _entries("crow_indices", self, sparse_csr).pattern.array(0)


@method
def col_indices(self: Tensor) -> Tensor:
    """The column of each value of a CSR tensor."""
    return _entries("col_indices", self, sparse_csr).pattern.array(1)


@method
def ccol_indices(self: Tensor) -> Tensor:
    """Where each column of a CSC tensor starts among the values, and where the last one ends."""
    return _entries("ccol_indices", self, sparse_csc).pattern.array(0)


@method
def row_indices(self: Tensor) -> Tensor:
    """The row of each value of a CSC tensor."""
    return _entries("row_indices", self, sparse_csc).pattern.array(1)


@method
def _values(self: Tensor) -> Tensor:
    return _entries("_values", self).shown_by(self)


@method
def values(self: Tensor) -> Tensor:
    """A differentiable view of a sparse tensor's values. A COO tensor must be coalesced."""
    _entries("values", self)
    _check_coalesced("values", self)
    result: Tensor = package()._entries.values_view(self)
    return result


@method
def to_dense(
    self: Tensor, dtype: dtypes.dtype | None = None, *, masked_grad: bool | None = None
) -> Tensor:
    """The same elements in a strided tensor. Only stored ones get a gradient if ``masked_grad``."""
    if is_sparse(self):
        self = package()._conversion.to_dense(self, masked_grad is not False)
    return self if dtype is None else self.to(dtype)


@method
def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: strides.layout | None = None,
    blocksize: None = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The non-zero elements in a sparse layout, by default COO with every dimension sparse."""
    if blocksize is not None:
        raise NotImplementedError(f"to_sparse: there is no block layout, got {blocksize=}")
    convert = package()._conversion.to_sparse
    result: Tensor = convert(self, layout or sparse_coo, sparse_dim, dense_dim)
    return result


@method
def to_sparse_coo(self: Tensor) -> Tensor:
    """``to_sparse()``."""
    return to_sparse(self)


@method
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """``to_sparse(layout=sparse_csr)``."""
    return to_sparse(self, layout=sparse_csr, dense_dim=dense_dim)


@method
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """``to_sparse(layout=sparse_csc)``."""
    return to_sparse(self, layout=sparse_csc, dense_dim=dense_dim)


@method
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor with the indices of ``mask``, and this tensor's elements there."""
    if not isinstance(mask, Tensor):
        raise TypeError(f"sparse_mask: the mask must be a tensor, got {type(mask).__name__}")
    _entries("sparse_mask", mask)
    result: Tensor = package()._conversion.masked(self, mask)
    return result


functions["spmm"] = functions["mm"]


def chunks(count: int, width: int) -> Iterator[slice]:
    """Cut ``count`` rows into runs that fit a cache, so that no step holds a row for each value."""
    step = max(_CHUNK_ELEMENTS // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def owners(starts: Tensor, count: int) -> Tensor:
    """For each of ``count`` values, the number of the compressed row that it is in."""
    lengths = starts[1:].long() - starts[:-1]
    if not starts.is_meta and ((starts[0] != 0) | (starts[-1] != count) | (lengths < 0).any()):
        raise RuntimeError(f"compressed indices must rise from 0 to the number of values, {count}")
    return _repeated_indices.call(lengths, output_size=count)


def _product_shape(starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> TensorImpl:
    name, given = "_compressed_matmul", (starts, indices, values, dense)
    if [x.ndim for x in given] != [1, 1, 1, 2] or not len(starts) or len(indices) != len(values):
        raise RuntimeError(f"{name}: {[x._impl for x in given]} are no CSR matrix and a dense one")
    if starts.dtype is not indices.dtype or starts.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(
            f"{name}: the indices must be int32 or int64, got {starts.dtype} and {indices.dtype}"
        )
    check_dtypes(name, values, dense)
    return TensorImpl.dense((len(starts) - 1, dense.shape[1]), dense.dtype, dense.device)


@composite(
    "_compressed_matmul(Tensor starts, Tensor indices, Tensor values, Tensor dense) -> Tensor",
    shape=_product_shape,
)
def _compressed_matmul(starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """A CSR matrix times a dense one. A kernel must check the indices, which nothing else has."""
    rows, wide = owners(starts, len(values)), dtypes.widened(dense.dtype)
    total = dense.new_zeros(len(starts) - 1, dense.shape[1], dtype=wide)
    for part in chunks(len(values), dense.shape[1]):
        terms = dense.index_select(0, indices[part]) * values[part].to(wide).unsqueeze(1)
        total.index_add_(0, rows[part], terms)
    return total.to(dense.dtype)
