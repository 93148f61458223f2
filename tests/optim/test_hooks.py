"""An optimizer's hooks, and subclasses in the manner of other libraries."""

import copy

import pytest

import rushlight as torch
from rushlight.optim import SGD, Optimizer, lr_scheduler
from rushlight.optim.optimizer import (
    _use_grad_for_differentiable,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


class Echo(Optimizer):
    def __init__(self, differentiable=False):
        super().__init__([torch.ones(1)], {"differentiable": differentiable})
        self._params = "a name that subclasses use"

    @_use_grad_for_differentiable
    def step(self, *args, **kwargs):
        self._cuda_graph_capture_health_check()
        return args, kwargs, torch.is_grad_enabled()


def noting(seen, label):
    return lambda *args: seen.append(label)


def test_global_step_hooks_surround_an_optimizers_own_until_they_are_removed():
    optimizer, seen = SGD([torch.ones(1)]), []
    with (
        optimizer.register_step_post_hook(noting(seen, 4)),
        optimizer.register_step_pre_hook(noting(seen, 2)),
        register_optimizer_step_post_hook(noting(seen, 5)),
        register_optimizer_step_pre_hook(noting(seen, 1)),
    ):
        optimizer.step(noting(seen, 3))
    optimizer.step()
    assert seen == [1, 2, 3, 4, 5]


def test_a_pre_hook_may_replace_the_arguments():
    optimizer = Echo()
    optimizer.register_step_pre_hook(lambda _, args, kwargs: ((*args, 2), {"b": kwargs["a"]}))
    assert optimizer.step(1, a=3) == ((1, 2), {"b": 3}, False)
    optimizer.register_step_pre_hook(lambda *args: 1)
    with pytest.raises(RuntimeError, match="must return None or"):
        optimizer.step(a=3)
    assert Echo(differentiable=True).step() == ((), {}, True)


def test_hooks_run_once_through_super_and_again_after_a_failed_step():
    class Twice(SGD):
        def step(self, closure=None):
            return super().step(closure), super().step(closure)

    SGD([torch.ones(1)])
    optimizer, seen = Twice([torch.ones(1)]), []
    optimizer.register_step_post_hook(noting(seen, "post"))
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    optimizer.step()
    assert seen == ["post"]


def test_state_dict_hooks_can_wrap_and_unwrap_a_checkpoint():
    optimizer, seen = SGD([torch.ones(1)], lr=1), []
    optimizer.register_state_dict_pre_hook(noting(seen, "second"))
    optimizer.register_state_dict_pre_hook(noting(seen, "first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, saved: {"inner": saved})
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved.pop("inner"))
    optimizer.register_load_state_dict_post_hook(lambda x: seen.append(x.param_groups[0]["lr"]))
    saved = optimizer.state_dict()
    saved["inner"]["param_groups"][0]["lr"] = 2
    optimizer.load_state_dict(saved)
    assert seen == ["first", "second", 2]
    assert list(saved) == ["inner"]


def test_a_copy_starts_without_hooks_and_takes_new_ones():
    optimizer, seen = SGD([torch.ones(1)]), []
    optimizer.register_step_pre_hook(noting(seen, "original"))
    twin = copy.deepcopy(optimizer)
    twin.register_step_pre_hook(noting(seen, "twin"))
    twin.step()
    assert seen == ["twin"]


def test_a_wrapper_that_skips_the_constructor_can_be_stepped_and_scheduled():
    class Wrapper(Optimizer):
        param_groups = property(lambda self: self.inner.param_groups)

        def __init__(self, inner):
            self.inner = inner

        def step(self, closure=None):
            self.inner.step(closure)

    param, seen = torch.ones(1), []
    param.grad = torch.ones(1)
    wrapper = Wrapper(SGD([param], lr=0.5))
    scheduler = lr_scheduler.ExponentialLR(wrapper, 0.5)
    with register_optimizer_step_pre_hook(noting(seen, "step")):
        for _ in range(2):
            wrapper.step()
            scheduler.step()
    wrapper.zero_grad()
    assert (param.item(), param.grad, seen) == (0.25, None, ["step", "step"])
