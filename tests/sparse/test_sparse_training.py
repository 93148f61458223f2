"""Sparse gradients, their optimizers, and sparse tensors under the other layers."""

import copy
import functools

import pytest

import rushlight as rl
from rushlight import nn, optim
from rushlight.fx.experimental.proxy_tensor import make_fx
from rushlight.testing import assert_close
from rushlight.utils._python_dispatch import TorchDispatchMode
from rushlight.utils.checkpoint import checkpoint

BATCHES = [[[1, 4, 1], [0, 2, 2]], [[4, 3, 3], [1, 1, 1]], [[0, 0, 0], [0, 0, 0]]]


def twins(kind=nn.Embedding, **options):
    dense = kind(6, 3, **options)
    other = copy.deepcopy(dense)
    other.sparse = True
    return other, dense


def run(table, batch):
    table(rl.tensor(batch, device=table.weight.device)).sin().sum().backward()


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 0, "scale_grad_by_freq": True}])
def test_an_embeddings_gradients_accumulate(kind, options, device):
    ours, dense = twins(kind, device=device, **options)
    for batch in BATCHES:
        run(ours, batch)
        run(dense, batch)
        assert ours.weight.grad.is_sparse and ours.weight.grad._nnz() <= 6
        assert_close(ours.weight.grad.to_dense(), dense.weight.grad)
    assert (0 in ours.weight.grad._indices()) == (not options)
    ours.zero_grad(set_to_none=False)
    assert ours.weight.grad._nnz() == 0


def test_sparse_and_dense_gradients_meet_in_either_order():
    for table in (tables := twins()):
        run(table, BATCHES[0])
        (table.weight.square().sum() + table(rl.tensor(5)).sum()).backward()
        run(table, BATCHES[1])
    assert_close(*[table.weight.grad for table in tables])


def test_a_sparse_gradient_goes_back_through_a_cast_and_a_scaling():
    weight = rl.ones(3, 2, requires_grad=True)
    nn.functional.embedding(rl.tensor([1, 1]), weight.half() * 2, sparse=True).sum().backward()
    assert weight.grad.is_sparse and weight.grad.to_dense().tolist() == [[0, 0], [4, 4], [0, 0]]


def test_the_gradient_keeps_its_indices_when_the_input_is_reused():
    table, batch = twins()[0], rl.tensor([1, 2])
    (gradient,) = rl.autograd.grad(table(batch).sum(), table.weight)
    batch.zero_()
    assert gradient._indices().tolist() == [[1, 2]]


def test_gather_can_have_a_sparse_gradient():
    x, index = rl.ones(3, 4, requires_grad=True), rl.tensor([[3, 3], [0, 1]])
    seed = rl.rand(2, 2)
    ours, dense = (
        rl.autograd.grad(x.gather(-1, index, sparse_grad=flag), x, seed)[0]
        for flag in (True, False)
    )
    assert ours.is_sparse and ours.to_dense().equal(dense)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.5, "dampening": 0.1, "maximize": True}),
        (optim.SGD, {"momentum": 0.5, "nesterov": True}),
        (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ],
)
def test_steps_are_those_of_the_dense_gradient(kind, options, device):
    for table in (tables := twins(device=device)):
        optimizer = kind(table.parameters(), lr=0.1, **options)
        for batch in BATCHES:
            optimizer.zero_grad(set_to_none=False)
            run(table, batch)
            nn.utils.clip_grad_norm_(table.parameters(), 2)
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert_close(*[table.weight for table in tables])


def test_sparse_adam_is_adam_on_the_rows_that_are_named(device):
    ours, dense = twins(device=device)
    start = ours.weight.detach().clone()
    for table, kind in ((ours, optim.SparseAdam), (dense, optim.Adam)):
        optimizer = kind(table.parameters(), lr=0.1, eps=1e-12)
        for batch in ([1, 2, 1], [2, 1], [1]):
            optimizer.zero_grad()
            run(table, batch)
            optimizer.step()
            optimizer = copy.copy(optimizer)
    assert_close(ours.weight[1], dense.weight[1])
    assert (ours.weight[2] != dense.weight[2]).all() and ours.weight[3:].equal(start[3:])


