"""The graph, and the backward pass over it."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as rl


def leaf(*values):
    return rl.tensor(values, dtype=rl.float64, requires_grad=True)


def test_the_graph_has_pytorchs_names_and_edges():
    x = leaf(1.0)
    y = x * 2
    (accumulate, slot), constant = y.grad_fn.next_functions
    assert (type(y.grad_fn).__name__, accumulate.name()) == ("MulBackward0", "AccumulateGrad")
    assert accumulate.variable is x and slot == 0 and constant == (None, 0)
    assert x.is_leaf and x.grad_fn is None and not y.is_leaf
    assert not (y > 0).requires_grad and not y.long().requires_grad


def test_gradients_sum_over_paths_and_over_calls():
    x = leaf(3.0)
    for _ in range(2):
        y = x * x
        (y * x + y + x).backward()
    assert x.grad.tolist() == [2 * (27 + 6 + 1)]


def test_a_gradient_undoes_broadcasting_promotion_and_moves(reference_device):
    x = rl.ones(3, 1, dtype=rl.float16, requires_grad=True)
    (x.to(reference_device) * rl.ones(2, 3, 4, device=reference_device)).sum().backward()
    assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (rl.float16, x.device, [[8]] * 3)


def test_grad_reaches_intermediates_and_leaves_the_attributes_alone():
    x, unused = leaf(2.0), leaf(1.0)
    y = x * x
    found = rl.autograd.grad(y * y, [y, x, unused], allow_unused=True)
    assert [g if g is None else g.item() for g in found] == [8, 32, None]
    assert x.grad is None
    with pytest.raises(RuntimeError, match="allow_unused"):
        rl.autograd.grad(x * 1, unused)


def test_grad_does_not_run_or_free_what_lies_beyond_its_inputs():
    x = leaf(2.0)
    y = x.exp()
    rl.autograd.grad(y * y, y)
    y.backward(inputs=[x])
    assert x.grad.item() == pytest.approx(np.exp(2))


def test_gradients_can_be_differentiated_again():
    x = leaf(0.3)
    y, t = x.tanh(), np.tanh(0.3)
    for expected in (1 - t**2, -2 * t * (1 - t**2), (6 * t**2 - 2) * (1 - t**2)):
        (y,) = rl.autograd.grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.ones(1).backward(), "does not require grad"),
        (lambda: (leaf(1.0, 2.0) * 1).backward(), "only for scalar outputs"),
        (lambda: (leaf(1.0, 2.0) * 1).backward(rl.ones(3)), r"shape \(2,\)"),
        (lambda: rl.arange(2).requires_grad_(), "floating-point"),
        (lambda: (leaf(1.0) * 1).requires_grad_(False), "only on a leaf"),
        (lambda: setattr(leaf(1.0), "grad", rl.ones(2)), "cannot be"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_saved_tensors_are_freed_unless_the_graph_is_retained():
    loss = leaf(1.0).exp()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_each_leaf_owns_its_gradient():
    a, b, upstream = leaf(0.0, 0.0), leaf(0.0, 0.0), rl.ones(2, dtype=rl.float64)
    (a + b).backward(upstream)
    a.grad.mul_(5)
    assert b.grad.tolist() == upstream.tolist() == [1, 1]
    a.grad = b.grad = None
    ((a + b) * 2).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [2, 2]


def test_a_frozen_leaf_gets_no_gradient_and_a_thawed_one_does():
    a, b = leaf(1.0), leaf(1.0)
    loss = a + b
    a.requires_grad_(False)
    b.requires_grad_(False).requires_grad_(True)
    loss.backward()
    assert a.grad is None and b.grad.item() == 1


def test_a_deep_graph_is_walked_and_freed_without_recursion(run_python):
    code = """
        import rushlight as rl
        x = y = rl.zeros(1, requires_grad=True)
        for _ in range(100_000):
            y = y * 1 + x
        print(rl.autograd.grad(y, x, retain_graph=True)[0].item())
        del y
    """
    assert run_python(code) == "100001.0"


def test_a_saved_result_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        alive = weakref.ref(leaf(1.0).exp())
        assert alive() is None
    finally:
        gc.enable()


def test_grad_mode_nests_decorates_and_belongs_to_one_thread():
    x = leaf(1.0)

    @rl.no_grad()
    def doubles():
        yield (x * 2).requires_grad

    with rl.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (x * 2).requires_grad).result()
        with rl.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
    assert [(inside, rl.is_grad_enabled()) for inside in doubles()] == [(False, True)]


def test_threads_that_share_a_leaf_lose_no_gradient():
    w = rl.ones(2**19, requires_grad=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (w * 1.0).sum().backward(), range(200)))
    assert w.grad.min().item() == 200


def test_new_data_does_not_mix_with_old_graphs_or_views():
    x = rl.ones(5, requires_grad=True)
    loss, tail = (x * 2).sum(), x[2:]
    x.data = rl.ones(1)
    with pytest.raises(RuntimeError, match="has been given data"):
        loss.backward()
    with rl.no_grad():
        x.add_(1)
    assert tail.requires_grad and tail.tolist() == [1, 1, 1]
    loss = x * 3
    x.data = x.data.double()
    loss.backward()
    assert (x.grad.item(), x.grad.dtype) == (3, rl.float64)
