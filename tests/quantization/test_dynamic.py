"""``quantize_dynamic``, and the layer that it makes."""

import copy
import io
import pickle
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import fx, nn
from rushlight.ao.nn.quantized import dynamic
from rushlight.ao.quantization import (
    default_dynamic_qconfig,
    per_channel_dynamic_qconfig,
    quantize_dynamic,
)
from rushlight.testing import assert_close

CLOSE = {"atol": 2e-4, "rtol": 0}  # an input of about 3 is rounded by 3 / 65534


def network():
    return nn.Sequential(nn.Linear(40, 33), nn.ReLU(), nn.Sequential(nn.Linear(33, 5, bias=False)))


def exactly(layer, x):
    return nn.functional.linear(x, layer.weight().dequantize(), layer.bias())


def schemes(model):
    layers = [x for x in model.modules() if isinstance(x, (nn.Linear, dynamic.Linear))]
    return [x.weight().qscheme() if isinstance(x, dynamic.Linear) else None for x in layers]


def test_the_copy_is_close_and_the_original_is_untouched(device):
    model, x = network().to(device), rl.randn(2, 3, 40, device=device)
    quantized = rl.quantization.quantize_dynamic(model, {nn.Linear})
    assert schemes(model) == [None] * 2 and model.training and not quantized.training
    assert schemes(quantized) == [rl.per_channel_affine] * 2 and not list(quantized.parameters())
    assert_close(quantized(x), model(x).detach(), atol=0.01, rtol=0)
    for given in x, x.transpose(0, 1), x[0, 0], x[:0]:
        assert_close(quantized[0](given), exactly(quantized[0], given), **CLOSE)
    assert_close(quantized.half()(x.half()), quantized(x).half(), atol=0.002, rtol=0)


def test_an_outlier_harms_no_other_row_and_hardly_its_own():
    layer, x = dynamic.Linear.from_float(nn.Linear(40, 33)), rl.randn(3, 40)
    x[0, 0] = 1000
    errors = (layer(x) - exactly(layer, x)).abs().amax(1)
    assert errors[0] < 0.03 and errors[1:].max() < CLOSE["atol"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, "channel channel"),
        ({"2"}, "float channel"),
        ({nn.Linear: default_dynamic_qconfig, "0": None}, "float tensor"),
        ({"": default_dynamic_qconfig, "2.0": per_channel_dynamic_qconfig}, "tensor channel"),
        ({nn.Conv2d}, "float float"),
    ],
)
def test_the_spec_chooses_layers_and_schemes(spec, expected):
    names = {None: "float", rl.per_tensor_affine: "tensor", rl.per_channel_affine: "channel"}
    model = network()
    assert quantize_dynamic(model, spec, inplace=True) is model
    assert " ".join([names[each] for each in schemes(model)]) == expected


def test_shared_layers_hooks_and_attention_survive():
    shared, seen = nn.Linear(4, 4), []
    shared.register_forward_hook(lambda module, args, output: seen.append(type(module)))
    model = quantize_dynamic(nn.Sequential(shared, shared, nn.TransformerEncoderLayer(4, 2, 8)))
    assert model(rl.ones(3, 4)).shape == (3, 4) and seen == [dynamic.Linear] * 2
    assert model[0] is model[1] and schemes(model[2]) == [None, *[rl.per_channel_affine] * 2]


def test_a_mapping_and_a_parametrized_weight_are_honoured():
    class Mine(nn.Linear):
        pass

    normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    model = nn.Sequential(Mine(4, 4), normed)
    assert schemes(quantize_dynamic(model, mapping={Mine: dynamic.Linear}))[1] is None
    assert schemes(quantize_dynamic(model)) == [None, rl.per_channel_affine]
    assert_close(quantize_dynamic(normed).weight().dequantize(), normed.weight, atol=0.003, rtol=0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": rl.float16}, NotImplementedError, "qint8"),
        ({"qconfig_spec": {nn.Linear, nn.LSTM}}, NotImplementedError, "LSTM"),
        ({"qconfig_spec": {"missing"}}, ValueError, "missing"),
        ({"qconfig_spec": [nn.Linear]}, TypeError, "set or a dict"),
        ({"qconfig_spec": {nn.Linear: "int8"}}, TypeError, "qconfig"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(options, error, message):
    model = nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 2))
    with pytest.raises(error, match=message):
        quantize_dynamic(model, inplace=True, **options)
    assert schemes(model) == [None]


