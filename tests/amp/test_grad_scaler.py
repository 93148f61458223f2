"""GradScaler: unscaling, skipping, adapting the scale, and its state."""

import math
import pickle
from unittest import mock

import pytest

import rushlight
from rushlight.amp import GradScaler


def setup(device="cpu", dtype=None, **options):
    weight = rushlight.zeros(2, device=device, dtype=dtype, requires_grad=True)
    return weight, rushlight.optim.SGD([weight], lr=1), GradScaler(device, 8.0, **options)


def iterate(weight, optimizer, scaler, slope):
    optimizer.zero_grad()
    scaler.scale((weight * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    return weight[0].item(), scaler.get_scale()


def test_overflows_are_skipped_and_the_scale_adapts(device):
    parts = setup(device, growth_interval=2)
    history = [iterate(*parts, slope) for slope in (1, 1, math.inf, 1, math.nan, 1e38, 1, 1)]
    assert history == [(-1, 8), (-2, 16), (-2, 8), (-3, 8), (-3, 4), (-3, 2), (-4, 2), (-5, 4)]


def test_a_gradient_that_overflows_only_when_unscaled_is_skipped():
    weight, optimizer, scaler = setup()
    scaler.scale(weight.sum()).backward()
    scaler.update(0.25)
    weight.grad.fill_(2e38)
    scaler.step(optimizer)
    assert weight.tolist() == [0, 0]


def test_the_scale_does_not_grow_to_infinity():
    weight, optimizer, _ = setup()
    scaler = GradScaler("cpu", 2.0**127, growth_interval=1)
    assert iterate(weight, optimizer, scaler, 1) == (-1, 2.0**127)


def test_small_float16_gradients_survive():
    def gradient(enabled):
        weight = rushlight.ones(1, 1, requires_grad=True)
        scaler = GradScaler("cpu", enabled=enabled)
        with rushlight.autocast("cpu", rushlight.float16):
            loss = weight.mm(weight).float().sum() * 2**-30
        scaler.scale(loss).backward()
        scaler.unscale_(rushlight.optim.SGD([weight], lr=1))
        return weight.grad.item()

    assert (gradient(False), gradient(True)) == (0, 2**-29)


def test_an_iteration_reads_the_device_once(reference_device):
    weights = [rushlight.ones(2, device=reference_device, requires_grad=True) for _ in range(3)]
    optimizer, scaler = rushlight.optim.SGD(weights, lr=1), GradScaler(reference_device)
    runtime = rushlight.tensors.runtime.device_types[reference_device].runtime
    scaler.scale(sum(weights).sum()).backward()
    with mock.patch.object(runtime, "download", wraps=runtime.download) as download:
        scaler.step(optimizer)
        scaler.update()
    assert download.call_count == 1


def test_a_run_resumes_from_the_state_or_from_a_pickle():
    weight, optimizer, scaler = setup(growth_interval=2)
    iterate(weight, optimizer, scaler, 1)
    loaded = GradScaler("cpu")
    loaded.load_state_dict(scaler.state_dict())
    for resumed in (loaded, pickle.loads(pickle.dumps(scaler))):
        assert iterate(weight, optimizer, resumed, 1)[1] == 16


def test_without_its_device_it_warns_and_just_steps():
    weight, optimizer, _ = setup()
    with pytest.warns(UserWarning, match="not installed"):
        scaler = GradScaler("absent")
    assert iterate(weight, optimizer, scaler, 1) == (-1, 1)
    assert scaler.state_dict() == {} and not scaler.is_enabled()


def test_misuse_is_named():
    weight, optimizer, scaler = setup()
    with pytest.raises(AssertionError, match="scale"):
        scaler.step(optimizer)
    scaler.scale(weight.sum()).backward()
    with pytest.raises(AssertionError, match="step"):
        scaler.update()
    scaler.step(optimizer)
    for again in (scaler.step, scaler.unscale_):
        with pytest.raises(RuntimeError, match="update"):
            again(optimizer)
    with pytest.raises(RuntimeError, match="empty"):
        scaler.load_state_dict({})
    with pytest.raises(ValueError, match="expected tensors"):
        scaler.scale("loss")
    with pytest.raises(ValueError, match="float16"):
        iterate(*setup(dtype=rushlight.float16), 1)
