"""nn.utils and nn.parallel: constraints on weights, pruning, fusion, stateless calls."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as torch
from rushlight import nn
from rushlight.cli.template import device as numpy_device
from rushlight.nn.utils import parametrizations, parametrize, prune
from rushlight.tensors.runtime import device_types


def values(tensor):
    return tensor.numpy(force=True)


def test_weight_norm_keeps_the_weight_and_learns_its_lengths(device):
    layer = nn.Linear(3, 2, device=device)
    before = values(layer.weight).copy()
    parametrizations.weight_norm(layer)
    assert_allclose(values(layer.weight), before, rtol=1e-6)
    nn.init.constant_(layer.parametrizations.weight.original0, 5)
    assert_allclose(np.linalg.norm(values(layer.weight), axis=1), 5, rtol=1e-6)


def test_the_older_weight_norm_leaves_a_frozen_weight_frozen():
    layer = nn.Linear(3, 2).requires_grad_(False)
    before = values(layer.weight).copy()
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(layer)
    assert not layer.weight_g.requires_grad
    assert not nn.utils.remove_weight_norm(layer).weight.requires_grad
    assert_allclose(values(layer.weight), before, rtol=1e-6)


@pytest.mark.parametrize("constrain", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_spectral_norm_brings_the_largest_singular_value_to_one(device, constrain):
    layer = nn.Linear(3, 2, device=device)
    layer.weight.data.copy_(torch.tensor([[4.0, 1, 0], [2, 0, 1]]))
    constrain(layer, n_power_iterations=9)(torch.ones(3, device=device))
    assert np.linalg.norm(values(layer.weight), 2) == pytest.approx(1, rel=1e-5)


def test_removing_spectral_norm_removes_all_its_hooks():
    layer = nn.utils.remove_spectral_norm(nn.utils.spectral_norm(nn.Linear(3, 2)))
    assert not (
        layer._forward_pre_hooks | layer._state_dict_hooks | layer._load_state_dict_pre_hooks
    )


@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])
def test_an_orthogonal_weight_stays_so_through_a_step(device, kind):
    device = "cpu" if kind == "cayley" else device  # it takes an LU, which the other device omits
    layer = parametrizations.orthogonal(nn.Linear(3, 2, device=device), orthogonal_map=kind)
    before = values(layer.weight)
    layer.weight.sum().backward()
    torch.optim.SGD(layer.parameters(), lr=3).step()
    after = values(layer.weight)
    assert np.abs(after - before).max() > 0.1
    assert_allclose(after @ after.T, np.eye(2), atol=1e-5)


@pytest.mark.parametrize("name", parametrizations.__all__)
def test_a_parametrization_works_on_meta(name):
    layer = getattr(parametrizations, name)(nn.Linear(3, 3, device="meta"))
    assert layer(torch.empty(2, 3, device="meta")).shape == (2, 3)


def test_a_copy_of_a_parametrized_module_is_independent():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Tanh())
    other = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert type(other) is nn.Linear and torch.equal(other.weight, layer.weight)


def test_cached_computes_once_until_the_outermost_block_ends():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Tanh())
    with parametrize.cached():
        with parametrize.cached():
            first = layer.weight
        assert layer.weight is first
    assert layer.weight is not first


def test_a_graph_cannot_use_an_original_that_was_since_assigned():
    layer = parametrizations.weight_norm(nn.Linear(2, 2))
    loss = layer.weight.sum()
    layer.weight = torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="modified"):
        loss.backward()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: parametrize.register_parametrization(m, "weight", nn.Flatten(0)), "shape"),
        (lambda m: parametrize.remove_parametrizations(m, "weight"), "not parametrized"),
        (lambda m: parametrizations.weight_norm(m, "scale"), "no parameter or buffer"),
        (lambda m: parametrizations.orthogonal(m, "bias"), "matrices"),
        (lambda m: parametrizations.orthogonal(m, orthogonal_map="qr"), "one of"),
        (lambda m: nn.utils.spectral_norm(m, n_power_iterations=0), "1 or more"),
        (lambda m: nn.utils.remove_weight_norm(m), "no WeightNorm"),
        (lambda m: prune.l1_unstructured(m, "weight", 7), "7 out of 6"),
        (lambda m: prune.random_structured(m, "bias", 1, 0), "2 or more"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(misuse, message):
    layer = nn.Linear(3, 2)
    with pytest.raises(ValueError, match=message):
        misuse(layer)
    assert type(layer) is nn.Linear and list(layer.state_dict()) == ["weight", "bias"]


def test_pruning_accumulates_and_can_be_made_permanent(device):
    layer = nn.Linear(4, 5, device=device)
    weight, before = layer.weight, values(layer.weight).copy()
    prune.random_structured(layer, "weight", 1, dim=0)
    prune.random_unstructured(layer, "weight", 0.25)
    left = values(layer.weight_mask) == 1
    assert left.sum() == 12
    prune.l1_unstructured(layer, "weight", 2)
    left &= np.abs(before) > np.sort(np.abs(before[left]))[1]
    layer(torch.ones(4, device=device)).sum().backward()
    assert_allclose(values(weight.grad), left)
    assert prune.remove(layer, "weight").weight is weight and not prune.is_pruned(layer)
    assert_allclose(values(weight), before * left)


def test_parameters_go_to_a_vector_and_back(device):
    layer = nn.Linear(2, 2, device=device)
    nn.utils.vector_to_parameters(torch.arange(6.0, device=device), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))
    with pytest.raises(RuntimeError, match="6 elements"):
        nn.utils.vector_to_parameters(torch.ones(5), layer.parameters())


def test_clipping_in_two_halves():
    weight = nn.Parameter(torch.zeros(2))
    weight.grad = torch.tensor([3.0, 4.0])
    nn.utils.clip_grads_with_norm_(weight, 1, nn.utils.get_total_norm([weight.grad]))
    assert weight.grad.tolist() == pytest.approx([0.6, 0.8])


def test_skip_init_draws_no_random_numbers(device):
    state = torch.get_rng_state()
    assert nn.utils.skip_init(nn.Linear, 2, 3, device=device).weight.device.type == device
    assert torch.equal(torch.get_rng_state(), state)


def test_only_convolutions_change_their_layout():
    model = nn.Sequential(nn.Conv2d(2, 2, 2), nn.LayerNorm((2, 2, 2, 2)))
    nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    assert [layer.weight.stride() for layer in model] == [(8, 1, 4, 2), (8, 4, 2, 1)]


@pytest.mark.parametrize(
    ("make", "shape", "options"),
    [
        (lambda: nn.Linear(4, 6), (2, 4), None),
        (lambda: nn.Conv1d(4, 6, 2, bias=False), (2, 4, 3), {}),
        (lambda: nn.ConvTranspose1d(4, 6, 2, groups=2), (2, 4, 3), {"transpose": True}),
    ],
)
def test_a_fused_layer_computes_what_the_pair_does(reference_device, make, shape, options):
    with torch.device(reference_device):
        layer, norm, x = make().eval(), nn.BatchNorm1d(6).eval(), torch.randn(shape)
    for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        nn.init.uniform_(tensor, 0.5, 2)
    fuse = nn.utils.fuse_linear_bn_eval if options is None else nn.utils.fuse_conv_bn_eval
    fused = fuse(layer, norm, **options or {})
    assert_allclose(values(fused(x)), values(norm(layer(x))), atol=1e-5)


def test_functional_call_puts_everything_back_even_after_an_error():
    layer = nn.Linear(1, 1)
    model, weight = nn.Sequential(layer, layer), layer.weight
    given = {"0.weight": torch.full((1, 1), 3.0), "0.bias": None, "0.new": nn.Parameter()}
    assert torch.func.functional_call(model, given, torch.ones(1)).item() == 9
    with pytest.raises(RuntimeError):
        torch.func.functional_call(model, given, torch.ones(2))
    assert layer.weight is weight and layer.bias is not None and not hasattr(layer, "new")


def test_functional_call_hands_back_a_buffer_that_the_forward_assigns():
    module = nn.Module()
    module.count = nn.Buffer(torch.tensor(0))
    module.forward = lambda: setattr(module, "count", module.count + 1)
    torch.func.functional_call(module, given := {"count": torch.tensor(5)})
    assert (given["count"].item(), module.count.item()) == (6, 0)


def test_data_parallel_without_an_accelerator_is_a_wrapper(monkeypatch):
    monkeypatch.setattr("rushlight.accelerator._choice.accelerator", lambda: None)
    layer, x = nn.Linear(2, 1), torch.ones(2)
    model = nn.DataParallel(layer, device_ids=[0, 1])
    assert torch.equal(model(x), layer(x)) and model.device_ids == []
    state = model.state_dict()
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert list(state) == ["weight", "bias"] and list(state._metadata) == [""]


def test_data_parallel_runs_on_one_accelerator_and_refuses_two(install_device, monkeypatch):
    name = install_device("chip", numpy_device)
    monkeypatch.setattr("rushlight.accelerator._choice.accelerator", lambda: name)
    layer, x = nn.Linear(2, 1), torch.ones(2)
    expected = layer(x).item()
    for result in (nn.DataParallel(layer)(input=x), nn.parallel.data_parallel(layer, x)):
        assert result.device.type == name and result.item() == pytest.approx(expected)
    monkeypatch.setattr(type(device_types[name].runtime), "count", lambda self: 2)
    with pytest.raises(NotImplementedError, match=r"device_ids=\[0\]"):
        nn.DataParallel(layer)


def test_scatter_and_gather_keep_containers_and_carry_gradients(reference_device):
    x = torch.arange(3.0, requires_grad=True)
    first, second = nn.parallel.scatter({"x": [x], "flag": None}, ["cpu", reference_device])
    assert (first["x"][0].tolist(), second["x"][0].tolist()) == ([0, 1], [2])
    assert second["x"][0].device.type == torch.device(reference_device).type
    joined = nn.parallel.gather([second, first], "cpu")
    assert joined["flag"] is None and joined["x"][0].tolist() == [2, 0, 1]
    joined["x"][0].backward(torch.tensor([5.0, 6.0, 7.0]))
    assert x.grad.tolist() == [6, 7, 5]
    assert nn.parallel.gather([x[0], x[2]], -1).tolist() == [0, 2]
    with pytest.raises(ValueError, match="lengths"):
        nn.parallel.gather([[x], [x, x]], "cpu")


def test_distributed_data_parallel_needs_a_process_group():
    with pytest.raises(ValueError, match="call init_process_group first"):
        nn.parallel.DistributedDataParallel(nn.Linear(1, 1), device_ids=[0])
