"""Sparse tensors beside PyTorch's: results and text, gradients, optimizers and checkpoints."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse.*:UserWarning")

DENSE = [[0, 1.5, 0], [2, 0, -3]]
EXPRESSIONS = """
    A; U; C; C.t(); H; A.double(); A.bool(); C.int(); A.clone().requires_grad_()
    lib.nn.Parameter(C); lib.tensor(2.0).to_sparse(); lib.eye(40).to_sparse(); d.to_sparse(1)
    lib.sparse_coo_tensor(size=(2, 3)); lib.zeros_like(C); lib.zeros(2, layout=lib.sparse_coo)
    lib.sparse_csr_tensor([0, 1], [2], [1]); lib.sparse.FloatTensor(A.indices(), A.values())
    U.coalesce(); U.to_sparse_csr(); U.to_sparse_csc(); C.to_sparse(); U.to_dense(); A.type()
    A.t(); A.t().is_coalesced(); H.transpose(0, 1); (H.sparse_dim(), H.dense_dim(), H._nnz())
    U + U; A - A * 2; C + C; d + U; d - A; d.clone().add_(U, alpha=2); U * d; A * A; C * d; A / 2
    U.neg(); U.abs(); A.sqrt(); C.relu(); A**2; d.sparse_mask(U); d.sparse_mask(C); U.norm()
    U.sum(); A.sum(0); A.sum(1, keepdim=True); C.sum(0, keepdim=True); H.sum(2); H.sum((0, 1))
    lib.sparse.sum(U.int(), 0); lib.sparse.softmax(U, 1); lib.sparse.log_softmax(H, 2)
    U @ d.t(); C @ d[0]; d @ C.t(); C.t() @ d; A @ A.t(); C @ C.t(); lib.spmm(A, d.t())
    lib.sparse.addmm(d[:, :2], U, d.t(), beta=2, alpha=3); lib.sparse.mm(C, d.t(), "mean")
    lib.sparse.sampled_addmm(C, d[:, :2], d, beta=2); lib.bmm(lib.stack([A, U]), H.to_dense())
    A[1]; U[1, 2]; A.index_select(1, lib.tensor([2, 0])).coalesce(); lib.cat([A, U], 1)
"""


def operands(lib):
    d = lib.tensor(DENSE)
    uncoalesced = lib.sparse_coo_tensor([[1, 0, 1], [2, 1, 2]], [1.0, 2, 3], (2, 3))
    hybrid = (d[:, :, None] * lib.tensor([1, 2])).to_sparse(2)
    return {"d": d, "A": d.to_sparse(), "C": d.to_sparse_csr(), "U": uncoalesced, "H": hybrid}


@pytest.mark.parametrize("text", EXPRESSIONS.strip().replace("\n", ";").split(";"), ids=str.strip)
def test_a_result_prints_the_same(text, torch):
    ours, theirs = (repr(eval(text, {"lib": lib, **operands(lib)})) for lib in (rl, torch))
    assert ours == theirs


@pytest.mark.parametrize("name", ["A", "U", "C"])
def test_gradients_print_the_same(name, torch):
    def gradients(lib):
        matrix, x = operands(lib)[name].requires_grad_(), lib.tensor(DENSE).t().requires_grad_()
        lib.sparse.mm(matrix, x).square().sum().backward()
        return repr((matrix.grad, x.grad))

    assert gradients(rl) == gradients(torch)


@pytest.mark.parametrize("layer", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SparseAdam", {"eps": 0.01, "maximize": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_training_agrees_and_resumes_in_the_other_library(layer, name, options, torch):
    random = np.random.default_rng(0)
    start, batches = random.normal(size=(9, 3)), random.integers(0, 9, (4, 2, 3))

    def train(*libraries):
        weight, file = start, None
        for lib, batch in zip(libraries, batches, strict=True):
            table = getattr(lib.nn, layer).from_pretrained(
                lib.tensor(weight), freeze=False, sparse=True, padding_idx=0
            )
            optimizer = getattr(lib.optim, name)(table.parameters(), lr=0.1, **options)
            if file is not None:
                optimizer.load_state_dict(lib.load(io.BytesIO(file.getvalue())))
            table(lib.tensor(batch)).sin().sum().backward()
            optimizer.step()
            lib.save(optimizer.state_dict(), file := io.BytesIO())
            weight = table.weight.detach().numpy()
        return weight

    assert_allclose(train(rl, rl, torch, rl), train(*[torch] * 4), rtol=1e-12)


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_cross_both_ways(zipped, torch):
    for writer, reader in ((rl, torch), (torch, rl)):
        saved = operands(writer)
        saved |= {"csc": saved["C"].t(), "parameter": writer.nn.Parameter(saved["U"])}
        writer.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        loaded = reader.load(io.BytesIO(file.getvalue()))
        assert repr(loaded) == repr(saved)
        assert loaded["A"].is_coalesced() and not loaded["U"].is_coalesced()