@pytest.mark.parametrize(
    ("is_sparse", "make", "message"),
    [
        (True, optim.Adam, "Adam does not support sparse gradients"),
        (True, optim.Adafactor, "Adafactor does not support sparse"),
        (True, lambda x: optim.SGD(x, weight_decay=0.1), "weight_decay"),
        (True, lambda x: optim.Adagrad(x, weight_decay=0.1), "weight_decay"),
        (False, optim.SparseAdam, "does not support dense gradients"),
    ],
)
def test_an_optimizer_refuses_before_it_changes_anything(is_sparse, make, message):
    table = nn.Embedding(6, 3, sparse=is_sparse)
    optimizer, start = make(table.parameters()), table.weight.detach().clone()
    run(table, BATCHES[0])
    with pytest.raises(RuntimeError, match=message):
        optimizer.step()
    assert table.weight.equal(start) and not any(x["step"] for x in optimizer.state.values())


def test_sgd_trains_a_sparse_parameter(layout):
    weight = nn.Parameter(rl.eye(2).to_sparse(layout=layout))
    optimizer = optim.SGD([weight], lr=0.5, weight_decay=0.5, momentum=0.5)
    (weight @ rl.tensor([1.0, 2])).sum().backward()
    optimizer.step()
    assert weight.to_dense().tolist() == [[0.25, 0], [0, -0.25]] and weight._nnz() == 2


