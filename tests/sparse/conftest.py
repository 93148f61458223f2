"""Sparse matrices of each kind, with the dense arrays that they stand for."""

import functools

import numpy as np
import pytest

import rushlight as rl

KINDS = ["coo", "uncoalesced", "csr", "unsorted int32 csr", "csc"]


def build(kind, array, values=None, device="cpu"):
    """With ``values``, a function of the stored ones gives them."""
    rows, columns = np.nonzero(array.T)[::-1] if kind == "csc" else np.nonzero(array)
    if "unsorted" in kind:
        order = np.lexsort((-columns, rows))
        rows, columns = rows[order], columns[order]
    stored = array[rows, columns]
    if kind == "uncoalesced":
        rows, columns = (np.concatenate([x[::-1], x[:2]]) for x in (rows, columns))
        stored = np.concatenate([stored[:1:-1], stored[1::-1] - 1, np.ones(2, array.dtype)])
    stored = (values or (lambda x: x))(rl.tensor(stored, device=device))
    if "cs" not in kind:
        indices = np.stack([rows, columns])
        return rl.sparse_coo_tensor(indices, stored, array.shape, is_coalesced=kind == "coo")
    major, minor = (columns, rows) if kind == "csc" else (rows, columns)
    starts = np.searchsorted(major, np.arange(array.shape[kind == "csc"] + 1))
    arrays = [x.astype(np.int32 if "int32" in kind else np.int64) for x in (starts, minor)]
    make = rl.sparse_csc_tensor if kind == "csc" else rl.sparse_csr_tensor
    return make(*arrays, stored, array.shape)


@pytest.fixture(params=KINDS)
def make(request):
    return functools.partial(build, request.param)


@pytest.fixture(params=[*KINDS, "uncoalesced on reference", "csr on reference"])
def make_anywhere(request, reference_device):
    kind, _, device = request.param.partition(" on ")
    return functools.partial(build, kind, device=device or "cpu")


@pytest.fixture
def array():
    """With a row and a column of zeros."""
    return np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.5, -0.25, 0, 3]])


@pytest.fixture(params=["coo", "csr", "csc"])
def layout(request):
    return getattr(rl, f"sparse_{request.param}")
