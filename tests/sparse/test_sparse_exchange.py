"""Copies, pickles, checkpoints, SciPy, comparisons and text."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import rushlight as rl
from rushlight import nn, sparse
from rushlight.testing import assert_close

FORMATS = Path(__file__).parent / "formats"


def reloaded(x, **options):
    rl.save(x, file := io.BytesIO(), **options)
    return rl.load(io.BytesIO(file.getvalue()))


COPIES = [
    copy.deepcopy,
    lambda x: pickle.loads(pickle.dumps(x)),
    reloaded,
    lambda x: reloaded(x, _use_new_zipfile_serialization=False),
]


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_has_all_and_shares_nothing(copied, make_anywhere, array):
    x = make_anywhere(array).requires_grad_()
    x.note = "kept"
    y, param = copied([x, nn.Parameter(x)])
    assert_close([y, param.data], [x, x])
    assert y.requires_grad and y.is_leaf and y.note == "kept" and type(param) is nn.Parameter
    y._values().zero_()
    assert x.to_dense().tolist() == array.tolist()


def test_the_first_formats_are_still_read():
    dense = rl.tensor([[0, 1.0], [2, 3]])
    expected = [dense.to_sparse(1), dense.to_sparse_csr(), dense.to_sparse_csc()]
    assert_close(pickle.loads((FORMATS / "pickle_v1.pkl").read_bytes()), expected)
    assert_close(rl.load(FORMATS / "pytorch_2_13.pt"), expected)


@pytest.mark.parametrize("copied", COPIES[1:])
def test_the_indices_in_a_file_are_checked(copied, layout):
    x = rl.eye(3).to_sparse(layout=layout)
    x._storage.pattern.arrays[-1].numpy()[..., -1] = 3
    with pytest.raises(RuntimeError, match="out of range"):
        copied(x)


@pytest.mark.parametrize(
    "data",
    [
        (rl.zeros(1, 2), rl.ones(2), (2,)),
        ([[0]], rl.ones(1), (2,)),
        (rl.zeros(1, 1).long(), rl.ones(1)),
        (rl.zeros(1, 1).long().expand(1, 10**12), rl.ones(1).expand(10**12), (2,)),
    ],
)
def test_a_file_with_other_things_in_their_place_is_refused(data):
    class Forged:
        def __reduce__(self):
            return rl._utils._rebuild_sparse_tensor, (rl.sparse_coo, data)

    with pytest.raises(RuntimeError, match="a saved sparse tensor"):
        reloaded(Forged())


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil"])
def test_scipy_shares_its_memory_both_ways(format, array):
    matrix = scipy.sparse.coo_array(array).asformat(format)
    back = sparse.to_scipy(x := sparse.from_scipy(matrix))
    assert x.to_dense().tolist() == back.toarray().tolist() == array.tolist()
    assert back.format == format.replace("lil", "coo")
    assert format == "lil" or np.shares_memory(back.data, matrix.data)
    assert "cs" not in format or np.shares_memory(back.indices, matrix.indices)


def test_scipys_duplicates_are_summed_in_a_copy():
    matrix = scipy.sparse.csr_matrix(([1.0, 2, 4], [1, 0, 1], [0, 3]))
    assert sparse.from_scipy(matrix).to_dense().tolist() == [[2, 5]] and matrix.nnz == 3
    with pytest.raises(RuntimeError, match="detach"):
        sparse.to_scipy(sparse.from_scipy(matrix).requires_grad_())


def test_scipys_sorting_in_place_changes_no_tensor():
    x = rl.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2.0])
    scaled = x * 10
    assert sparse.to_scipy(x).max() == 2
    matrix = scipy.sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]))
    also_scaled = sparse.from_scipy(matrix) * 10
    matrix.sort_indices()
    assert scaled.to_dense().tolist() == also_scaled.to_dense().tolist() == [[20, 10]]


def test_assert_close_compares_what_is_stored(layout, array):
    dense = rl.tensor(array)
    x = dense.to_sparse(layout=layout)
    assert_close(x, x * (1 + 1e-9))
    assert_close(x, dense, check_layout=False)
    moved = dense.flip(1).to_sparse(layout=layout)
    for other, message in [(x * 2, "values"), (moved, "indices"), (dense, "layout")]:
        with pytest.raises(AssertionError, match=message):
            assert_close(x, other)


def test_modules_move_and_load_sparse_members(layout, device):
    def made(dense):
        module = nn.Module()
        module.graph = nn.Buffer(dense.to_sparse(layout=layout))
        module.weight = nn.Parameter(dense.to_sparse(layout=layout))
        return module

    module = made(rl.eye(2))
    module.weight.sum().backward()
    module.to(device, rl.float64).load_state_dict(made(rl.ones(2, 2)).state_dict())
    for x, count in ((module.graph, 4), (module.weight, 4), (module.weight.grad, 2)):
        assert (x.layout, x.device.type, x.dtype, x._nnz()) == (layout, device, rl.float64, count)


def test_the_meta_device_gives_shapes(layout):
    x = rl.eye(3).to_sparse(layout=layout).to("meta")
    assert (x.t() @ rl.ones(3, 5, device="meta")).shape == (3, 5) and x.to_dense().is_meta
    total = x + x.clone()
    assert (total.shape, total.layout, total.is_meta) == ((3, 3), layout, True)


def test_the_package_and_scipy_load_on_first_use(run_python):
    code = """
        import sys, rushlight as rl
        rl.optim.SGD(rl.nn.Embedding(2, 2).parameters()), repr(rl.ones(1)), rl.ones(1).to_dense()
        print("rushlight.sparse" in sys.modules, rl.ones(1).to_sparse().layout, end=" ")
        print("scipy.sparse" in sys.modules)
    """
    assert run_python(code) == "False torch.sparse_coo False"
