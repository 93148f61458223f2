"""``functionalize`` among gradients and the other transforms."""

import pytest

import rushlight as rl
from rushlight.func import functionalize, grad, jacrev, jvp, vmap
from rushlight.testing import assert_close

X = rl.tensor([0.5, -1.0, 2.0])


def squared(x):
    return x.clone().mul_(x)


def test_the_derivatives_of_a_functionalized_function_are_its_own():
    pure = functionalize(squared)
    assert_close(grad(lambda x: pure(x).sum())(X), 2 * X)
    assert_close(jacrev(pure)(X), (2 * X).diag())
    assert_close(jvp(pure, (X,), (X,)), (X * X, 2 * X * X))
    assert_close(functionalize(grad(lambda x: squared(x).sum()))(X), 2 * X)


def test_samples_draw_their_own_numbers_inside_it():
    noisy = functionalize(lambda x: x + rl.rand(()))
    assert len(vmap(noisy, randomness="different")(rl.zeros(3)).unique()) == 3


def test_detach_stops_the_gradient_and_still_sees_later_writes():
    def function(x):
        y = x * 1
        constant = y.detach()[1:]
        y.mul_(3)
        return (x[1:] * constant).sum(), constant

    x = X.clone().requires_grad_()
    total, constant = functionalize(function)(x)
    assert_close(rl.autograd.grad(total, x)[0], rl.tensor([0.0, -3.0, 6.0]))
    assert not constant.requires_grad
    total = functionalize(lambda x: (x * (x * 1).detach_()).sum())(x)
    assert_close(rl.autograd.grad(total, x)[0], X)


def test_what_would_lose_a_history_is_refused():
    class Reversed(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, gradient: -gradient)

    x = X.clone().requires_grad_()
    with pytest.raises(NotImplementedError, match="a Function cannot be differentiated"):
        functionalize(Reversed.apply)(x)
    with pytest.raises(NotImplementedError, match="written through detach"):
        functionalize(lambda x: (x * 1).detach().add_(1))(x)
    assert_close(functionalize(Reversed.apply)(X), X)
    assert_close(functionalize(lambda x: (x * 1).detach().add_(1))(X), X + 1)
