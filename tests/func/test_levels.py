"""Transforms nest, each level with its own autograd state."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.func import grad, vmap

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=3), RNG.normal(size=(5, 2, 3))


def loss(w, x):
    return (w * x).tanh().sum()


def per_sample_gradients():
    return (X * (1 - np.tanh(W * X) ** 2)).sum(1)


def test_vmap_of_grad_gives_each_samples_gradient_and_not_their_sum(device):
    w, x = rl.tensor(W, device=device), rl.tensor(X, device=device)
    found = vmap(grad(loss), in_dims=(None, 0))(w, x)
    np.testing.assert_allclose(found.tolist(), per_sample_gradients())


def test_grad_of_vmap_gives_the_sum():
    found = grad(lambda w: vmap(lambda x: loss(w, x))(rl.tensor(X)).sum())(rl.tensor(W))
    np.testing.assert_allclose(found, per_sample_gradients().sum(0))


def test_nested_grads_do_not_confuse_their_variables():
    def outer(x):
        return x * grad(lambda y: x + y)(x)

    assert grad(outer)(rl.tensor(3.0)).item() == 1
    assert grad(grad(lambda x: x.sin()))(rl.tensor(0.5)).item() == pytest.approx(-np.sin(0.5))


def test_ordinary_autograd_sees_through_both():
    w = rl.tensor(W, requires_grad=True)
    vmap(grad(lambda w, x: (w * w * x).sum()), in_dims=(None, 0))(w, rl.tensor(X)).sum().backward()
    np.testing.assert_allclose(w.grad, 2 * X.sum((0, 1)))


def test_vmap_nests_and_places_its_dimensions():
    x = rl.tensor(X)
    outer = vmap(lambda a: vmap(lambda b: a * b.sum())(x[0]), out_dims=1)(rl.tensor(W))
    np.testing.assert_allclose(outer, np.outer(X[0].sum(1), W))
    np.testing.assert_allclose(vmap(lambda s: s.sum(-1), in_dims=1)(x), X.sum(2).T)
    np.testing.assert_allclose(vmap(lambda s: s.softmax(0))(x), x.softmax(1))


def test_a_batch_of_scalars_promotes_as_scalars_do():
    halves = rl.ones(2, dtype=rl.float16)
    assert vmap(lambda s: s * halves)(rl.tensor(W)).dtype is rl.float16


def test_what_a_transform_cannot_do_is_an_error_and_never_a_wrong_answer():
    x, escaped = rl.tensor(X), []
    vmap(lambda s: escaped.append(s) or s)(x)
    with pytest.raises(RuntimeError, match="escaped"):
        escaped[0] + 1
    with pytest.raises(RuntimeError, match="in place"):
        vmap(lambda s: rl.zeros(2, 3).add_(s))(x)
    with pytest.raises((RuntimeError, NotImplementedError)):
        vmap(lambda s: s.sum().item())(x)
    with pytest.raises(ValueError, match="same size"):
        vmap(rl.add)(x, rl.ones(4))
    with pytest.raises(RuntimeError, match="0-dim"):
        grad(rl.exp)(x)


def test_writes_are_noticed_across_wrappers():
    def changes_a_constant(x):
        constant = rl.ones(2)
        y = x * constant
        constant.add_(1)
        return y.sum()

    def squares_in_place(x):
        y = x * 1
        return y.mul_(y[...]).sum()

    with pytest.raises(RuntimeError, match="modified by an inplace"):
        grad(changes_a_constant)(rl.ones(2))
    assert grad(squares_in_place)(rl.tensor([2.0, 3.0])).tolist() == [4, 6]


def test_samples_never_share_a_random_draw():
    with pytest.raises(RuntimeError, match="randomness error mode"):
        vmap(lambda x: x + rl.randn(()))(rl.zeros(3))
    assert rl.randn(3).shape == (3,)


def test_a_sample_can_be_indexed_and_sliced():
    x = rl.arange(24).view(2, 3, 4)
    assert rl.vmap(lambda sample: sample[1:, -1])(x).equal(x[:, 1:, -1])
