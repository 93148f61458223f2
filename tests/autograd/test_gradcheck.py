"""The checker passes right gradients, and names what is wrong with others."""

import itertools

import pytest

import rushlight as rl
from rushlight.autograd import Function, gradcheck, gradgradcheck
from rushlight.autograd.gradcheck import GradcheckError

speeds = pytest.mark.parametrize("fast_mode", [False, True])


def point(*shape):
    return rl.randn(shape, dtype=rl.float64).requires_grad_()


def square_with(formula):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return formula(grad, *ctx.saved_tensors)

    return Square.apply


@speeds
@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_right_gradients_pass_and_the_inputs_are_left_as_they_were(check, fast_mode):
    def function(a, power, b, empty):
        return (a @ b).tanh(), a**power, a.argmax(), b.t(), empty * 2

    a, b = point(3, 2).t(), point(3, 1)
    before = a.tolist()
    assert check(function, (a, 2, b, point(0)), fast_mode=fast_mode)
    assert a.tolist() == before and b.grad is None


def test_an_input_may_be_reached_through_a_closure():
    layer, x = rl.nn.Linear(2, 2).double(), point(2)
    assert gradcheck(lambda *_: layer(x), tuple(layer.parameters()))


@speeds
@pytest.mark.parametrize(
    "function",
    [
        square_with(lambda g, x: g * x),
        square_with(lambda g, x: g * x * rl.nan),
        square_with(lambda g, x: None),
        lambda x: x.detach() * 2,
    ],
)
def test_a_wrong_gradient_fails(function, fast_mode):
    assert not gradcheck(function, point(3), raise_exception=False, fast_mode=fast_mode)
    with pytest.raises(GradcheckError, match="mismatch for output 0 with respect to input 0"):
        gradcheck(function, point(3), fast_mode=fast_mode)


def test_a_backward_that_varies_or_ignores_its_gradient_fails():
    calls = itertools.count()
    drifting = square_with(lambda g, x: g * (2 * x + 1e-9 * next(calls)))
    with pytest.raises(GradcheckError, match="not reentrant"):
        gradcheck(drifting, point(1))
    assert gradcheck(drifting, point(1), nondet_tol=1e-6)
    with pytest.raises(GradcheckError, match="not multiplied"):
        gradcheck(square_with(lambda g, x: 2 * x), point(1))


def test_a_backward_that_hides_its_input_fails_only_at_the_second_order():
    square = square_with(lambda g, x: g * 2 * x.detach())
    assert gradcheck(square, point(2))
    assert gradgradcheck(rl.sin, point(2), gen_non_contig_grad_outputs=True)
    assert not gradgradcheck(square, point(2), raise_exception=False)


def test_inputs_that_cannot_be_checked_are_refused():
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(rl.sin, rl.ones(1))
    with pytest.raises(RuntimeError, match="stride of 0"):
        gradcheck(rl.sin, point(1).expand(2))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(rl.sin, rl.ones(1, requires_grad=True), raise_exception=False)


def test_a_backward_that_asks_for_none_must_cope_with_it():
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    assert gradcheck(Twice.apply, point(1), check_undefined_grad=False)
    with pytest.raises(GradcheckError, match="undefined gradient"):
        gradcheck(Twice.apply, point(1))
