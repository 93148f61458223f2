"""Indices are checked when a tensor is made, and can do no harm later."""

import numpy as np
import pytest

import rushlight as rl

COO, CSR = rl.sparse_coo_tensor, rl.sparse_csr_tensor


@pytest.mark.parametrize(
    ("make", "args", "message"),
    [
        (COO, ([[0, 2]], [1, 2], (2,)), "2, which is out of range"),
        (COO, ([[0, -1]], [1, 2]), "-1, which is out of range"),
        (COO, ([[0.5]], [1]), "whole numbers"),
        (COO, ([0, 1], [1, 2]), "a matrix of indices"),
        (COO, ([[0, 1]], [1, 2, 3]), "as many values"),
        (COO, ([[0]], [1], (2, 2)), "does not match"),
        (COO, ([[0]], [[1, 2]], (2, 3)), "does not match"),
        (COO, ([[0], [0]], [1], (2**32, 2**32)), "64 bits"),
        (COO, ([[]], [], (-1,)), "negative"),
        (CSR, ([0, 2], [0, 3], [1, 2], (1, 3)), "col_indices.*out of range"),
        (CSR, ([1, 2], [0, 1], [1, 2]), "rise from 0"),
        (CSR, ([0, 3], [0, 1], [1, 2]), "rise from 0"),
        (CSR, ([0, 2, 1, 2], [0, 1], [1, 2]), "rise from 0"),
        (CSR, ([0, 3], [1, 0, 1], [1, 2, 3]), "twice"),
        (CSR, ([0, 1], [0], [1], (2, 2)), "does not match"),
        (CSR, ([], [], []), "does not match"),
        (CSR, (np.int32([0, 1]), [0], [1]), "int64 or int32"),
        (CSR, ([[0, 1]], [[0]], [[1]]), "no batches"),
    ],
)
def test_invalid_ones_are_refused(make, args, message, device):
    with pytest.raises(RuntimeError, match=message):
        make(*args, device=device, check_invariants=False)


def test_a_claim_of_order_is_checked():
    with pytest.raises(RuntimeError, match="sorted and distinct"):
        COO([[1, 0]], [1, 2], is_coalesced=True)
    with rl.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match="sorted"):
        CSR([0, 2], [1, 0], [1, 2])
    assert CSR([0, 2], [1, 0], [1, 2]).to_dense().tolist() == [[2, 1]]


def index_tensors(x):
    return list(rl.sparse._exchange.named_parts(x).values())[:-1]


@pytest.mark.parametrize("junk", [-1, 1000])
@pytest.mark.parametrize("which", [0, -1])
def test_overwritten_ones_are_noticed(make_anywhere, array, junk, which):
    x = make_anywhere(array)
    dense = rl.ones(4, 3, dtype=rl.float64, device=x.device)
    before = x @ dense
    kept = (indices := index_tensors(x)[which]).clone()
    indices[..., 1] = junk
    for use in (lambda: x @ dense, x.to_dense, x.t, x.sum):
        with pytest.raises(RuntimeError, match=r"out of range|rise from 0"):
            use()
    indices.copy_(kept)
    assert (x @ dense).equal(before)


@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize("junk", [-5, 2**31 - 1])
def test_those_overwritten_through_numpy_are_not_followed(make, array, which, junk):
    x = make(array)
    index_tensors(x)[which].numpy()[..., 1] = junk
    for use in (lambda: x @ rl.ones(4, 9).double(), lambda: rl.ones(3).double() @ x, x.to_dense):
        with pytest.raises((IndexError, RuntimeError)):
            use()
    with pytest.raises(RuntimeError):
        rl.sparse.to_scipy(x)


def test_valid_writes_take_effect():
    indices = rl.tensor([[0, 1], [0, 1]])
    x, dense = COO(indices, [1.0, 2], is_coalesced=True), rl.tensor([1.0, 10])
    assert (x @ dense).tolist() == (dense @ x).tolist() == [1, 20]
    indices[0, 1] = indices[1, 1] = 0
    assert (x @ dense).tolist() == (dense @ x).tolist() == [3, 0] and not x.is_coalesced()
    x.coalesce().indices().fill_(1)
    indices.resize_(100)
    assert x.coalesce().to_dense().tolist() == [[3, 0], [0, 0]]


def test_a_write_between_forward_and_backward_is_noticed():
    x, dense = rl.eye(2).to_sparse_csr(), rl.ones(2, requires_grad=True)
    for written in (x.col_indices(), x.values()):
        total = (x @ dense).sum()
        written.mul_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            total.backward()
