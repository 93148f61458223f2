"""Whole models learn on the device as they do on the CPU."""

import io
import re

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.utils.data import DataLoader, TensorDataset

from . import training


@pytest.mark.parametrize("run", [training.gpt, training.convolutional])
def test_five_steps_give_the_cpus_losses(run):
    expected = run("cpu")
    assert len(expected) == 5 and expected[-1] < expected[0] - 0.05
    assert run("cuda") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16])
def test_autocast_multiplies_in_half_and_keeps_the_loss_and_the_gradients_wide(dtype):
    model, x = nn.Linear(16, 4).cuda(), rl.randn(8, 16, device="cuda")
    labels = rl.arange(8, device="cuda") % 4
    exact = rl.autograd.grad(nn.functional.cross_entropy(model(x), labels), model.weight)[0]
    with rl.autocast("cuda", dtype):
        logits = model(x)
        loss = nn.functional.cross_entropy(logits, labels)
    loss.backward()
    assert (logits.dtype, loss.dtype) == (dtype, rl.float32)
    rl.testing.assert_close(model.weight.grad, exact, atol=1e-2, rtol=0)


def test_the_scaler_skips_a_step_that_overflowed():
    weight = rl.ones(2, 2, device="cuda", requires_grad=True)
    optimizer, scaler = rl.optim.SGD([weight], lr=0.25), rl.amp.GradScaler(init_scale=2.0**15)
    for expected in (1, 0.5):
        optimizer.zero_grad()
        with rl.autocast("cuda"):
            loss = (rl.ones(2, 2, device="cuda") @ weight).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == [[expected] * 2] * 2 and scaler.get_scale() == 2**14


def test_a_loader_pins_its_batches():
    loader = DataLoader(TensorDataset(rl.arange(6.0)), batch_size=2, pin_memory=True)
    moved = [(x.is_pinned(), x.cuda(non_blocking=True)) for (x,) in loader]
    assert [(pinned, x.tolist()) for pinned, x in moved] == [(True, [n, n + 1]) for n in (0, 2, 4)]


def test_a_checkpoint_comes_back_on_the_device():
    rl.save({"x": rl.arange(4, device="cuda")[1:]}, file := io.BytesIO())
    x = rl.load(io.BytesIO(file.getvalue()))["x"]
    assert repr(x) == "tensor([1, 2, 3], device='cuda:0')"


def test_the_manuals_example_runs():
    page = (training.ROOT / "docs" / "cuda.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, scope := {})
    expected = scope["model"].cpu()(scope["batch"]).square().mean()
    assert scope["loss"].item() == pytest.approx(expected.item(), rel=0.02)
