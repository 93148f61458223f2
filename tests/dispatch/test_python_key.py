"""Dispatch modes, ``__torch_function__`` and Tensor subclasses."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
from rushlight.utils._python_dispatch import TorchDispatchMode
from rushlight.utils._pytree import tree_map_only

F = rl.nn.functional


class Recorder(TorchDispatchMode):
    def __init__(self, log=None, tag=""):
        self.log, self.tag = [] if log is None else log, tag

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.log.append(f"{self.tag}{func}")
        self.last = func, args, kwargs
        return func(*args, **kwargs)


def test_a_mode_sees_the_forward_and_the_backward_but_not_inside_a_device(device):
    x = rl.ones(2, device=device, requires_grad=True)
    seed = x.detach()
    with Recorder() as mode:
        rl.autograd.grad(x.sigmoid() * 3, x, seed)
    assert mode.log == [
        "aten.sigmoid.default",
        "aten.mul.Tensor",
        "aten.mul.Tensor",
        "aten.sigmoid_backward.self",
    ]


def test_a_mode_gets_arguments_as_pytorch_lays_them_out():
    x = rl.ones(2, 2)
    with Recorder() as mode:
        x.add(x, alpha=2)
        assert mode.last == (rl.ops.aten.add.Tensor, (x, x), {"alpha": 2})
        assert mode.last[0].overloadpacket is rl.ops.aten.add
        x.sum(0)
        assert mode.last[1:] == ((x, [0]), {})
        x @ x
        assert mode.last[0] is rl.ops.aten.mm.default


def test_modes_nest_stay_in_their_thread_and_end_on_an_error():
    x, log = rl.ones(2), []
    with pytest.raises(RuntimeError), Recorder(log, "outer "), Recorder(log, "inner "):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(x.exp).result()
        x.view(3)
    x.neg()
    assert log == ["inner aten.view.default", "outer aten.view.default"]


def test_a_mode_can_replace_a_result_under_autograd():
    class NoExp(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return args[0] + 5 if func is rl.ops.aten.exp.default else func(*args, **kwargs)

    x = rl.zeros(1, requires_grad=True)
    with NoExp():
        y = x.exp()
    assert (y.item(), y.grad_fn.name()) == (5, "ExpBackward0")


class Plain(rl.Tensor):
    pass


class Logged(Plain):
    calls = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(func)
        return super().__torch_function__(func, types, args, kwargs)


def test_a_subclass_keeps_its_class_and_its_history():
    leaf = rl.ones(2, 2, requires_grad=True)
    x, other = leaf.as_subclass(Plain), rl.ones(2, 2)
    results = [
        x + 1,
        other * x,
        other.add(x),
        rl.cat([other, x]),
        x[0],
        x.T,
        x.real,
        *x,
        *x.max(0),
        F.relu(x),
        F.linear(other, x),
        copy.deepcopy(Plain([1])),
    ]
    assert {type(result) for result in results} == {Plain}
    (x * 3).add_(1).sum().backward()
    assert type(leaf.grad) is rl.Tensor and leaf.grad.tolist() == [[3, 3]] * 2
    assert repr(Plain([1, 2])) == "Plain([1., 2.])"
    assert type(x + Logged([1])) is Logged and type(rl.nn.Parameter(other) * 2) is rl.Tensor


def test_torch_function_gets_the_very_function_that_was_called_once():
    x = Logged([1, 2])
    Logged.calls.clear()
    rl.mean(x), x.softmax(0), F.gelu(x), rl.ones(2).sub(x), rl.add(rl.ones(2), other=x)
    assert Logged.calls == [rl.mean, rl.Tensor.softmax, F.gelu, rl.Tensor.sub, rl.add]


def test_unrelated_subclasses_do_not_mix():
    class Other(rl.Tensor):
        pass

    with pytest.raises(TypeError, match="tried Plain, Other"):
        rl.add(Plain([1]), Other([1]))


def test_any_class_can_take_over_functions():
    class Diagonal:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return {rl.mean: "mean", rl.cat: "cat", rl.Tensor.mul: "mul"}.get(func, NotImplemented)

    assert [rl.mean(Diagonal()), rl.cat([Diagonal()]), rl.ones(1) * Diagonal()] == [
        "mean",
        "cat",
        "mul",
    ]
    with pytest.raises(TypeError, match="exp: no __torch_function__"):
        rl.exp(Diagonal())


class Boxed(rl.Tensor):
    def __new__(cls, inner, requires_grad=False):
        options = {"dtype": inner.dtype, "device": inner.device, "requires_grad": requires_grad}
        self = rl.Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), **options)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs))
        return tree_map_only(rl.Tensor, cls, func(*args, **kwargs))


def test_a_wrapper_subclass_trains_below_autograd():
    inner = rl.tensor([[0.5, -1.0]], requires_grad=True)
    x = Boxed(inner.detach().clone(), requires_grad=True)
    for leaf in (x, inner):
        (leaf.tanh() @ leaf.t()).mul_(2).sum().backward()
    assert type(x.grad) is Boxed and x.grad.inner.tolist() == inner.grad.tolist()
    assert x.sum().item() == -0.5
    with pytest.raises(RuntimeError, match="no storage"):
        x.data_ptr()


def test_another_librarys_tensor_is_an_argument_like_any_other():
    class Foreign:
        _make_subclass = None
        __torch_function__ = classmethod(lambda cls, func, types, args, kwargs: func(*args))

    with pytest.raises(TypeError, match="must be Tensor, not Foreign"):
        rl.exp(Foreign())


def test_a_property_that_is_an_operator_raises_its_own_error():
    with pytest.raises(RuntimeError, match="no imaginary part"):
        Plain([1]).imag  # noqa: B018


def test_writing_in_place_gives_back_the_tensor_that_was_written():
    boxed = Boxed(rl.ones(2))
    plain = before = rl.ones(2)
    assert boxed.add_(1) is boxed
    plain += boxed
    assert plain is before and plain.tolist() == [3, 3]


def test_a_wrapper_subclass_is_deep_copied_with_what_it_wraps():
    class Slotted(Boxed):
        __slots__ = ("inner",)

    for kind in (Boxed, Slotted):
        x = kind(rl.ones(2), requires_grad=True)
        (x * 2).sum().backward()
        other = copy.deepcopy(x)
        x.inner.zero_()
        assert type(other) is kind and other.requires_grad
        assert (other.inner.tolist(), other.grad.inner.tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize("make", [Boxed, lambda x: x.as_subclass(Plain)])
def test_a_parameter_keeps_a_subclass_and_trains(make):
    layer, data = rl.nn.Linear(2, 1, bias=False), make(rl.ones(1, 2))
    layer.weight = weight = rl.nn.Parameter(data)
    assert type(weight) is type(data) and next(layer.parameters()) is weight
    assert isinstance(copy.deepcopy(layer).weight, rl.nn.Parameter)
    assert not any(isinstance(x, rl.nn.Parameter) for x in (data, weight.detach(), weight * 2))
    optimizer = rl.optim.SGD(layer.parameters(), lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        layer(rl.ones(2)).sum().backward()
        optimizer.step()
    assert weight.sum().item() == 1
    with pytest.raises(RuntimeError, match="leaf"):
        weight.add_(1)


def test_a_weight_can_take_over_its_layers_function():
    layer = rl.nn.Linear(2, 2)
    layer.weight = rl.nn.Parameter(rl.ones(2, 2).as_subclass(Logged))
    Logged.calls.clear()
    layer(rl.ones(2))
    assert Logged.calls == [F.linear]


def test_a_parameter_refuses_a_class_that_it_would_lose():
    class Lost(rl.Tensor):
        __torch_function__ = rl._C._disabled_torch_function_impl

    with pytest.raises(RuntimeError, match="must keep the class"):
        rl.nn.Parameter(Lost([1]))


def test_overrides_are_detected_one_by_one():
    unary, variadic = (
        rl.overrides.has_torch_function_unary,
        rl.overrides.has_torch_function_variadic,
    )
    assert unary(Plain([1])) and variadic(1, Plain([1]))
    assert not unary(rl.ones(1)) and not variadic(1, rl.ones(1))


class Watcher(rl.overrides.TorchFunctionMode):
    def __init__(self):
        self.log = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.log.append(func)
        return func(*args, **(kwargs or {}))


def test_function_modes_see_each_outermost_call_of_their_own_thread_once():
    x = rl.ones(2, requires_grad=True)
    with Watcher() as outer, Watcher() as inner, ThreadPoolExecutor(1) as pool:
        y = (F.relu(x) * rl.full((2,), 3.0)).sum()
        pool.submit(rl.exp, x).result()
    y.backward()
    assert outer.log == inner.log == [F.relu, rl.full, rl.Tensor.mul, rl.Tensor.sum]
    assert x.grad.tolist() == [3, 3]


def test_a_function_mode_can_change_arguments_and_comes_before_a_subclass():
    class Doubles(rl.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs, dtype=rl.float64)

    class Mine(rl.Tensor):
        pass

    x = Mine([1, 2])
    with Doubles():
        made, total = rl.zeros(2), x.sum()
    assert (made.dtype, total.dtype, type(total)) == (rl.float64, rl.float64, Mine)
    assert rl.zeros(2).dtype is rl.float32
