"""Each operator gives what it gives for the dense tensor, and so do its gradients."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import sparse
from rushlight.dispatch.operator import operators
from rushlight.sparse._layer import RULES

X, W, OTHER = (np.random.default_rng(0).normal(size=shape) for shape in ((4, 5), (2, 3), (3, 4)))
OTHER[OTHER < 0] = 0


def const(array, like):
    return rl.tensor(array, device=like.device)


def alike(array, like):
    """In the layout of the operand."""
    dense = const(array, like)
    return dense if like.layout is rl.strided else dense.to_sparse(layout=like.layout)


def blocks(x):
    return x if x.layout is rl.strided else x.to_sparse()


CASES = {
    "scale": lambda a: -(2 * a * const(0.5, a)) / 4,
    "add": lambda a: a.add(alike(OTHER, a), alpha=3) - a.clone(),
    "add dense": lambda a: const(OTHER, a).sub(a, alpha=2) + (a - const(OTHER, a) * 3),
    "add in place": lambda a: const(OTHER, a).add_(a, alpha=2).sub_(a * a),
    "in place": lambda a: a.clone().mul_(3).sin_().add_(alike(OTHER, a)).add_(a).pow_(2),
    "mul": lambda a: a * alike(OTHER, a) + const(OTHER, a) * a,
    "mul broadcast": lambda a: a * const(OTHER[:, :1], a) * const(OTHER[2], a),
    "pointwise": lambda a: a.tanh() + a.relu() + a.abs().log1p() + a**2,
    "transpose": lambda a: a.t() + a.T * 2 + a.mH.transpose(0, 1).t(),
    "sum": lambda a: a.sum() + a.sum((0, 1)) + a.norm(),
    "sum rows": lambda a: a.sum(0),
    "sum keepdim": lambda a: a.sum(-1, keepdim=True),
    "mm": lambda a: a @ const(X, a),
    "mv": lambda a: a.mv(const(X[:, 0], a)) + const(X[:, 1], a) @ a.t(),
    "transposed mm": lambda a: a.t() @ const(W, a).t(),
    "dense times": lambda a: const(W, a) @ a,
    "batches": lambda a: a @ const(X, a).expand(2, 4, 5) + (const(X.T, a)[None] @ a.t()).mT,
    "addmm": lambda a: rl.addmm(const(X[0], a), a, const(X, a), beta=2, alpha=3),
    "linear": lambda a: rl.nn.functional.linear(const(X.T, a), a, const(W[0], a)),
    "linear input": lambda a: rl.nn.functional.linear(a, const(X.T, a)),
    "bmm": lambda a: rl.bmm(rl.stack([blocks(a), blocks(a) * 2]), const(X, a).expand(2, 4, 5)),
    "sparse times": lambda a: a @ alike(OTHER.T, a) + a @ a.t(),
    "subscript": lambda a: a[2] + a[:, 1].sum() * a[0] + a[-1, 3] * a[2],
    "slice": lambda a: a[1:, 1::2] + a.narrow(0, 0, 2)[:, :2],
    "index_select": lambda a: a.index_select(1, const([3, 0, 3, 2], a)),
    "cat": lambda a: rl.cat([a, alike(OTHER, a), a], 1),
    "zero": lambda a: a.clone().zero_() + rl.zeros_like(a) + a.clone().copy_(a * 2),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_the_dense_ones(case, make_anywhere, array):
    leaf = make_anywhere(array).requires_grad_()
    dense = rl.tensor(array, requires_grad=True)
    expected = CASES[case](dense)
    assert_allclose(CASES[case](leaf.detach()).to_dense().cpu(), expected.detach(), atol=1e-12)
    result = CASES[case](leaf).to_dense().cpu()
    assert_allclose(result.detach(), expected.detach(), atol=1e-12)
    seed = rl.tensor(np.random.default_rng(1).normal(size=expected.shape))
    rl.autograd.backward([result, expected], [seed, seed])
    assert leaf.grad.layout is leaf.layout
    assert_allclose(leaf.grad.to_dense().cpu(), dense.grad * (dense != 0), atol=1e-12)


def test_gradients_of_two_orders_match_finite_differences(make, array):
    def function(values, x, scale):
        a = make(array, values=lambda _: values)
        weights = sparse.softmax(a, 1) * scale + sparse.sampled_addmm(a, x[:3], x.t(), beta=2)
        return weights @ x, sparse.log_softmax(a, 0).to_sparse_csr().values()

    given = make(array)._values(), rl.tensor(X), rl.tensor(OTHER[:1])
    inputs = [x.requires_grad_() for x in given]
    assert rl.autograd.gradcheck(function, inputs, fast_mode=True)
    assert rl.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_gradcheck_takes_and_gives_sparse_tensors(layout, array):
    x = rl.tensor(array).to_sparse(layout=layout).requires_grad_()
    assert rl.autograd.gradcheck(lambda x: x.sin().t(), x, fast_mode=True)
    assert rl.autograd.gradgradcheck(lambda x: x.abs() * x, x, masked=True, fast_mode=True)
    assert not rl.autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False)


def test_softmax_counts_what_is_not_stored_as_minus_infinity(make, array):
    weights = np.where(array != 0, np.exp(array), 0)
    expected = weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)
    assert_allclose(sparse.softmax(make(array), 1).to_dense(), expected)
    assert sparse.softmax(make(array) * 1e4, 0).to_dense().isfinite().all()


def test_every_function_that_has_the_rule_keeps_zero(reference_device):
    names = [name for name, rule in RULES.items() if rule.__name__ in ("_linear", "_keeping_zero")]
    zeros = {
        name: rl.zeros(1, dtype=rl.cfloat if name == "imag" else None, device=reference_device)
        for name in names
    }
    assert [name for name, zero in zeros.items() if getattr(rl, name)(zero).item()] == []
    assert RULES.keys() <= {op.name for op in operators.values()}


@pytest.mark.parametrize("width", [0, 1, 3, 21, 150])
def test_products_match_scipy_on_a_skewed_graph(width, threads):
    random = np.random.default_rng(0)
    rows = (random.random(40_000) ** 6 * 3000).astype(int) + 5
    places = rows, random.integers(0, 4000, len(rows))
    matrix = scipy.sparse.csr_array((random.random(len(rows)), places), (3100, 4000), np.float32)
    x = random.random((4000, width + 1), np.float32)[:, 1:]
    product = sparse.from_scipy(matrix) @ rl.from_numpy(x)
    assert_allclose(product, matrix.astype(float) @ x, rtol=2e-6)
    threads(3)
    assert product.equal(sparse.from_scipy(matrix) @ rl.from_numpy(x))


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16])
def test_a_long_row_is_summed_accurately(dtype):
    row = rl.full((1, 1 << 18), 0.1, dtype=dtype)
    total = row.to_sparse_csr() @ rl.ones(1 << 18, dtype=dtype)
    assert total.item() == pytest.approx(row[0, 0].item() * (1 << 18), rel=1e-5)


def test_dense_rows_that_lie_far_apart_are_fetched_ahead():
    x = rl.arange(6.0 * 50_000).view(-1, 6)
    picking = rl.sparse_csr_tensor([0, 1, 3], [49_999, 0, 7], [1.0, 1, 2], (2, 50_000))
    assert (picking @ x).equal(rl.stack([x[-1], x[0] + 2 * x[7]]))


def test_complex_values_have_their_gradients(array):
    indices = np.stack(np.nonzero(array))
    given = array[np.nonzero(array)] * (1 + 2j), X * (2 - 1j)
    inputs = [rl.tensor(x, requires_grad=True) for x in given]

    def function(values, x):
        return (rl.sparse_coo_tensor(indices, values) * 1j).conj() @ x

    assert_allclose(function(*inputs).detach(), (array * (1j - 2)).conj() @ given[1])
    assert rl.autograd.gradcheck(function, inputs, fast_mode=True)


def test_hybrid_tensors_have_a_block_for_each_entry(array, device):
    dense = rl.tensor(array[:, :, None] * [1, 2], device=device)
    x = dense.to_sparse(2)
    assert (x.sparse_dim(), x.dense_dim(), x.values().shape) == (2, 1, (5, 2))
    for case in (
        lambda x: x.sum(2),
        lambda x: x.sum((0, 2), keepdim=True),
        lambda x: x.sum((0, 1)),
        lambda x: x.transpose(0, 1)[..., 1],
        lambda x: x * dense[0] + x,
        lambda x: rl.stack([x, x], 1),
    ):
        assert case(x).to_dense().equal(case(dense))
    assert dense.sparse_mask(x).equal(x) and dense.to_sparse(1)._nnz() == 2
    with pytest.raises(NotImplementedError, match="sparse dimension with a dense one"):
        x.transpose(0, 2)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (1, 1), (2, 1, 2)])
@pytest.mark.parametrize("fill", [0, 2])
def test_empty_and_tiny_tensors(shape, fill):
    dense = rl.full(shape, fill, dtype=rl.float64)
    x = dense.to_sparse()
    assert (x + x * x).to_dense().equal(dense + dense * dense) and x.sum() == dense.sum()
    if len(shape) == 2:
        assert (x.to_sparse_csr() @ dense.t()).equal(dense @ dense.t())
        assert (x.t() @ x).to_dense().equal(dense.t() @ dense)


def test_duplicates_are_summed_before_what_is_not_linear():
    x = rl.sparse_coo_tensor([[1, 1]], [0.75, 0.75])
    assert (x.long()._values().tolist(), x.floor().to_dense().tolist()) == ([1], [0, 1])
    flags = rl.sparse_coo_tensor([[1, 1]], [True, True])
    assert flags.sum() == flags.double().sum() == (flags * 1.0).sum() == 1


def test_cost_follows_the_entries():
    n = 10**9
    values = rl.tensor([1.0, 2, 3], dtype=rl.float64, requires_grad=True)
    x = rl.sparse_coo_tensor([[n - 1, 5, n - 1], [7, n - 1, 7]], values, (n, n))
    y = (x + x.t() * x.sum()).coalesce()
    assert y.indices().tolist() == [[5, 7, n - 1, n - 1], [n - 1, n - 1, 5, 7]]
    assert (x @ x)[5, 7] == 8 and sparse.softmax(y, 1).sum() == 3 and f"size=({n}," in repr(y)
    few = x.index_select(0, rl.tensor([5, n - 1]))
    assert (few @ rl.ones(1, 2, dtype=rl.float64).expand(n, 2)).tolist() == [[2, 2], [4, 4]]
    (sparse.sum(y, 0) * y[5]).sum().backward()
    assert values.grad.tolist() == [20, 36, 20]
    assert rl.zeros(n, n, layout=rl.sparse_coo)._nnz() == rl.zeros_like(x)._nnz() == 0


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cos", lambda x: x.cos()),
        ("softmax", lambda x: x.softmax(0)),
        ("reshape", lambda x: x.reshape(-1)),
        ("add", lambda x: x + 1),
        ("pow", lambda x: x**0),
        ("div", lambda x: 1 / x),
        ("mul", lambda x: x * rl.ones(2, 3, 4)),
        ("fill_", lambda x: x.fill_(1)),
        ("ones_like", rl.ones_like),
        ("where", lambda x: rl.where(rl.tensor(True), x, 0)),
    ],
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_what_is_unsupported_names_itself_and_the_layout(name, call, layout, array, requires_grad):
    x = rl.tensor(array, requires_grad=requires_grad).to_sparse(layout=layout)
    with pytest.raises(NotImplementedError, match=f"^{name}: .*{layout}"):
        call(x)


def test_wrong_operands_are_refused(array):
    x = rl.tensor(array).to_sparse_csr()
    for call, message in [
        (lambda: x @ rl.tensor(W), "4 and 2 must be equal"),
        (lambda: x @ rl.ones(4, 2), "one dtype"),
        (lambda: x + x.t(), "one shape"),
        (lambda: x.add_(x.to_dense()), "cannot be stored in place"),
        (lambda: x.to_dense().copy_(x), "to_dense"),
        (lambda: x.to_dense().long().add_(x), "can't be cast"),
        (lambda: x.indices(), "expected torch.sparse_coo"),
        (lambda: x.t().to_sparse().t().values(), "coalesce"),
        (lambda: x.data_ptr(), "no storage"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    with pytest.raises(TypeError, match="cannot assign"):
        x[0, 1] = 2


def test_out_may_be_sparse(make, array):
    x = make(array)
    assert rl.add(x, x, out=rl.zeros_like(x)).equal(x * 2)


@pytest.mark.parametrize(
    "part",
    [lambda x: x[:, 0], lambda x: x[:, 1:], lambda x: x.unsqueeze(0), lambda x: x.unsqueeze(2)],
)
def test_a_write_to_a_part_does_not_reach_the_whole(part, array):
    whole = rl.tensor(array).to_sparse(1)
    assert part(whole).mul_(2).to_dense().equal(part(rl.tensor(array)) * 2)
    assert whole.to_dense().tolist() == array.tolist()
