"""What changes a tensor, a setting or the flow of control finds deferred work in order."""

import io
import sys

import pytest

import rushlight as rl
from rushlight.compiler._pending import watchers
from rushlight.testing import assert_close


class Tagged(rl.Tensor):
    pass


class TripleInPlace(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    @staticmethod
    def backward(ctx, grad):
        return grad * 3


class Exp(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        assert result.isfinite().all()
        ctx.slope = result.clone()
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope


def swapped(wrap, leaf):
    def function(a, b):
        before = a * 2
        rl.utils.swap_tensors(a, b)
        return before, a + 1

    return wrap(function)(rl.ones(2), rl.zeros(3))


def another_default_dtype(wrap, leaf):
    def function(x):
        narrow = x / 3
        rl.set_default_dtype(rl.float64)
        try:
            return narrow, x / 3
        finally:
            rl.set_default_dtype(rl.float32)

    return wrap(function)(rl.arange(3))


def marked_dirty(wrap, leaf):
    before, _ = wrap(lambda x: (x + 1, TripleInPlace.apply(x)))(leaf * 1)
    return rl.autograd.grad(before.sum(), leaf)


def read_before_it_has_a_history(wrap, leaf):
    return rl.autograd.grad(wrap(lambda: Exp.apply(leaf) * 2)().sum(), leaf)


def other_data_before_backward(wrap, leaf):
    factor = rl.ones(2, 2)
    result = wrap(lambda: (leaf * factor).sum())()
    factor.data = rl.arange(4, dtype=rl.float64).view(2, 2).t()
    return rl.autograd.grad(result, leaf)


def made_a_subclass(wrap, leaf):
    return rl.autograd.grad(wrap(lambda: (leaf * 2).as_subclass(Tagged))().sum(), leaf)[0].tolist()


def made_from_a_results_class(wrap, leaf):
    def function(x):
        kind = type(x * 2)
        return kind([1.0]), x.as_subclass(kind), rl.Tensor._make_subclass(kind, x)

    return wrap(function)(rl.ones(2))


def saved_to_a_file(wrap, leaf):
    wrap(lambda file: rl.save(leaf * 2, file))(file := io.BytesIO())
    return rl.load(io.BytesIO(file.getvalue()))


def indexed_in_two_dimensions(wrap, leaf):
    def function(x):
        y = x * 1
        y[:, [0, 1], :, [1, 1]] = -1.0
        return y, x[:, [0, 1], :, [0, 0]]

    x = leaf * rl.arange(36.0).view(3, 3, 2, 2)
    written, read = wrap(function)(x)
    return written, rl.autograd.grad((written * x).sum() + read.sum(), x)


@pytest.mark.parametrize(
    "case",
    [
        *(swapped, another_default_dtype, marked_dirty, read_before_it_has_a_history),
        *(other_data_before_backward, made_a_subclass, made_from_a_results_class),
        *(saved_to_a_file, indexed_in_two_dimensions),
    ],
)
def test_compiled_and_eager_agree(case):
    leaf = rl.ones(2, 2, requires_grad=True)
    assert_close(case(rl.compile, leaf), case(lambda f: f, leaf))


def test_a_saved_input_with_data_of_another_shape_is_refused():
    leaf, factor = rl.ones(4, requires_grad=True), rl.ones(4)
    result = rl.compile(rl.mul)(leaf, factor).sum()
    factor.data = rl.ones(2)
    with pytest.raises(RuntimeError, match=r"since been given the data float32\[2\]"):
        result.backward()


@pytest.mark.parametrize("backend", [*rl.compiler.list_backends(), lambda module, inputs: module])
def test_a_write_counts_as_one_version(backend):
    rl.compile(lambda x: x.add_(1), backend=backend)(x := rl.ones(2))
    assert x._version == 1 and x.tolist() == [2, 2]


@pytest.mark.parametrize("event", range(0, 24, 2))
def test_a_function_can_go_on_after_ctrl_c_within_an_operator(event):
    @rl.compile(fullgraph=True)
    def function(x, tracer):
        doubled = x * 2
        try:
            sys.setprofile(tracer)
            doubled + other
        except KeyboardInterrupt:
            caught.append(True)
        finally:
            sys.setprofile(None)
        return (doubled - 5) * x

    def interrupt(frame, kind, argument):
        if frame.f_code.co_name in ("record", "_admit") and next(events) == event:
            raise KeyboardInterrupt

    events, caught, other = iter(range(1000)), [], rl.ones(2)
    for tracer in (None, interrupt, None):
        assert function(rl.ones(2), tracer).tolist() == [-3, -3] and not watchers
    assert caught
