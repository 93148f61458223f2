"""Several devices in one program, and a device that has only a runtime."""

from types import SimpleNamespace

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn, plugin
from rushlight.cli.template import device as template


class TwoCards:
    """Two devices of one type, without float64 or the half types."""

    class Runtime(template.Runtime):
        def count(self):
            return 2

    @plugin.hookimpl
    def rushlight_device(self):
        return plugin.DeviceInfo(1, self.Runtime(), [rl.bool, rl.int32, rl.int64, rl.float32])

    rushlight_register = staticmethod(template.rushlight_register)


class OnlyARuntime:
    rushlight_device = staticmethod(template.rushlight_device)

    @plugin.hookimpl
    def rushlight_register(self, registry):
        registry.cpu_fallback()


@pytest.fixture
def cards(install_device):
    return install_device("card", TwoCards())


def test_values_and_gradients_cross_between_any_two_devices(cards, reference_device):
    array = np.arange(6.0).reshape(2, 3)
    x = rl.tensor(array, requires_grad=True)
    y = x.t().to("card:1", rl.float32).to("card:0")[1:].to(reference_device).half() * 2
    y.sum().backward()
    assert y.tolist() == (array.T[1:] * 2).tolist()
    assert x.grad.tolist() == [[0, 2, 2]] * 2 and x.grad.dtype is rl.float64


def test_a_copy_across_devices_broadcasts_and_honours_strides(cards):
    target = rl.zeros(2, 4, device="card:1")
    target[:, ::2].copy_(rl.tensor([1, 2], device="card"))
    assert target.tolist() == [[1, 0, 2, 0]] * 2


def test_an_index_is_filled_in_kept_and_checked(cards):
    assert rl.ones(1, device="card").device == rl.device("card", 0)
    assert (rl.ones(1, device="card:1").softmax(0) + 1).device == rl.device("card:1")
    assert rl.ones(1, device="cpu:0").device == rl.device("cpu")
    with pytest.raises(RuntimeError, match="there is no device card:2"):
        rl.ones(1, device="card:2")


def test_mixed_operands_are_refused_but_for_a_0_dim_cpu_tensor(cards):
    x = rl.ones(2, device="card:0")
    for other in (rl.ones(2), rl.ones(2, device="card:1"), rl.ones((), device="card:1")):
        with pytest.raises(RuntimeError, match=f"add: .* but got card:0 and {other.device}"):
            x + other
    scale = rl.tensor(3.0, dtype=rl.float64, requires_grad=True)
    (x * scale).sum().backward()
    assert (scale.grad.item(), scale.grad.device.type) == (2, "cpu")


def test_a_device_is_a_context_for_factories_and_modules(cards):
    with rl.device("card:1"):
        made = [rl.zeros(1), rl.tensor([1]), rl.arange(2), rl.randn(1), nn.Linear(1, 1).weight]
        with rl.device("meta"):
            assert rl.ones(1).is_meta and rl.ones(1, device="cpu").is_cpu
    assert {tensor.device for tensor in made} == {rl.device("card:1")}
    assert rl.ones(1).is_cpu


def losses_on(device):
    rl.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 5)).to(
        device
    )
    tokens, optimizer = rl.arange(5, device=device), rl.optim.Adam(model.parameters(), lr=0.05)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens), tokens.flip(0))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_a_device_with_no_kernels_trains_through_the_fallback_and_reports_it(install_device):
    with pytest.warns(plugin.FallbackWarning) as warned:
        losses = losses_on(install_device("runtime_only", OnlyARuntime()))
    assert losses == pytest.approx(losses_on("cpu"), rel=1e-4) and losses[-1] < losses[0] - 0.5
    counts = plugin.fallback_counts("runtime_only")
    assert counts["prims.matmul"] == 15 and counts["prims.scatter_"] == 5
    assert sorted(str(each.message).split()[0] for each in warned) == sorted(counts)
    assert {each.filename for each in warned} == {__file__}
    assert plugin.fallback_counts("cpu") == {}


@pytest.mark.filterwarnings("ignore::rushlight.plugin.FallbackWarning")
def test_the_fallback_keeps_every_write_to_interleaved_views(install_device):
    @rl.library.custom_op("tests::spread", mutates_args=["xs"], device_types="cpu")
    def spread(xs: list[rl.Tensor]) -> None:
        for value, x in enumerate(xs, 1):
            x.fill_(value)

    matrix = rl.zeros(1729, 3, device=install_device("runtime_only", OnlyARuntime()))
    spread([matrix[1:, 0], matrix[:, 2]])
    assert matrix.sum(0).tolist() == [1728, 0, 2 * 1729]


def test_a_kernel_that_mistakes_its_convention_is_told_so(install_device):
    def register(registry):
        template.rushlight_register(registry)
        registry.kernel("aten.relu", lambda out, x: x.clamp(min=0))
        registry.kernel("aten.tanh", lambda x: None, returns=True)
        registry.kernel("aten.exp", lambda x: x + 7, returns=True)
        registry.kernel("later::op", lambda x: x + 1, returns=True)

    hooks = SimpleNamespace(
        rushlight_device=template.rushlight_device, rushlight_register=plugin.hookimpl(register)
    )
    x = rl.zeros(1, device=install_device("mistaken", hooks))
    with pytest.raises(TypeError, match=r"aten\.relu must fill"):
        x.relu()
    with pytest.raises(TypeError, match=r"aten\.tanh must return"):
        x.tanh()
    rl.library.define("later::op", "(Tensor x) -> Tensor")
    assert (x.exp().item(), rl.ops.later.op(x).item()) == (7, 1)
