"""Parameter and Module: members, walks, conversions, state and printing."""

import copy
import gc
import typing
import weakref
from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as torch
from rushlight import nn


class Tied(nn.Module):
    """Has a tied parameter, a child under two names, and buffers of each kind."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2))
        self.embed = nn.Embedding(3, 2)
        self.head = nn.Linear(2, 3)
        self.head.weight = self.embed.weight
        self.again = self.head
        self.register_buffer("count", torch.tensor(7))
        self.register_buffer("cache", torch.zeros(2), persistent=False)
        self.embed.register_buffer("cache", self.cache, persistent=False)
        self.register_parameter("absent", None)

    def forward(self, tokens):
        return self.head(self.embed(tokens) * self.scale)


def names(pairs):
    return [name for name, _ in pairs]


def values(tensor):
    return tensor.numpy(force=True)


def trained():
    model = Tied()
    model(torch.tensor([0, 2])).sum().backward()
    return model


def test_nn_and_its_submodules_need_no_import_of_their_own(run_python):
    code = """
        import rushlight as torch
        torch.nn.functional.relu, torch.nn.init.ones_, torch.nn.utils.clip_grad_norm_
        print(torch.nn.modules.module.Module is torch.nn.Module)
    """
    assert run_python(code) == "True"


def test_a_parameter_is_a_leaf_over_the_same_memory():
    data = torch.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(data)
    assert parameter.is_leaf and parameter.requires_grad
    assert parameter.data_ptr() == data.data_ptr()
    assert type(parameter + 1) is type(parameter.detach()) is torch.Tensor
    assert repr(parameter) == "Parameter containing:\ntensor([2., 2.], requires_grad=True)"
    assert nn.Parameter().shape == (0,)


def test_an_integer_parameter_must_be_frozen():
    assert not nn.Parameter(torch.arange(2), requires_grad=False).requires_grad
    with pytest.raises(RuntimeError, match="floating"):
        nn.Parameter(torch.arange(2))


def test_listings_give_each_tied_member_once_unless_asked():
    model = Tied()
    assert names(model.named_parameters()) == ["scale", "embed.weight", "head.bias"]
    assert len(names(model.named_parameters(remove_duplicate=False))) == 6
    assert names(model.named_parameters("m", recurse=False)) == ["m.scale"]
    assert names(model.named_buffers()) == ["count", "cache"]
    assert names(model.named_children()) == ["embed", "head"]
    assert names(model.named_modules()) == ["", "embed", "head"]
    assert len(list(model.modules(remove_duplicate=False))) == 4


def test_get_submodule_follows_a_dotted_path():
    model = nn.Sequential(Tied())
    assert model.get_submodule("0.head") is model[0].head
    assert model.get_submodule("") is model
    for path in ("0.nothing", "0.scale"):
        with pytest.raises(AttributeError, match="no submodule"):
            model.get_submodule(path)


def test_assignment_moves_a_name_between_kinds():
    module = nn.Module()
    module.x = 1
    module.x = nn.ReLU()
    assert names(module.named_children()) == ["x"]
    module.x = parameter = nn.Parameter(torch.ones(1))
    assert module.x is parameter and not module._modules
    module.x = None
    assert module.x is None and module._parameters == {"x": None}
    del module.x
    assert not hasattr(module, "x") and not module._parameters


def test_assigning_to_a_buffer_keeps_it_a_buffer_that_is_not_saved():
    model = Tied()
    model.cache = fresh = torch.ones(5)
    assert model._buffers["cache"] is model.cache is fresh
    assert "cache" not in model.state_dict()


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda m: setattr(m, "scale", torch.ones(2)), TypeError),
        (lambda m: setattr(m, "scale", nn.ReLU()), TypeError),
        (lambda m: setattr(m, "head", 3), TypeError),
        (lambda m: setattr(m, "count", 3), TypeError),
        (lambda m: m.register_buffer("a.b", None), KeyError),
        (lambda m: m.register_buffer("scale", None), KeyError),
        (lambda m: m.register_parameter("", None), KeyError),
        (lambda m: m.add_module("train", nn.ReLU()), KeyError),
        (lambda m: m.add_module(0, nn.ReLU()), TypeError),
        (lambda m: m.train("yes"), ValueError),
        (lambda m: m.to(torch.int64), TypeError),
        (lambda m: m.to("cpu", copy=True), RuntimeError),
        (lambda m: m.load_state_dict([]), TypeError),
        (lambda m: nn.Module()(1), NotImplementedError),
    ],
)
def test_misuse_is_refused_and_changes_nothing(misuse, error):
    model = Tied()
    keys = list(model.state_dict())
    with pytest.raises(error):
        misuse(model)
    assert list(model.state_dict()) == keys


def test_forgetting_to_initialise_the_base_class_is_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()


@pytest.mark.parametrize("duplicate", [lambda m: m, copy.copy, copy.deepcopy])
@pytest.mark.parametrize(
    "write",
    [
        lambda m, new: m._parameters.__setitem__("bias", new),
        lambda m, new: m._parameters.update(bias=new),
        lambda m, new: m._parameters.__ior__({"bias": new}),
        lambda m, new: (m._parameters.pop("bias"), m._parameters.setdefault("bias", new)),
        lambda m, new: (m._parameters.popitem(), m._buffers.update(bias=new)),
        lambda m, new: (m._buffers.update(bias=new), m._parameters.clear()),
        lambda m, new: (m._parameters.__delitem__("bias"), setattr(m, "bias", new)),
        lambda m, new: setattr(m, "_parameters", OrderedDict(bias=new)),
        lambda m, new: (nn.Module.__init__(m), m._parameters.update(bias=new)),
    ],
)
def test_attributes_follow_direct_writes_to_the_dictionaries(duplicate, write):
    original = nn.Linear(2, 2)
    layer, new = duplicate(original), torch.ones(2)
    write(layer, new)
    assert layer.bias is new


def test_a_module_given_the_attributes_of_another_sees_its_changes():
    layer, replica = nn.Linear(2, 2), nn.Linear.__new__(nn.Linear)
    replica.__dict__ = layer.__dict__.copy()
    replica._parameters["bias"] = None
    assert replica.bias is layer.bias is None


def test_reading_a_member_does_not_take_the_slow_path():
    class Strict(nn.Linear):
        def __getattr__(self, name):
            raise AttributeError(name)

    for layer in (Strict(2, 3), copy.deepcopy(Strict(2, 3)).double()):
        assert layer.weight.shape == (3, 2)


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    model = trained()
    weight = weakref.ref(model.head.weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_apply_visits_children_first_and_modes_reach_the_whole_tree():
    model, seen = Tied(), []
    assert model.apply(seen.append) is model
    assert seen == [model.embed, model.head, model]
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())


def test_zero_grad_zeroes_or_drops_and_freezing_stops_recording():
    model = trained()
    gradient = model.scale.grad
    model.zero_grad(set_to_none=False)
    assert model.scale.grad is gradient and not gradient.any()
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not model.requires_grad_(False)(torch.tensor([0])).requires_grad


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (nn.Module.double, torch.float64),
        (nn.Module.half, torch.float16),
        (nn.Module.bfloat16, torch.bfloat16),
        (lambda m: m.double().float().cpu(), torch.float32),
        (lambda m: m.to("meta", torch.float64), torch.float64),
    ],
)
def test_conversion_keeps_parameters_ties_and_integer_buffers(convert, dtype):
    model = trained()
    before = list(model.parameters())
    assert convert(model) is model
    for old, new in zip(before, model.parameters(), strict=True):
        assert old is new and new.dtype is new.grad.dtype is dtype
    assert model.cache is model.embed.cache and model.cache.dtype is dtype
    assert model.count.dtype is torch.int64
    model(torch.tensor([1], device=model.scale.device)).sum().backward()
    assert model.scale.grad.dtype is dtype


def test_a_model_gives_the_same_result_on_another_device(reference_device):
    model, tokens = Tied(), torch.tensor([0, 2])
    expected = values(model(tokens))
    result = model.to(reference_device)(tokens.to(reference_device))
    np.testing.assert_allclose(values(result), expected, atol=1e-6)


def test_a_model_leaves_meta_by_to_empty():
    with torch.device("meta"):
        model = Tied()
    with pytest.raises(NotImplementedError, match="to_empty"):
        model.to("cpu")
    source = Tied()
    model.to_empty(device="cpu").load_state_dict(source.state_dict())
    assert model.head.weight is model.embed.weight
    assert_array_equal(values(model(torch.arange(3))), values(source(torch.arange(3))))


def test_a_model_leaves_meta_by_assignment_and_warns_of_a_copy():
    layer = nn.Linear(2, 2, device="meta").requires_grad_(False)
    state = nn.Linear(2, 2, dtype=torch.float64).state_dict()
    with pytest.warns(UserWarning, match="assign=True"):
        layer.load_state_dict(state)
    layer.load_state_dict(state, assign=True)
    assert type(layer.weight) is nn.Parameter and not layer.weight.requires_grad
    assert layer.weight.data_ptr() == state["weight"].data_ptr()


def test_the_state_names_every_path_and_shares_memory():
    model = Tied()
    state = model.state_dict()
    assert list(state) == [
        *("scale", "count", "embed.weight"),
        *("head.weight", "head.bias", "again.weight", "again.bias"),
    ]
    assert not state["scale"].requires_grad
    assert state["scale"].data_ptr() == model.scale.data_ptr()
    assert model.state_dict(prefix="m.", keep_vars=True)["m.scale"] is model.scale
    assert repr(model.load_state_dict(state)) == "<All keys matched successfully>"


def test_keys_that_do_not_match_are_an_error_only_if_strict():
    model = nn.Sequential(nn.Linear(1, 1))
    state = {"0.bias": torch.tensor([5.0]), "0.extra": torch.ones(1), "1.bias": torch.ones(1)}
    with pytest.raises(RuntimeError, match=r"Missing.*0\.weight.*\n.*Unexpected.*0\.extra"):
        model.load_state_dict(state)
    assert model.load_state_dict(state, strict=False) == (["0.weight"], ["1.bias", "0.extra"])
    assert model[0].bias.item() == 5


@pytest.mark.parametrize(
    ("bias", "message"), [(torch.ones(1), "size mismatch for bias"), ([1, 2], "must be a tensor")]
)
def test_a_wrong_entry_is_an_error_even_if_not_strict(bias, message):
    with pytest.raises(RuntimeError, match=message):
        nn.Linear(2, 2).load_state_dict({"bias": bias}, strict=False)


def test_a_deep_copy_keeps_its_ties_and_shares_nothing():
    model = trained()
    twin = copy.deepcopy(model)
    assert twin.head.weight is twin.embed.weight and twin.again is twin.head
    assert type(twin.scale) is nn.Parameter and twin.scale.grad is None
    assert_array_equal(values(twin.head.weight), values(model.head.weight))
    nn.init.zeros_(twin.scale)
    assert model.scale.all()


def test_printing_nests_and_folds_repeated_layers():
    model = nn.ModuleDict({"stack": nn.ModuleList([nn.Linear(1, 2), nn.ReLU(), nn.ReLU()])})
    assert repr(model).splitlines() == [
        "ModuleDict(",
        "  (stack): ModuleList(",
        "    (0): Linear(in_features=1, out_features=2, bias=True)",
        "    (1-2): 2 x ReLU()",
        "  )",
        ")",
    ]


class Boxed(torch.Tensor):
    """A wrapper subclass, whose value is in an attribute."""

    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        tree_map_only = torch.utils._pytree.tree_map_only
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs))
        return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))


def test_a_wrapper_subclass_is_converted_with_its_gradient(device):
    module = nn.Module()
    weight = module.weight = nn.Parameter(Boxed(torch.tensor([1.0, 2.0])))
    assert not isinstance(weight.data, nn.Parameter)
    (weight * weight).sum().backward()
    assert module.to(device, torch.float64).weight is weight and isinstance(weight, nn.Parameter)
    (weight * weight).sum().backward()
    for tensor, expected in ((weight, [1, 2]), (weight.grad, [4, 8])):
        assert tensor.dtype is tensor.inner.dtype is torch.float64
        assert tensor.inner.tolist() == expected and tensor.inner.device.type == device


def test_a_conversion_to_a_wrapper_subclass_replaces_the_parameter():
    layer = nn.Linear(1, 1)._apply(lambda tensor: Boxed(tensor.detach()))
    assert type(layer.weight) is Boxed and isinstance(layer.weight, nn.Parameter)


def test_share_memory_reaches_every_tensor():
    assert all(tensor.is_shared() for tensor in Tied().share_memory().state_dict().values())


def test_a_buffer_is_assigned_through_an_override_that_lacks_persistent():
    class Doubling(nn.Module):
        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor * 2)

    module = Doubling()
    module.mean = nn.Buffer(torch.ones(1))
    assert module.get_buffer("mean").item() == 2


def test_the_annotations_of_every_layer_can_be_evaluated():
    """transformers does this to each of its models."""
    layers = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
    assert all(typing.get_type_hints(layer)["training"] is bool for layer in layers)
