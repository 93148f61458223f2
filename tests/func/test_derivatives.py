"""Gradients, Jacobians and Hessians as functions, against formulas worked out by hand."""

import copy

import pytest

import rushlight as rl
from rushlight import func
from rushlight.autograd import functional
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import checkpoint

A = rl.arange(6.0).view(2, 3) / 4
X, V = rl.tensor([0.3, -1.0, 2.0]), rl.tensor([1.0, 2.0, -1.0])


def curve(x):
    return A @ x.sin()


def bowl(x):
    return (A @ x).square().sum() / 2 + x.sin().sum()


JACOBIAN, HESSIAN = A * X.cos(), A.T @ A - X.sin().diag()


def test_values_and_aux_come_back_unwrapped():
    gradients, (value, aux) = func.grad_and_value(
        lambda p, k, x: ((p["w"] * x).sum() * k, [x + 1, "note"]), (2, 0), has_aux=True
    )({"w": V, "unused": A}, 2, X)
    assert_close(gradients, (2 * V, {"w": 2 * X, "unused": 0 * A}))
    assert_close((value, aux[0]), (2 * V @ X, X + 1))
    assert aux[1] == "note" and not value.requires_grad


def test_a_pullback_can_be_called_again_mapped_and_differentiated():
    output, pull_back = func.vjp(curve, X)
    output.zero_()
    assert_close(pull_back(V[:2]), (V[:2] @ JACOBIAN,))
    assert_close(func.vmap(pull_back)(rl.eye(2)), (JACOBIAN,))
    assert_close(func.jacrev(pull_back)(V[:2]), (JACOBIAN.T,))
    with pytest.raises(RuntimeError, match="shapes of the output"):
        pull_back(V)


JACOBIANS = {
    "jacrev": func.jacrev,
    "one row": lambda *args: func.jacrev(*args, chunk_size=1),
    "two rows": lambda *args: func.jacrev(*args, chunk_size=2),
    "jacfwd": func.jacfwd,
}


@pytest.mark.parametrize("jacobian", JACOBIANS.values(), ids=JACOBIANS)
def test_a_jacobian_has_a_block_for_each_output_and_input(jacobian):
    got = jacobian(lambda x, k: {"y": curve(x) * k, "z": k * k}, (0, 1))(X, rl.tensor(2.0))
    assert_close(got, {"y": (2 * JACOBIAN, curve(X)), "z": (0 * X, rl.tensor(4.0))})
    assert jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_second_derivatives_in_every_order():
    assert_close(func.hessian(bowl)(X), HESSIAN)
    for outer in (func.jacrev, func.jacfwd):
        for inner in (func.jacrev, func.jacfwd, func.grad):
            assert_close(outer(inner(bowl))(X), HESSIAN)
    assert_close(func.jvp(func.grad(bowl), (X,), (V,))[1], HESSIAN @ V)
    assert_close(func.vmap(func.hessian(bowl))(rl.stack([V, X]))[1], HESSIAN)


def test_jvp_and_linearize():
    output, tangent = func.jvp(lambda x: (curve(x), A, x.argmax()), (X,), (V,))
    assert_close((output[0], *tangent), (curve(X), JACOBIAN @ V, 0 * A, rl.tensor(0)))
    assert_close(func.linearize(curve, X)[1](V), JACOBIAN @ V)
    with pytest.raises(RuntimeError, match="strict"):
        func.jvp(lambda x: A * 2, (X,), (V,), strict=True)


def test_a_tensor_made_inside_can_be_filled_and_one_from_outside_cannot():
    def filled(x, given):
        made, listed = rl.zeros(2, 3), rl.tensor([1.0, 1.0])
        made[1], listed[0] = x * x, x[0]
        return made.sum() + listed.sum() + given.add_(x).sum()

    assert_close(func.grad(filled)(X, rl.zeros(3)), 2 * X + rl.tensor([2.0, 1, 1]))
    captured = rl.zeros(3)
    with pytest.raises(RuntimeError, match="captured"):
        func.grad(lambda x: captured[:2].view_as(x[1:]).copy_(x[1:]).sum())(X)
    func.grad(lambda x: (captured.add_(x.detach()) * x).sum())(X)
    assert_close(captured, X)


