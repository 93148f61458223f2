"""Users' Functions and operators inside the transforms."""

import warnings

import numpy as np
import pytest

import rushlight as rl
from rushlight.autograd import Function
from rushlight.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from rushlight.testing import assert_close

X, W = rl.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.5]]), rl.tensor([1.0, 2.0, 3.0])


class Scaled(Function):
    """``w * x ** 2``, whose backward is ten times too great, to show that it ran."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, w, power):
        return w * x**power, x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, ctx.w, ctx.power = inputs
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, grad, _):
        (x,), ten = ctx.saved_tensors, 10 * grad
        return ten * ctx.w * ctx.power * x, ten * x * x if ctx.needs_input_grad[1] else None, None


def scaled(x, w):
    return Scaled.apply(x, w, 2)[0].sum()


def test_a_generated_rule_keeps_the_backward_in_any_order():
    assert_close(vmap(grad(scaled, (0, 1)), (0, None))(X, W), (20 * W * X, 10 * X * X))
    total = grad(lambda x, w: vmap(scaled, (0, None))(x, w).sum(), (0, 1))(X, W)
    assert_close(total, (20 * W * X, 10 * (X * X).sum(0)))
    x, w = X.clone().requires_grad_(), W.clone().requires_grad_()
    vmap(vmap(scaled), (0, None))(x, w).sum().backward()
    assert_close((x.grad, w.grad), total)
    assert_close(vmap(hessian(scaled), (0, None))(X, W), (20 * W).diag().expand(2, 3, 3))
    assert_close(jacfwd(scaled)(X[0], W), 20 * W * X[0])


def test_a_function_of_captured_tensors_keeps_their_history():
    w = W.clone().requires_grad_()
    grad(lambda k: k * scaled(X[0], w))(rl.tensor(1.0)).backward()
    assert_close(w.grad, 10 * X[0] ** 2)


def test_a_function_that_draws_gives_each_sample_its_own_numbers_and_gradient():
    shape = W.clone().requires_grad_()
    drawn = vmap(lambda _: rl.distributions.Gamma(shape, 1).rsample(), randomness="different")(X)
    slopes = [rl.autograd.grad(each.sum(), shape, retain_graph=True)[0] for each in drawn]
    assert (drawn[0] != drawn[1]).all() and (slopes[0] != slopes[1]).all()


class InNumpy(Function):
    seen = None

    @staticmethod
    def forward(x):
        return rl.from_numpy(np.cumsum(x.detach().numpy(), -1))

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return InNumpy.apply(grad.flip(-1)).flip(-1)

    @staticmethod
    def vmap(info, in_dims, x):
        InNumpy.seen = info.batch_size, info.randomness, in_dims
        return InNumpy.apply(x).movedim(0, 1), 1


def test_a_rule_of_its_own_lets_a_function_leave_the_library():
    assert_close(vmap(InNumpy.apply)(X), X.cumsum(1))
    assert InNumpy.seen == (2, "error", (0,))
    assert_close(vmap(jacrev(InNumpy.apply))(X), rl.ones(2, 3, 3).tril())


def test_a_function_may_write_to_its_input():
    class Double(Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x.mul_(2))
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.mark_dirty(output))
        backward = staticmethod(lambda ctx, grad: grad * 20)

    def function(x):
        y = x * 1
        assert Double.apply(y) is y
        return y.sum()

    assert_close(vmap(grad(function))(X), rl.full((2, 3), 20.0))
    assert_close(grad(lambda x: vmap(function)(x).sum())(X), rl.full((2, 3), 20.0))


def test_a_function_that_is_not_ready_is_refused():
    class Old(Function):
        forward = staticmethod(lambda ctx, x: x.sum())

    class Plain(Scaled):
        generate_vmap_rule = False

    for transform in (grad, vmap):
        with pytest.raises(RuntimeError, match="setup_context"):
            transform(Old.apply)(X)
    with pytest.raises(RuntimeError, match="generate_vmap_rule"):
        vmap(Plain.apply, (0, None, None))(X, W, 2)


def test_an_operator_loops_with_one_warning_until_it_has_a_rule():
    calls = []

    @rl.library.custom_op("mapped::shift", mutates_args=())
    def shift(x: rl.Tensor, y: rl.Tensor, *, by: float = 1) -> list[rl.Tensor]:
        calls.append(x.shape)
        return [rl.from_numpy(x.detach().numpy() + by), x * y]

    shift.register_autograd(lambda ctx, grads: (grads[0], None))
    function = vmap(lambda x: shift(x, W, by=2))
    with pytest.warns(UserWarning, match="mapped.shift"):
        assert_close(function(X), [X + 2, X * W])
    with warnings.catch_warnings(action="error"):
        assert_close(grad(lambda x: function(x)[0].sum())(X), rl.ones(2, 3))
    assert calls == [(3,)] * 4

    @shift.register_vmap
    def _(info, in_dims, x, y, *, by):
        assert in_dims == (0, None)
        return shift(x, y, by=by), 0

    assert_close(function(X), [X + 2, X * W])
    assert calls[4:] == [(2, 3)]


@pytest.mark.parametrize("on_node", [False, True])
def test_a_tensor_that_only_a_hook_uses_gets_its_gradient(on_node):
    def doubled(x, w):
        y = 2 * x
        if on_node:
            y.grad_fn.register_prehook(lambda gradients: (gradients[0] * w,))
        else:
            y.register_hook(lambda gradient: gradient * w)
        return y.sum()

    assert_close(grad(lambda w: grad(doubled)(X[0], w).square().sum())(W), 8 * W)
    w = W.clone().requires_grad_()
    grad(doubled)(X[0], w).square().sum().backward()
    assert_close(w.grad, 8 * W)


class Grown(Function):
    """``w * exp(k * x)``, whose backward is of no use for finding a tangent."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, w, k):
        return w * (k * x).exp(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, w, ctx.k = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(output[0], w)
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, grad, _):
        (x,) = ctx.saved_tensors
        return grad.sign() * x, None, None

    @staticmethod
    def jvp(ctx, dx, dw, dk):
        y, w = ctx.saved_tensors
        assert dk is None
        return y * (ctx.k * dx + dw / w), None


