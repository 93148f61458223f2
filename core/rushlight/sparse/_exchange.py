"""Sparse tensors as their strided parts: for pickles, checkpoints and SciPy."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from rushlight.sparse._creation import check_layout, pattern_over, sparse_coo_tensor
from rushlight.sparse._creation import sparse_compressed_tensor as compressed
from rushlight.sparse._entries import join, pattern_of
from rushlight.sparse._pattern import ARRAY_NAMES
from rushlight.sparse._reductions import require_sparse
from rushlight.tensors.strides import layout as Layout
from rushlight.tensors.strides import sparse_coo, sparse_csc, sparse_csr
from rushlight.tensors.tensor import Tensor

# A stride of zero lets a few bytes claim more indices than anyone could check.
_MOST_REPEATED = 1 << 26


def named_parts(x: Tensor) -> dict[str, Tensor]:
    """The index tensors and the values, as they are stored."""
    names = ARRAY_NAMES[x.layout]
    arrays = {name: x._storage.pattern.array(number) for number, name in enumerate(names)}
    return arrays | {"values": x._values()}


def packed(x: Tensor) -> tuple[Any, ...]:
    """All but the layout, as PyTorch's files have it. The values say if it requires grad."""
    *arrays, values = named_parts(x).values()
    claim = (x._storage.pattern.is_coalesced,) if x.is_sparse else ()
    return *arrays, values.requires_grad_(x.requires_grad), x.shape, *claim


def unpacked(layout: Layout, data: Any) -> Tensor:
    """The inverse of ``packed``, which trusts nothing. The indices may not have been read yet."""
    name = "a saved sparse tensor"
    check_layout(name, layout)
    count = len(ARRAY_NAMES[layout]) + 1
    lengths = (count + 1, count + 2) if layout is sparse_coo else (count + 1,)
    is_sound = isinstance(data, tuple) and len(data) in lengths and isinstance(data[count], tuple)
    if not is_sound or not all(isinstance(part, Tensor) for part in data[:count]):
        raise RuntimeError(f"{name} must consist of indices, values and a size")
    (*arrays, values), size, claim = data[:count], data[count], data[count + 1 :]
    if any(x.numel() > max(x._impl.span, _MOST_REPEATED) for x in arrays):
        raise RuntimeError(f"{name} claims far more indices than it holds")
    pattern = pattern_over(name, layout, arrays, values, size, any(claim))
    return join(pattern, values.detach()).requires_grad_(values.requires_grad)


def _rebuild_v1(kind: type[Tensor], layout: Layout, data: tuple[Any, ...]) -> Tensor:
    """Pickles name this function, so it must stay here, and keep reading what they hold."""
    pattern_of(tensor := unpacked(layout, data))
    return Tensor._make_subclass(kind, tensor, tensor.requires_grad)


def reduced(x: Tensor) -> tuple[Any, ...]:
    return _rebuild_v1, (type(x), x.layout, packed(x))


def _scipy(name: str) -> Any:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise ImportError(f"sparse.{name} needs SciPy: pip install scipy") from error


def from_scipy(matrix: Any) -> Tensor:
    """A CPU tensor from one of SciPy's sparse arrays or matrices.

    CSR and CSC keep their layout and share their memory, unless they are unsorted or have
    duplicates. Any other format becomes COO; SciPy's own COO shares its values.
    """
    if not _scipy("from_scipy").issparse(matrix):
        raise TypeError(f"sparse.from_scipy: expected a sparse array, got {type(matrix).__name__}")
    layout = {"csr": sparse_csr, "csc": sparse_csc}.get(matrix.format)
    if layout is None or matrix.ndim != 2:
        matrix = matrix.tocoo()
        indices = np.stack(matrix.coords, dtype=np.int64)
        return sparse_coo_tensor(indices, matrix.data, matrix.shape, device="cpu")
    matrix.check_format()  # since SciPy's own loops trust the indices
    if not matrix.has_canonical_format:  # SciPy would sort it in place later, even for ``max``
        matrix = matrix.copy()
        matrix.sum_duplicates()
    parts = matrix.indptr, matrix.indices, matrix.data, matrix.shape
    return compressed(*parts, layout=layout, device="cpu", check_invariants=False)


def to_scipy(input: Tensor) -> Any:
    """SciPy's ``coo_array``, ``csr_array`` or ``csc_array`` over the memory of a CPU tensor.

    Unsorted CSR and CSC are copied: SciPy sorts in place, and other tensors may share the indices.
    """
    require_sparse("to_scipy", input)
    if input.dense_dim():
        raise NotImplementedError(
            f"sparse.to_scipy: SciPy has no dense dimensions, got {input.dense_dim()}"
        )
    pattern_of(input).check()  # however they were written, since SciPy's loops trust the indices
    *arrays, values = named_parts(input).values()
    *indices, data = [x.numpy() for x in (*arrays, values.requires_grad_(input.requires_grad))]
    kind = getattr(_scipy("to_scipy"), f"{input.layout._name.removeprefix('sparse_')}_array")
    given = (data, tuple(indices[0])) if input.is_sparse else (data, *indices[::-1])
    may_share = input.is_sparse or pattern_of(input).is_coalesced
    return kind(given, shape=tuple(input.shape), copy=not may_share)