def test_a_constant_that_is_kept_is_an_ordinary_tensor_afterwards():
    cache = []
    func.grad(lambda x: (cache.append(rl.arange(3.0) * 2) or x * cache[0]).sum())(X)
    assert repr(copy.deepcopy(cache[0])) == "tensor([0., 2., 4.])"


def test_grad_modes_on_either_side():
    w = V.clone().requires_grad_()

    def function(x):
        with rl.no_grad():
            frozen = x * x
        return (w * frozen * x).sum()

    assert_close(rl.autograd.grad(func.grad(function)(X).sum(), w)[0], X * X)
    with rl.no_grad():
        gradient, value = func.grad_and_value(function)(X)
    assert_close(gradient, V * X * X)
    assert not (gradient.requires_grad or value.requires_grad)


def test_ordinary_autograd_and_checkpoints_work_inside_grad():
    def slope(x):
        return rl.autograd.grad(bowl(x), x, create_graph=True)[0] @ V

    assert_close(func.grad(slope)(X), HESSIAN @ V)
    gradient = func.grad(lambda x: checkpoint(curve, x, use_reentrant=False).sum())
    assert_close(gradient(X), JACOBIAN.sum(0))


def test_batched_gradients_take_one_pass():
    x, unused, passes = X.clone().requires_grad_(), A.clone().requires_grad_(), []
    x.register_hook(passes.append)
    options = {"is_grads_batched": True, "allow_unused": True}
    got = rl.autograd.grad(curve(x), (x, unused), rl.eye(2), **options)
    assert_close(got[0], JACOBIAN)
    assert got[1] is None and len(passes) == 1
    with pytest.raises(RuntimeError, match="first dimension"):
        rl.autograd.grad(bowl(x), x, is_grads_batched=True)


def test_gradcheck_finds_a_backward_that_cannot_be_batched():
    class Peeks(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sum())
        backward = staticmethod(lambda ctx, grad: rl.full((3,), grad.item(), dtype=rl.float64))

    x = X.double().requires_grad_()
    assert rl.autograd.gradcheck(rl.sin, x, check_batched_grad=True)
    assert rl.autograd.gradcheck(Peeks.apply, x)
    with pytest.raises(RuntimeError, match="batched gradients"):
        rl.autograd.gradcheck(Peeks.apply, x, check_batched_grad=True)


@pytest.mark.parametrize(
    "options", [(False, "reverse-mode"), (True, "reverse-mode"), (True, "forward-mode")]
)
def test_functional_jacobian_and_hessian(options):
    got = functional.jacobian(lambda x, y: (curve(x), y), (X, V), False, False, *options)
    assert_close(got, ((JACOBIAN, 0 * A), (rl.zeros(3, 3), rl.eye(3))))
    x = X.clone().requires_grad_()
    hessian = functional.hessian(bowl, x, True, False, *options)
    assert_close(hessian, HESSIAN)
    assert_close(rl.autograd.grad(hessian.trace(), x)[0], -X.cos())


def test_functional_products_have_no_history_unless_asked():
    x = X.clone().requires_grad_()
    for product, function, v, expected in [
        (functional.vjp, curve, V[:2], V[:2] @ JACOBIAN),
        (functional.jvp, curve, V, JACOBIAN @ V),
        (functional.vhp, bowl, V, HESSIAN @ V),
        (functional.hvp, bowl, V, HESSIAN @ V),
    ]:
        for create_graph in (False, True):
            got = product(function, x, v, create_graph)
            assert_close(got, (function(X), expected))
            assert [each.requires_grad for each in got] == [create_graph] * 2
        with pytest.raises(RuntimeError, match="independent of input 1"):
            product(
                lambda x, y, f=function: f(x), (X, X), v if len(v) == 2 else (v, v), strict=True
            )


@pytest.mark.parametrize("by_name", [False, True])
def test_a_tensor_within_another_argument_can_be_written_with_tracked_values(by_name):
    def cached(x, state, log):
        state["keys"][0][1:] = x[1:].square()
        log.append("called")
        return state["keys"][0] @ V

    keys, log = rl.zeros(3), []
    state, gradient = {"keys": [keys]}, func.grad(cached)
    found = gradient(X, state=state, log=log) if by_name else gradient(X, state, log)
    assert_close((found, keys), (rl.tensor([0.0, -4.0, -4.0]), rl.tensor([0.0, 1.0, 4.0])))
    assert log == ["called"] and not keys.requires_grad