def grown(x, w):
    return Grown.apply(x.sin(), w, 2)[0].cumsum(0)


def plainly_grown(x, w):
    return (w * (2 * x.sin()).exp()).cumsum(0)


@pytest.mark.parametrize(
    "use",
    [
        lambda f: jvp(f, (X[0], W), (X[1], -W)),
        lambda f: jvp(lambda x: f(x, W), (X[0],), (X[1],)),
        lambda f: jacfwd(f, (0, 1))(X[0], W),
        lambda f: jacfwd(jacfwd(f))(X[0], W),
        lambda f: vmap(jacfwd(f, 1), (0, None))(X, W),
        lambda f: jvp(vmap(f, (0, None)), (X, W), (X.cos(), -W)),
        lambda f: jacfwd(vmap(f, (None, 0)))(W, X),
        lambda f: grad(lambda v: jvp(f, (X[0], W), (v, v))[1].square().sum())(W),
    ],
)
def test_forward_mode_uses_the_jvp_of_a_function(use):
    assert_close(use(grown), use(plainly_grown))


def test_a_backward_pass_within_forward_mode_still_uses_the_backward():
    def slope(x):
        return rl.autograd.grad(Grown.apply(x, W, 2)[0].sum(), x, create_graph=True)[0]

    assert_close(jvp(slope, (X[0],), (X[1],)), (X[0], X[1]))
    assert_close(jvp(grad(lambda x: Grown.apply(x, W, 2)[0].sum()), (X[0],), (X[1],)), tuple(X))


def test_the_jvp_of_a_function_that_writes_leaves_the_callers_tangent_alone():
    class Tripled(Function):
        forward = staticmethod(lambda x: x.mul_(3))
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.mark_dirty(*inputs))
        jvp = staticmethod(lambda ctx, tangent: tangent.mul_(3))

    tangent = W.clone()
    assert_close(jvp(lambda x: Tripled.apply(x + 1), (W,), (tangent,)), (3 * (W + 1), 3 * W))
    assert_close(tangent, W)
