"""Running a function again in the backward pass."""

import functools
import gc
import weakref
from contextlib import contextmanager

import pytest

import rushlight as rl
from rushlight.nn import functional as F
from rushlight.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

both = pytest.mark.parametrize("reentrant", [False, True])
recomputing = functools.partial(checkpoint, use_reentrant=False)


def plainly(function, *args):
    return function(*args)


@both
@pytest.mark.filterwarnings("ignore:checkpoint. None of the inputs")
def test_nested_checkpoints_give_the_same_gradients_and_random_numbers(reentrant):
    def results(call):
        rl.manual_seed(0)
        x, w = rl.randn(64).requires_grad_(), rl.randn(64).requires_grad_()

        def inner(t, p):
            return F.dropout(t * w, p).tanh(), "no tensor"

        y = call(lambda t: F.dropout(call(inner, t.sin(), 0.5)[0]).exp(), x)
        between = rl.rand(2)
        y.sum().backward()
        return [each.tolist() for each in (y, x.grad, w.grad, between, rl.rand(2))]

    assert results(functools.partial(checkpoint, use_reentrant=reentrant)) == results(plainly)


@both
def test_no_activation_outlives_the_run_that_made_it(reentrant):
    storages = []

    def function(t):
        storages.append(weakref.ref(hidden := t * 2))
        return hidden.sin()

    gc.disable()
    try:
        x = rl.ones(2, requires_grad=True) * 1
        y = checkpoint(function, x, use_reentrant=reentrant)
        storages.append(weakref.ref(x))
        del x
        assert storages[0]() is None
        y.sum().backward()
        assert len(storages) == 3 and all(each() is None for each in storages)
    finally:
        gc.enable()


def test_it_serves_grad_keywords_repeated_passes_and_second_derivatives():
    def function(a, *, b):
        return {"y": (a * b["w"]).sin().exp()}

    x, w = (rl.tensor([0.5, v], dtype=rl.float64, requires_grad=True) for v in (1.0, 2.0))
    assert rl.autograd.gradgradcheck(lambda x, w: recomputing(function, x, b={"w": w})["y"], (x, w))


def test_a_backward_pass_may_run_within_the_function():
    def function(t):
        return rl.autograd.grad((t * t * t).sum(), t, create_graph=True)[0] * t

    x = rl.full((1,), 2.0, requires_grad=True)
    recomputing(function, x).backward()
    assert x.grad.item() == 36


@pytest.mark.parametrize("early_stop", [False, True])
def test_the_second_run_has_its_own_context_and_may_stop_early(early_stop):
    log = []

    @contextmanager
    def noting(name):
        log.append(name)
        yield

    def function(t):
        y = t.sin()
        log.append("end")
        return y

    x, contexts = rl.ones(1, requires_grad=True), (noting("first"), noting("second"))
    recomputing(function, x, context_fn=lambda: contexts, early_stop=early_stop).backward()
    assert log == ["first", "end", "second"] + ["end"] * (not early_stop)


@pytest.mark.parametrize("second", [lambda t: t[:1].sin(), lambda t: t + 1])
def test_a_function_that_changes_its_ways_is_caught(second):
    ways = iter([rl.sin, second])
    y = recomputing(lambda t: next(ways)(t), rl.ones(2, requires_grad=True))
    with pytest.raises(CheckpointError, match="run again"):
        y.sum().backward()


@both
def test_writes_to_what_is_needed_are_caught(reentrant):
    x = rl.ones(1, requires_grad=True) * 1
    inside = checkpoint(lambda t: t.exp().mul_(2).sin(), x, use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="inplace"):
        inside.backward()
    outside = checkpoint(rl.sin, x, use_reentrant=reentrant)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        outside.backward()


def test_the_reentrant_kind_refuses_what_it_cannot_do():
    x = rl.ones(1, requires_grad=True)
    with pytest.warns(UserWarning, match="use_reentrant"):
        y = checkpoint(rl.sin, x)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        rl.autograd.grad(y, x)
    with pytest.raises(ValueError, match="dim"):
        checkpoint(rl.sum, x, dim=0, use_reentrant=True)


@both
def test_all_segments_but_the_last_run_twice(reentrant):
    def step(index, t):
        log.append(index)
        return t * t

    x, log = rl.ones(1, requires_grad=True), []
    steps = [functools.partial(step, index) for index in range(7)]
    checkpoint_sequential(steps, 3, x, use_reentrant=reentrant).backward()
    assert log == [*range(7), 2, 3, 0, 1] and x.grad.item() == 128
