"""Calling a module: hooks, the private names that libraries replace, and lazy initialisation."""

import copy
import gc
import pickle
import weakref

import pytest

import rushlight as torch
from rushlight import nn
from rushlight.nn.modules import module as shared
from rushlight.nn.modules.lazy import LazyModuleMixin


class Scale(nn.Module):
    def forward(self, x, by=2):
        return x * by


def test_forward_hooks_nest_around_the_call_until_removed():
    module = Scale()
    handles = [
        module.register_forward_pre_hook(lambda m, args: args[0] + "b"),
        module.register_forward_pre_hook(lambda m, args: args[0] + "a", prepend=True),
        module.register_forward_pre_hook(lambda m, args, kw: (args, {"by": 1}), with_kwargs=True),
        module.register_forward_hook(lambda m, args, kw, out: f"{out}{kw['by']}", with_kwargs=True),
        shared.register_module_forward_hook(lambda m, args, out: out + "g"),
    ]
    with handles[-1]:
        assert module("x") == "xabg1"
    for handle in handles:
        handle.remove()
    assert module("x") == "xx"
    assert not module._forward_hooks_with_kwargs and not module._forward_pre_hooks_with_kwargs


def test_a_hook_may_remove_itself_or_add_another():
    module = Scale()

    def once(module, args):
        handle.remove()
        module.register_forward_hook(lambda m, args, out: out + 1)

    handle = module.register_forward_pre_hook(once)
    assert [module(1), module(1)] == [3, 3]


def test_an_always_call_hook_runs_once_after_an_error_and_cannot_hide_it():
    module, seen = Scale(), []
    module.register_forward_hook(lambda *_: seen.append("before"), always_call=True)
    module.register_forward_hook(lambda *_: [][0])
    module.register_forward_hook(lambda *_: seen.append("skipped"))
    module.register_forward_hook(lambda *_: 1 / 0, always_call=True)
    module.register_forward_hook(lambda *_: seen.append("after"), always_call=True)
    with pytest.warns(UserWarning, match="ZeroDivision"), pytest.raises(IndexError):
        module(1)
    assert seen == ["before", "after"]


def test_backward_hooks_replace_gradients_and_free_the_module(device):
    module, x = Scale(), torch.ones(2, device=device, requires_grad=True)
    module.register_full_backward_pre_hook(lambda m, out: (out[0] * 3,))
    module.register_full_backward_hook(lambda m, into, out: (into[0] + out[0], None))
    alive = weakref.ref(module)
    gc.disable()
    try:
        module(x, 5).sum().backward()
        del module
        assert alive() is None
    finally:
        gc.enable()
    assert x.grad.tolist() == [18, 18]


def test_a_second_derivative_passes_through_backward_hooks():
    module, x = Scale(), torch.tensor(3.0, requires_grad=True)
    module.register_full_backward_hook(lambda *_: None)
    (first,) = torch.autograd.grad(module(x, x), x, create_graph=True)
    assert (first.item(), torch.autograd.grad(first, x)[0].item()) == (6, 2)


@pytest.mark.parametrize(
    ("register", "options", "hook", "message"),
    [
        ("register_forward_pre_hook", {"with_kwargs": True}, lambda *_: 1, "args, kwargs"),
        ("register_full_backward_hook", {}, lambda *_: (None, None), "2 gradients in place of 1"),
        ("register_full_backward_pre_hook", {}, lambda *_: (), "0 gradients in place of 1"),
        ("register_state_dict_post_hook", {}, lambda *_: {}, "return None"),
    ],
)
def test_a_wrong_result_from_a_hook_is_refused(register, options, hook, message):
    module = Scale()
    getattr(module, register)(hook, **options)
    with pytest.raises(RuntimeError, match=message):
        module(torch.ones((), requires_grad=True)).backward()
        module.state_dict()


def test_call_impl_may_be_replaced_on_a_class_or_an_instance(monkeypatch):
    module = Scale()
    module._call_impl = lambda x: "instance"
    assert module(1) == "instance"
    monkeypatch.setattr(nn.Module, "_call_impl", lambda self, x: "class")
    assert Scale()(1) == "class"


def test_compile_takes_over_the_call_and_is_left_out_of_copies(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda call, add: lambda x: call(x) + add, raising=False)
    module = Scale()
    module.register_forward_pre_hook(lambda m, args: args[0] + 1)
    module.compile(add=10)
    assert (module(1), copy.deepcopy(module)(1)) == (14, 4)


def test_a_new_hook_never_displaces_one_from_another_process():
    module = Scale()
    with module.register_forward_hook(print) as handle:
        module._forward_hooks[handle.id + 1] = lambda m, args, out: out + 1
    module.register_forward_hook(lambda m, args, out: out * 10)
    assert module(1) == 30


def test_a_copys_load_hook_is_given_the_copy():
    module, seen = Scale(), []
    module.register_load_state_dict_pre_hook(lambda m, *_: seen.append(m))
    (other := copy.deepcopy(module)).load_state_dict({})
    assert seen == [other]


def test_an_old_pickle_gains_the_tables_that_it_lacks():
    module = Scale.__new__(Scale)
    module.__setstate__({"_parameters": {}, "_buffers": {}, "_modules": {}, "training": False})
    assert (module(1), module.state_dict(), module.training) == (2, {}, False)


def test_call_super_init_reaches_the_next_base():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        call_super_init = True

    assert Both("a").name == "a"
    with pytest.raises(TypeError, match="name"):
        Scale(name="a")


class Offset(LazyModuleMixin, nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.UninitializedParameter()
        self.cache = nn.UninitializedBuffer(persistent=False)

    def initialize_parameters(self, x):
        if nn.parameter.is_lazy(self.shift):
            self.shift.materialize(x.shape)
            nn.init.ones_(self.shift)
        self.cache.materialize((1,))

    def forward(self, x):
        return x + self.shift


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_lazy_module_takes_its_shape_from_its_first_input(device, copied):
    module = copied(Offset().to(device, torch.float64))
    shift = module.shift
    with pytest.raises(ValueError, match="call its module once"):
        shift.sum()
    module(torch.zeros(3, device=device)).sum().backward()
    assert module.shift is shift and type(shift) is nn.Parameter and shift.dtype is torch.float64
    assert shift.grad.tolist() == [1, 1, 1] and type(module.cache) is torch.Tensor
    assert list(module.state_dict()) == ["shift"] and not module._forward_pre_hooks


def test_a_lazy_module_takes_its_shape_from_a_state():
    module, blank = Offset(), Offset().state_dict()
    module.load_state_dict(blank)
    module.load_state_dict({"shift": torch.tensor([4.0, 5.0])})
    assert module(torch.zeros(2)).tolist() == [4, 5]
    with pytest.raises(RuntimeError, match="before it was initialized"):
        module.load_state_dict(blank)
