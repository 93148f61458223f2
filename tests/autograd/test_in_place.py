"""Gradients through writes in place, to tensors and to their views."""

import numpy as np
import pytest

import rushlight as rl


def view_of_a_view(x, w):
    base = x * 1
    base.t()[1:][:, 1].mul_(w[0])
    return base


def older_view_sees_the_write(x, w):
    base = x * 1
    row = base[0]
    base.mul_(w)
    return row


def constant_gains_a_history(x, w):
    base = rl.zeros(2, 3, dtype=rl.float64)
    column = base[:, 1]
    base[1] = w * x[0]
    return column * column


def sibling_views(x, w):
    base = x.exp().clone()
    first, second = base[:, :2], base[:, 1:]
    first.add_(w[:2])
    second.tanh_()
    return base * 2


def self_as_operand(x, w):
    y = x + w
    return y.mul_(y).div_(w).clamp_(max=1.5).pow_(2)


def assignments(x, w):
    y = x * 1
    y[0, 1] = 0
    y[rl.tensor([1]), rl.tensor([0, 2])] = w[:2]
    y[y > 1.1] = 2
    return y.addcmul_(x, w)


def transposed_base(x, w):
    base = x.t() * 1
    base[1:].sub_(w[:2, None])
    return base[1].expand(4, 2) * base.sum()


def restrided(x, w):
    return (x * w).t_().unsqueeze_(0) * w[:2]


@pytest.mark.parametrize(
    "function",
    [
        view_of_a_view,
        older_view_sees_the_write,
        constant_gains_a_history,
        sibling_views,
        self_as_operand,
        assignments,
        transposed_base,
        restrided,
    ],
)
def test_gradients_match_finite_differences(function):
    rng = np.random.default_rng(0)
    arrays = rng.uniform(0.2, 1.3, (2, 3)), rng.uniform(0.5, 1.5, 3)
    leaves = [rl.tensor(array, requires_grad=True) for array in arrays]
    result = function(*leaves)
    weights = rl.tensor(rng.normal(size=result.shape))
    result.backward(weights)
    for array, tensor in zip(arrays, leaves, strict=True):
        for index in np.ndindex(array.shape):
            values = []
            for step in (1e-6, -2e-6):
                array[index] += step
                values.append((function(*map(rl.tensor, arrays)) * weights).sum().item())
            array[index] += 1e-6
            expected = (values[0] - values[1]) / 2e-6
            assert tensor.grad[index].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("alias", [lambda y: y, lambda y: y[1:].view(1, 2), lambda y: y.detach()])
def test_changing_a_saved_tensor_is_caught(alias):
    y = rl.ones(3, requires_grad=True).exp()
    loss = y.sum()
    with rl.no_grad():
        alias(y).zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_what_a_needed_gradient_uses_is_saved():
    w = rl.ones(3, requires_grad=True)
    loss = (rl.ones(2, 3)[0] * w).sum()
    with rl.no_grad():
        w.add_(1)
    loss.backward()
    assert w.grad.tolist() == [1, 1, 1]


def test_writes_that_autograd_cannot_follow_are_refused_before_they_happen():
    x = rl.ones(4, requires_grad=True)
    y = x * 1
    with rl.no_grad():
        unrecorded = y[:2]
    cases = {"a leaf": x, "view of a leaf": x[1:], "no_grad": unrecorded, "several": y.split(2)[0]}
    for message, target in cases.items():
        with pytest.raises(RuntimeError, match=message):
            target.add_(1)
    assert x.tolist() == y.tolist() == [1] * 4


def test_a_view_made_without_grad_does_not_drop_its_bases_new_history():
    base = rl.zeros(2, 2)
    with rl.no_grad():
        row = base[0]
    base.copy_(rl.ones(2, 2, requires_grad=True))
    with pytest.raises(RuntimeError, match="no_grad mode"):
        row.sum()