def test_what_stays_in_float_or_cannot_be_held_is_reported():
    with pytest.warns(UserWarning, match="recurrent"):
        quantize_dynamic(nn.Sequential(nn.GRU(2, 2)))
    nn.init.constant_((layer := nn.Linear(2, 2)).weight, rl.nan)
    with pytest.raises(ValueError, match="NaN"):
        quantize_dynamic(layer)
    with pytest.raises(RuntimeError, match=r"takes 40 features.*\(2, 3\)"):
        quantize_dynamic(network())(rl.ones(2, 3))


def test_the_gradient_reaches_the_input():
    layer, x = dynamic.Linear(40, 33), rl.randn(2, 40, requires_grad=True)
    layer.set_weight_bias(rl.quantize_per_tensor(rl.randn(33, 40) / 8, 0.01, 5, rl.qint8), None)
    assert_close(layer(x), exactly(layer, x), **CLOSE)
    assert_close(*[rl.autograd.grad(y.sum(), x) for y in (layer(x), exactly(layer, x))])


@pytest.mark.parametrize("zipped", [True, False])
def test_a_model_is_saved_copied_and_moved(zipped, reference_device):
    model, x, file = quantize_dynamic(network()), rl.randn(3, 40), io.BytesIO()
    rl.save([model.state_dict(), model], file, _use_new_zipfile_serialization=zipped)
    state, whole = rl.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded = quantize_dynamic(network(), {nn.Linear: default_dynamic_qconfig})
    loaded.load_state_dict(state)
    state["0._packed_params._packed_params"][0].fill_(0)  # which the model must not share
    for twin in loaded, whole, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin(x).equal(model(x))
    assert_close(loaded.to(reference_device)(x.to(reference_device)).cpu(), model(x))


def test_a_model_is_built_on_meta_and_then_loaded():
    model, x = quantize_dynamic(network()), rl.randn(3, 40)
    blank = quantize_dynamic(network().to("meta"))
    assert blank(x.to("meta")).shape == (3, 5)
    assert rl.summary(model, x).layers[0].flops == 2 * 3 * (40 * 33 + 33 * 5)
    blank.to_empty(device="cpu").load_state_dict(model.state_dict())
    assert blank(x).equal(model(x))


def test_a_state_that_does_not_fit_is_reported():
    model = quantize_dynamic(network())
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*'0.scale'.*Unexpected.*'0.weight'"):
        model.load_state_dict(network().state_dict())
    with pytest.raises(RuntimeError, match=r"state has a weight qint8\[33, 40\]"):
        dynamic.Linear(4, 33).load_state_dict(model[0].state_dict())


def test_old_files_load():
    formats, layer = Path(__file__).parent / "formats", dynamic.Linear(3, 2)
    layer.load_state_dict(rl.load(formats / "pytorch_2_13.pt")["state"])
    for each in layer, rl.load(formats / "model_v1.pt", weights_only=False):
        assert_close(each(rl.tensor([1.0, 0, 1])), rl.tensor([2.0, 2.5]), **CLOSE)


def test_compiling_mapping_and_tracing_change_no_result():
    model, x = quantize_dynamic(network()), rl.randn(3, 40)
    compiled = rl.compile(model, fullgraph=True)
    for _ in range(2):
        assert compiled(x).equal(model(x))
        model.load_state_dict(quantize_dynamic(network()).state_dict())
    assert rl.vmap(model)(x).equal(model(x))
    assert fx.symbolic_trace(model)(x).equal(model(x))
    file = io.BytesIO()
    rl.jit.save(rl.jit.trace(model, x), file)
    assert rl.jit.load(io.BytesIO(file.getvalue()))(x).equal(model(x))
