"""Backward formulas that users write."""

import gc
import weakref

import pytest

import rushlight as rl
from rushlight.autograd import Function


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class ScaleAndSign(Function):
    @staticmethod
    def forward(x, by=3):
        return x * by, x.sign(), x * 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.order = inputs[1]
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, grad, of_sign, of_unused):
        return grad * ctx.order + of_unused, None


class Double(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def returning(*gradients):
    members = {
        "forward": staticmethod(lambda ctx, x: x),
        "backward": staticmethod(lambda ctx, g: gradients),
    }
    return type("Identity", (Function,), members).apply


def test_a_saved_result_serves_higher_orders_and_makes_no_cycle():
    x = rl.zeros((), requires_grad=True)
    y = Exp.apply(x * 2)
    assert y.grad_fn.name() == "ExpBackward"
    (slope,) = rl.autograd.grad(y, x, create_graph=True)
    assert rl.autograd.grad(slope, x)[0].item() == 4
    gc.disable()
    try:
        y = Exp.apply(x)
        y.backward(retain_graph=True)
        alive = weakref.ref(y.grad_fn)
        del y
        assert alive() is None
    finally:
        gc.enable()


def test_the_split_style_with_defaults_and_unused_results():
    x = rl.ones(1, requires_grad=True)
    scaled, sign, _ = ScaleAndSign.apply(x)
    scaled.backward()
    assert x.grad.item() == 3 and not sign.requires_grad


def test_a_dirty_view_reaches_its_base():
    x = rl.ones(3, requires_grad=True)
    base = x * 1
    Double.apply(base[1:])
    base.sum().backward()
    assert x.grad.tolist() == [1, 2, 2]
    with pytest.raises(RuntimeError, match="leaf"):
        Double.apply(x)


def test_a_returned_input_keeps_its_own_history():
    x = rl.ones(2, requires_grad=True)
    y = returning(rl.full((2,), -1.0))(x)
    (y + x * 5).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [((), "must return 1"), ((rl.ones(3),), "has shape"), ((1.0,), "tensor or None")],
)
def test_a_wrong_backward_is_named(gradients, message):
    with pytest.raises((RuntimeError, TypeError), match=f"IdentityBackward.*{message}"):
        returning(*gradients)(rl.ones(2, requires_grad=True)).sum().backward()
