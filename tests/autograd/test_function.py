"""Backward formulas that users write."""

import gc
import weakref

import pytest

import rushlight as rl
from rushlight.autograd import Function
from rushlight.autograd.function import once_differentiable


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


def function_of(forward, backward=None, name="backward"):
    members = {"forward": staticmethod(forward), name: staticmethod(backward)}
    return type("Custom", (Function,), members).apply


def test_the_ctx_is_the_grad_fn_and_takes_any_attributes():
    def forward(ctx, x):
        ctx.name = ctx.edges = ctx.results = ctx.saved = ctx.apply = ctx.hooks = 5
        ctx.save_for_backward(x)
        return x * 5, ctx

    x = rl.ones(1, requires_grad=True)
    y, ctx = function_of(forward, lambda ctx, grad, none: grad * ctx.edges, "vjp")(x)
    assert y.grad_fn is ctx and ctx.saved_tensors[0] is x
    y.backward()
    assert x.grad.item() == 5
    with pytest.raises(RuntimeError, match="second time"):
        ctx.saved_tensors  # noqa: B018


def test_a_saved_view_of_a_result_makes_no_cycle():
    def forward(ctx, x):
        ctx.save_for_backward((y := x * 2)[0])
        return y

    gc.disable()
    try:
        alive = weakref.ref(function_of(forward)(rl.ones(2, requires_grad=True)))
        assert alive() is None
    finally:
        gc.enable()


def test_a_returned_input_has_no_history_when_nothing_is_recorded():
    x = rl.ones(1, requires_grad=True)
    with rl.no_grad():
        assert not returning()(x).requires_grad and x.requires_grad


def test_a_dirty_input_gets_a_new_version_when_nothing_is_recorded():
    x = rl.ones(1)
    assert function_of(lambda ctx, x: ctx.mark_dirty(x) or x)(x) is x and x._version == 1


def test_a_returned_view_cannot_be_written():
    y = returning()(rl.ones(1, requires_grad=True) * 1)
    with pytest.raises(RuntimeError, match="view that a custom Function returned"):
        y.mul_(2)


def test_once_differentiable_refuses_a_second_derivative():
    double = function_of(lambda ctx, x: x * 2, once_differentiable(lambda ctx, grad: grad * 2))
    x = rl.ones(1, requires_grad=True)
    (slope,) = rl.autograd.grad(double(x) ** 2, x, create_graph=True)
    assert slope.item() == 8
    with pytest.raises(RuntimeError, match="differentiate twice"):
        slope.backward()


def test_a_gradient_of_none_reaches_earlier_functions_as_zeros():
    x, w, seen = rl.ones(1, requires_grad=True), rl.ones(1, requires_grad=True), []
    w.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad))
    earlier = function_of(lambda ctx, x: x * 2, lambda ctx, grad: grad + 7)(x)
    returning(None)(earlier * w).backward()
    assert x.grad.item() == 7 and seen == [None]


def test_keywords_take_their_positions():
    x = rl.ones(1, requires_grad=True)
    scale = function_of(lambda ctx, by, x: x * by, lambda ctx, grad: (None, grad * 3))
    scale(x=x, by=3).backward()
    assert x.grad.item() == 3
