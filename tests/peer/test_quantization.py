"""Quantization gives PyTorch's integers and text, and its files cross in both directions."""

import io

import numpy as np
import pytest

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

TIES = np.arange(-1280, 1280, dtype="f") * np.float32(0.05)
NEAR_TIES = np.stack([TIES, np.nextafter(TIES, 999), np.nextafter(TIES, -999)])


def tensors(lib, values):
    x, scales = lib.from_numpy(values), lib.tensor([0.1, 0.3, 0.05])
    made = [lib.quantize_per_tensor(x, 0.1, 0, lib.qint8)]
    for dtype in lib.qint8, lib.quint8, lib.qint32:
        made.append(lib.quantize_per_channel(x, scales, lib.tensor([3, 0, 100]), 0, dtype))
    return made


def facts(q):
    return str(q), q.type(), q.stride(), q.int_repr().tolist(), q.dequantize().tolist()


def test_rounding_and_printing(torch):
    def results(lib):
        x = lib.from_numpy(np.random.default_rng(0).normal(size=(3, 40)).astype("f"))
        made = [*tensors(lib, NEAR_TIES), lib.quantize_per_tensor(x, 0.02, 100, lib.quint8)]
        made += [made[-1].relu(), made[-1].clamp(-0.51, 1), made[-1].t()[:0], made[-1].max()]
        made.append(lib.quantize_per_channel(x, x[:, 0].abs(), x[:, 1].abs(), 0, lib.quint8))
        for y in x, x.abs(), -x.abs(), x * 1e-6, x * 0:
            for dtype in lib.qint8, lib.quint8:
                made += [lib.quantize_per_tensor_dynamic(y, dtype, x) for x in (False, True)]
        return list(map(facts, made))

    for ours, theirs in zip(results(rl), results(torch), strict=True):
        assert ours == theirs


def test_fake_quantization_and_its_gradient(torch):
    def results(lib):
        x = lib.from_numpy(NEAR_TIES).requires_grad_()
        vectors = lib.tensor([0.1, 0.3, 0.05]), lib.tensor([3, 0, 100], dtype=lib.int32)
        made = [
            lib.fake_quantize_per_tensor_affine(x, 0.1, 3, -128, 127),
            lib.fake_quantize_per_channel_affine(x, *vectors, 0, 0, 255),
        ]
        return [(y.tolist(), lib.autograd.grad(y.sum(), x)[0].tolist()) for y in made]

    assert results(rl) == results(torch)


def quantized(lib, qconfig, seed):
    random, model = np.random.default_rng(seed), lib.nn.Sequential(lib.nn.Linear(40, 8))
    for parameter in model.parameters():
        parameter.data = lib.from_numpy(random.normal(size=parameter.shape).astype("f") / 8)
    spec = {lib.nn.Linear: getattr(lib.ao.quantization, qconfig)}
    return lib.ao.quantization.quantize_dynamic(model, spec)


@pytest.mark.parametrize("qconfig", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig"])
@pytest.mark.parametrize("to_pytorch", [True, False])
def test_tensors_states_and_whole_models_cross(torch, qconfig, to_pytorch):
    lib, other = (rl, torch) if to_pytorch else (torch, rl)

    def crossed(obj, weights_only):
        lib.save(obj, file := io.BytesIO())
        return other.load(io.BytesIO(file.getvalue()), weights_only=weights_only)

    made = tensors(lib, NEAR_TIES[:, 1270:1290].copy())
    made.append(made[0].t()[1:])
    assert list(map(facts, crossed(made, True))) == list(map(facts, made))

    model, native, loaded = (
        quantized(x, qconfig, s) for x, s in ((lib, 0), (other, 0), (other, 1))
    )
    assert str(model) == str(native) and list(model.state_dict()) == list(native.state_dict())
    assert model.state_dict()._metadata == native.state_dict()._metadata
    assert facts(model[0].weight()) == facts(native[0].weight())
    loaded.load_state_dict(crossed(model.state_dict(), True))
    x = other.linspace(-1, 1, 80).view(2, 40)
    assert loaded(x).equal(native(x)) and crossed(model, False)(x).equal(native(x))
