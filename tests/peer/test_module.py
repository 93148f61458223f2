"""Module and nn.utils beside PyTorch: a scenario runs on both, and must see the same."""

import copy
import importlib
import io
import math
import pickle
import warnings
from collections import OrderedDict

import numpy as np
import pytest

import rushlight


def plain(value):
    """Nested lists, with arrays for the tensors."""
    if hasattr(value, "detach"):
        return value.detach().numpy().copy()
    if isinstance(value, dict):
        return plain(list(value.items()))
    return [plain(item) for item in value] if isinstance(value, (tuple, list)) else value


def assert_same(ours, theirs):
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10, strict=True)
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), (ours, theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.fixture
def agree(torch):
    """Run ``scenario(library, see)`` on both, and compare what it saw and the kinds of warning."""

    def observe(library, scenario):
        seen = []
        importlib.import_module(f"{library.__name__}.nn.utils.prune")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            scenario(library, lambda *values: seen.append(plain(values)))
        assert seen
        return [seen, sorted({each.category.__name__ for each in caught})]

    return lambda scenario: assert_same(observe(rushlight, scenario), observe(torch, scenario))


def drawn(t, *shape, seed=0):
    return t.tensor(np.random.default_rng(seed).standard_normal(shape))


def refill(t, module):
    for seed, tensor in enumerate(module.state_dict().values()):
        tensor.copy_(drawn(t, *tensor.shape, seed=seed + 1))
    return module


def linear(t, inputs=3, outputs=4):
    return refill(t, t.nn.Linear(inputs, outputs).double())


def failure(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None


def mixer(t):
    class Mixer(t.nn.Module):
        def forward(self, x, tag, constant, unused, scale=1):
            return x * constant * scale, tag, x + 1

    return Mixer()


def test_forward_hooks_run_in_order_and_may_replace_values(agree):
    def scenario(t, see):
        module, shared = mixer(t), t.nn.modules.module
        module.register_forward_pre_hook(lambda m, a: see("pre", a) or (a[0] * 2, *a[1:]))
        module.register_forward_pre_hook(lambda m, a: see("first", a), prepend=True)
        module.register_forward_pre_hook(lambda m, a, k: (a, k | {"scale": 3}), with_kwargs=True)
        module.register_forward_hook(lambda m, a, k, out: see(a, k) or out[0], with_kwargs=True)
        module.register_forward_hook(lambda m, a, out: see("always", out), always_call=True)
        module.register_forward_hook(lambda m, a, out: see("front", out), prepend=True)
        with (
            shared.register_module_forward_pre_hook(lambda m, a: see("global pre")),
            shared.register_module_forward_hook(lambda m, a, k, out: see(k), with_kwargs=True),
        ):
            see(module(drawn(t, 2), "tag", 2, None))
            see(failure(lambda: module(drawn(t, 2))))
        module.register_forward_hook(lambda *_: 1 / 0, always_call=True)
        see(failure(lambda: module(drawn(t, 2))))

    agree(scenario)


@pytest.mark.parametrize("needs_grad", [True, False])
def test_full_backward_hooks_see_and_replace_gradients(agree, needs_grad):
    def scenario(t, see):
        module, layer = mixer(t), linear(t)
        module.register_full_backward_pre_hook(lambda m, g: see("pre", g) or (g[0] * 2, *g[1:]))
        module.register_full_backward_hook(lambda m, i, o: see("in", i, o) or (i[0] + 1, *i[1:]))
        module.register_full_backward_hook(lambda m, i, o: see("first", i, o), prepend=True)
        layer.register_full_backward_hook(lambda m, i, o: see("layer", i, o))
        x, unused = drawn(t, 2, 3).requires_grad_(needs_grad), drawn(t, 1).requires_grad_()
        with t.nn.modules.module.register_module_full_backward_pre_hook(lambda m, g: see(g)):
            loss = module(layer(x), "tag", drawn(t, 4), unused)[0].sum()
        for _ in range(2):
            loss.backward(retain_graph=True)
        see(x.grad, unused.grad, layer.weight.grad)
        see(failure(lambda: layer.register_backward_hook(print)))

    agree(scenario)


@pytest.mark.parametrize("is_leaf", [True, False])
def test_the_older_backward_hook_sees_the_last_operator(agree, is_leaf):
    def scenario(t, see):
        module, x = t.nn.Tanh(), drawn(t, 3).requires_grad_()
        module.register_backward_hook(lambda m, i, o: see(i, o) or (i[0] * 2,))
        module(x if is_leaf else x * 2).sum().backward()
        see(x.grad)

    agree(scenario)


def test_state_hooks_and_extra_state(agree):
    def scenario(t, see):
        class Noted(t.nn.Linear):
            def get_extra_state(self):
                return {"epoch": 3}

            def set_extra_state(self, state):
                see("extra", state)

        model = refill(t, t.nn.Sequential(linear(t))).append(Noted(1, 1, bias=False))
        t.nn.init.ones_(model[1].weight)
        for each in (model, model[0]):
            each.register_state_dict_pre_hook(lambda m, *more: see("pre", more))
            each.register_state_dict_post_hook(lambda m, *more: see("post", more))
            each.register_load_state_dict_pre_hook(lambda m, s, prefix, *_: see(list(s), prefix))
            each.register_load_state_dict_post_hook(lambda m, keys: see("loaded", keys))
        model._register_state_dict_hook(lambda m, state, *_: state | {"old": state["0.bias"]})
        state = model.state_dict()
        see(state, failure(lambda: model.load_state_dict(state)))
        model._register_load_state_dict_pre_hook(lambda state, *_: state.pop("old"))
        see(repr(model.load_state_dict(state)), list(state))
        state["0._extra_state"] = state.pop("1._extra_state")
        see(repr(model.load_state_dict(state, strict=False)))

    agree(scenario)


def test_members_and_registration_hooks(agree):
    def scenario(t, see):
        shared, nn = t.nn.modules.module, t.nn
        with (
            shared.register_module_parameter_registration_hook(lambda m, n, x: see("p", n)),
            shared.register_module_buffer_registration_hook(lambda m, n, x: see("b", n) or x + 1),
            shared.register_module_module_registration_hook(lambda m, n, x: see("m", n)),
        ):
            model = nn.Sequential(linear(t))
            model.kept = nn.Buffer(drawn(t, 2))
            model.cache = nn.Buffer(drawn(t, 2), persistent=False)
            model.cache = drawn(t, 3)
            model.set_submodule("0.inner", nn.Tanh())
        see(model.state_dict(), dict(model.named_buffers()), repr(model))
        for path in ("kept", "0.bias", "0.inner", "0.none", "1.bias"):
            see([failure(lambda: get(path)) for get in (model.get_parameter, model.get_buffer)])  # noqa: B023
        for path, strict in (("", False), ("0.bias", False), ("0.new", True), ("0.inner", True)):
            see(failure(lambda: model.set_submodule(path, nn.ReLU(), strict)))  # noqa: B023
        see(failure(lambda: nn.Module(1)), model.type(t.float32).state_dict())
        see(sorted(nn.Module().__getstate__()))

    agree(scenario)


def test_parameter_containers(agree):
    def scenario(t, see):
        nn = t.nn
        listed = nn.ParameterList([drawn(t, 2, 3), "text"]).append(nn.Parameter(drawn(t, 1)))
        listed += [t.ones(2)]
        listed[-1] = t.zeros(3)
        named = nn.ParameterDict({"b": drawn(t, 2), "a": t.ones(1, 2), "c": 5})
        named.update([("z", t.ones(1)), ("y", None)])
        model = nn.ModuleDict({"listed": listed, "named": named})
        see(repr(model), model.state_dict(), repr(listed[::2]), list(reversed(named)))
        see(named.popitem(), named.pop("a"), named.get("q", 1), named.setdefault("d", t.ones(1)))
        see(repr(named | nn.ParameterDict(OrderedDict(q=t.ones(2), p=1))), "b" in named)
        see(repr(named.fromkeys("xy", 0)), len(named.copy()), named.clear(), named.state_dict())
        misuses = listed, named.popitem, lambda: listed[4], lambda: listed.extend(t.ones(2))
        see([failure(misuse) for misuse in misuses])

    agree(scenario)


def test_uninitialized_tensors(agree):
    def scenario(t, see):
        layer = t.nn.LazyLinear(4).double()
        weight = layer.weight
        see(repr(layer), repr(layer.state_dict()), isinstance(weight, t.nn.Parameter))
        uses = lambda: weight.shape, weight.numel, lambda: weight + 1, lambda: t.cat([weight])
        see([failure(use) for use in uses])
        layer.load_state_dict(linear(t).state_dict())
        see(layer(drawn(t, 2, 3)), type(layer).__name__, layer.weight is weight, repr(weight))

    agree(scenario)


def trained(t, see, layer):
    """Two forwards before one backward, as in a GAN, and then one in eval mode."""
    x = drawn(t, 2, layer.in_features)
    (layer(x).sin() + layer(x * 2)).sum().backward()
    see(repr(layer), layer.eval()(x), layer.state_dict())
    see({name: each.grad for name, each in layer.named_parameters()})


NORMS = [
    *[("weight_norm", {"dim": dim}) for dim in (0, 1, -1, None)],
    ("weight_norm", {"name": "bias"}),
    ("spectral_norm", {}),
    ("spectral_norm", {"dim": 1, "n_power_iterations": 2}),
    ("spectral_norm", {"name": "bias"}),
]


@pytest.mark.parametrize("by_hook", [False, True])
@pytest.mark.parametrize(("kind", "options"), NORMS)
def test_normalized_weights(agree, kind, options, by_hook):
    def scenario(t, see):
        utils, name = t.nn.utils, options.get("name", "weight")
        layer = getattr(utils if by_hook else utils.parametrizations, kind)(linear(t), **options)
        if kind == "weight_norm":
            see(layer.state_dict())
        trained(t, see, refill(t, layer))
        see(layer.state_dict()._metadata)
        remove = utils.parametrize.remove_parametrizations
        (getattr(utils, f"remove_{kind}") if by_hook else remove)(layer, name)
        see(layer.state_dict(), repr(layer))

    agree(scenario)


@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize(
    ("shape", "has_base"), [((3, 3), True), ((2, 4), True), ((4, 2), False), ((3, 3), False)]
)
def test_orthogonal_weights(agree, kind, shape, has_base):
    def scenario(t, see):
        layer = t.nn.utils.parametrizations.orthogonal(
            linear(t, *shape), orthogonal_map=kind, use_trivialization=has_base
        )
        see(layer.weight)
        stored = layer.parametrizations.weight
        stored.original.data += drawn(t, *shape[::-1]) * (1 - t.eye(*shape[::-1]))
        if has_base:  # the columns that complete it are random
            refill(t, stored[0])
        trained(t, see, layer)
        see(failure(lambda: setattr(layer, "weight", t.eye(*shape[::-1]).double())), layer.weight)

    agree(scenario)


def test_parametrizations_chain_and_transfer(agree):
    def scenario(t, see):
        class Doubled(t.nn.Module):
            def forward(self, x):
                return x * 2

            def right_inverse(self, x):
                return x / 2

        p, layer, other = t.nn.utils.parametrize, linear(t), linear(t)
        for name, function in (("weight", Doubled()), ("bias", Doubled()), ("bias", t.nn.Tanh())):
            p.register_parametrization(layer, name, function)
        layer.weight = drawn(t, 4, 3, seed=9)
        see(failure(lambda: setattr(layer, "bias", drawn(t, 4))))
        see(failure(lambda: p.register_parametrization(layer, "weight", t.nn.Flatten(0))))
        see(failure(lambda: pickle.dumps(layer)), p.type_before_parametrizations(layer).__name__)
        trained(t, see, copy.deepcopy(layer))
        trained(t, see, p.transfer_parametrizations_and_params(layer, other))
        see(p.remove_parametrizations(layer, "bias", leave_parametrized=False).state_dict())

    agree(scenario)


def test_states_in_older_layouts_load(agree):
    def scenario(t, see):
        utils = t.nn.utils
        layer = utils.parametrizations.weight_norm(linear(t))
        layer.load_state_dict(refill(t, utils.weight_norm(linear(t))).state_dict())
        see(layer.weight)
        layer, weight = utils.spectral_norm(linear(t)), drawn(t, 4, 3)
        old = {"weight_orig": weight, "weight": weight / 3, "weight_u": drawn(t, 4, seed=1)}
        layer.load_state_dict(old | {"bias": drawn(t, 4)})
        see(layer.state_dict())

    agree(scenario)


def test_pruning(agree):
    def scenario(t, see):
        prune, layer, other = t.nn.utils.prune, linear(t, 5, 6), linear(t, 2, 7)
        prune.l1_unstructured(layer, "weight", 0.2)
        prune.ln_structured(layer, "weight", 2, n=2, dim=0)
        prune.ln_structured(layer, "weight", 0.25, n=math.inf, dim=-1)
        prune.l1_unstructured(layer, "weight", 3, importance_scores=drawn(t, 6, 5, seed=7))
        prune.custom_from_mask(layer, "bias", drawn(t, 6) > 0)
        prune.identity(other, "bias")
        pairs = [(layer, "weight"), (other, "weight")]
        prune.global_unstructured(pairs, prune.L1Unstructured, amount=0.5)
        trained(t, see, layer)
        see(other.state_dict(), prune.remove(layer, "weight").state_dict(), prune.is_pruned(layer))
        for amount in (-1, 1.5, 99, "all"):
            see(failure(lambda: prune.l1_unstructured(linear(t), "bias", amount)))  # noqa: B023

    agree(scenario)


def test_functional_call(agree):
    def scenario(t, see):
        model = t.nn.Sequential(linear(t, 3, 3), linear(t, 3, 3))
        model[1].weight = model[0].weight
        x, weight = drawn(t, 3), drawn(t, 3, 3, seed=8)

        def call(tensors, **options):
            return t.func.functional_call(model, tensors, x, **options)

        see(call({"0.weight": weight}), call([{"0.weight": weight}], tie_weights=False))
        see(t.func.grad(lambda tensors: call(tensors).sum())({"1.weight": weight, "0.bias": x}))
        see(failure(lambda: call({"0.weight": weight, "1.weight": weight + 1})))
        see(failure(lambda: call({"0.weight": weight}, strict=True)), model.state_dict())
        parameters, _ = t.func.stack_module_state([model, refill(t, copy.deepcopy(model))])
        see(parameters, call({path: both[1] for path, both in parameters.items()}))
        see(t.nn.utils.stateless.functional_call(model, {"1.bias": None}, (x,)))

    agree(scenario)


def test_fixed_initialisers(agree):
    def scenario(t, see):
        init = t.nn.init
        for shape, groups in (((4, 3, 3), 1), ((6, 2, 2, 3), 2), ((4, 3, 1, 2, 3), 2)):
            see(init.dirac_(t.ones(shape), groups))
        see(init.eye_(t.ones(2, 3)), init.constant(t.ones(2), 3))

    agree(scenario)


class Translating(pickle.Unpickler):
    """Reads one library's pickles as the other's, with the tensors set aside as arrays."""

    def __init__(self, file, library):
        super().__init__(file)
        self.library = library

    def find_class(self, module, name):
        package, dot, rest = module.partition(".")
        package = self.library.__name__ if package in ("torch", "rushlight") else package
        return super().find_class(package + dot + rest, name)

    def persistent_load(self, saved):
        kind, array, requires_grad = saved
        nn, tensor = self.library.nn, self.library.tensor(array)
        return nn.Parameter(tensor, requires_grad) if kind == "Parameter" else tensor


class SettingAside(pickle.Pickler):
    def persistent_id(self, value):
        kind = type(value).__name__
        return (
            (kind, plain(value), value.requires_grad) if kind in ("Tensor", "Parameter") else None
        )


@pytest.mark.parametrize("from_pytorch", [True, False])
def test_whole_modules_cross_as_pickles(torch, from_pytorch):
    source, target = (torch, rushlight) if from_pytorch else (rushlight, torch)
    nn = source.nn
    model = nn.Sequential(nn.utils.spectral_norm(linear(source)), nn.Tanh(), linear(source, 4, 2))
    model[1].listed = nn.ParameterList([drawn(source, 2)])
    model[1].named = nn.ParameterDict({"a": drawn(source, 2)})
    model.handle = model.register_forward_hook(print, always_call=True)
    SettingAside(file := io.BytesIO()).dump(model)
    loaded = Translating(io.BytesIO(file.getvalue()), target).load()
    model.handle.remove()
    loaded.handle.remove()
    assert isinstance(loaded, target.nn.Sequential) and not loaded._forward_hooks
    loaded.load_state_dict(loaded.state_dict())
    seen = [
        [m(drawn(t, 3)), m.state_dict(), repr(m)] for t, m in ((source, model), (target, loaded))
    ]
    assert_same(*plain(seen))