def test_the_scaler_sees_an_overflow_that_duplicates_add_up_to():
    table, scaler = nn.Embedding(2, 1, sparse=True), rl.amp.GradScaler("cpu", 2.0**127)
    optimizer, start = optim.SGD(table.parameters(), lr=1), table.weight.detach().clone()
    for moved in (0, 2):
        optimizer.zero_grad()
        scaler.scale(table(rl.tensor([1, 1])).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert_close(table.weight.detach(), start - rl.tensor([[0], [moved]]))


def test_history_cannot_be_bypassed_through_the_values():
    leaf = rl.eye(2).to_sparse().requires_grad_()
    for write in (lambda: leaf.mul_(2), lambda: (leaf * 2).values().mul_(2)):
        with pytest.raises(RuntimeError, match=r"in.place"):
            write()
    with rl.no_grad():
        leaf.values().mul_(2)
    leaf.data.mul_(2)
    leaf.to_dense(masked_grad=False).sum().backward()
    assert leaf.values().tolist() == [4, 4] and leaf.grad.equal(rl.ones(2, 2))


def test_compiled_functions_give_the_same(layout):
    table, edges = nn.Embedding(6, 3, sparse=True), rl.rand(4, requires_grad=True)

    def model(batch):
        indices = rl.stack([batch, batch.flip(0)]) % 4
        graph = rl.sparse_coo_tensor(indices, edges * 2, (4, 4)).to_sparse(layout=layout)
        return (graph @ (table(batch + 1) * 2) + 1).square().sum()

    compiled, inputs = rl.compile(model), (table.weight, edges)
    for batch in map(rl.tensor, ([0, 1, 2, 3], [4, 4, 1, 0], [2, 1, 2, 3])):
        assert_close(*[rl.autograd.grad(f(batch), inputs) for f in (compiled, model)])


@pytest.mark.parametrize(
    "transform",
    [
        rl.vmap,
        lambda f: rl.vmap(rl.func.grad(lambda x: f(x).sum())),
        lambda f: lambda xs: rl.func.jacfwd(rl.func.jacrev(f))(xs[0]),
    ],
)
def test_transforms_take_a_constant_sparse_matrix(transform, layout, array):
    dense, xs = rl.tensor(array), rl.rand(5, 4, dtype=rl.float64)
    matrix = dense.to_sparse(layout=layout)

    def model(a, x):
        """Much is made inside, where ``grad`` wraps every new tensor."""
        picked = (a * (rl.arange(4) + 1)).index_select(0, rl.tensor([2, 0]))
        mixing = rl.sparse_coo_tensor(rl.arange(2).expand(2, 2), rl.ones(2).double())
        return (x @ picked.t() @ (mixing + rl.ones(2, 2).to_sparse())).square()

    assert_close(*[transform(functools.partial(model, a))(xs) for a in (matrix, dense)])


@pytest.mark.parametrize("transform", [rl.vmap, rl.func.grad, rl.func.functionalize])
def test_transforms_refuse_one_that_depends_on_their_inputs(transform):
    matrix = rl.eye(2).to_sparse()
    with pytest.raises(NotImplementedError, match="constant"):
        transform(lambda x: (matrix * x.sum()).sum())(rl.ones(3))
    with pytest.raises(NotImplementedError, match="constant"):
        transform(lambda a: (a * 2).sum())(matrix)


def test_tracers_freeze_no_indices():
    first, second, x = rl.eye(2).to_sparse(), rl.ones(2, 2).triu().to_sparse(), rl.ones(2, 1)

    def model(graph, x):
        return graph.t().coalesce().to_dense() @ x + graph.to_sparse_csr() @ x

    assert rl.jit.trace(model, (first, x))(second, x).equal(model(second, x))
    with pytest.raises(NotImplementedError, match="constant"):
        make_fx(model)(first, x)
    for hidden in (lambda a: a._values(), lambda a: rl.sparse_coo_tensor(a.indices(), x)):
        with pytest.raises(NotImplementedError, match="cannot be traced"):
            rl.jit.trace(hidden, first)


def test_a_summary_counts_a_sparse_gradients_memory():
    ours, dense = (
        rl.summary(nn.Embedding(1000, 8, 0, sparse=flag), rl.tensor([1])) for flag in (True, False)
    )
    assert ours.peak_bytes < 0.6 * dense.peak_bytes


def test_autocast_lowers_a_sparse_product(layout):
    matrix, x = rl.eye(2).to_sparse(layout=layout).requires_grad_(), rl.ones(2, 3)
    with rl.autocast("cpu"):
        product = rl.sparse.mm(matrix, x)
    product.sum().backward()
    assert product.dtype is rl.bfloat16 and matrix.grad.to_dense().equal(rl.eye(2) * 3)


def test_what_inference_has_sorted_serves_training(make, array):
    matrix, x = make(array), rl.ones(3, dtype=rl.float64, requires_grad=True)
    with rl.inference_mode():
        expected = (x @ matrix.abs()).sum().item()
    checkpoint(lambda x: x @ matrix.abs(), x, use_reentrant=False).sum().backward()
    assert x.grad.sum().item() == expected


def test_a_dispatch_mode_sees_the_operator_whole():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.name)
            return func(*args, **kwargs)

    matrix, x, seen = rl.eye(2).to_sparse(), rl.ones(2), []
    with Names():
        product = matrix.mv(x)
    assert seen == ["mv"] and product.equal(x)


@pytest.mark.parametrize("subscript", [1, (0, slice(1, None)), (0, slice(None), slice(1))])
def test_a_sparse_gradient_is_not_lost_in_a_subscript(subscript):
    tables = rl.ones(2, 3, 2, requires_grad=True)
    rows = nn.functional.embedding(rl.tensor([1]), tables[subscript], sparse=True)
    with pytest.raises(NotImplementedError, match="cannot go back through a subscript"):
        rows.sum().backward()


@pytest.mark.parametrize(
    "function",
    [lambda w: w / 2, rl.exp, rl.relu, rl.square, lambda w: w.where(w > 0, 0) / rl.tensor([2, 4])],
)
def test_a_sparse_gradient_goes_back_through_pointwise_operators(function):
    weight, index = rl.linspace(-1, 2, 8).view(4, 2).requires_grad_(), rl.tensor([2, 0, 2])
    found = []
    for is_sparse in (True, False):
        rows = nn.functional.embedding(index, function(weight), sparse=is_sparse)
        picked = function(weight).gather(0, index[:, None], sparse_grad=is_sparse)
        found += rl.autograd.grad(rows.sin().sum(), weight) + rl.autograd.grad(picked.sum(), weight)
    assert found[0].is_sparse and found[1].is_sparse
    assert_close([x.to_dense() for x in found[:2]], found[2:])
