"""The trace of calls, and the dump of one operator."""

import pytest

import rushlight as rl
from rushlight import plugin


def test_the_trace_shows_each_calls_keys_and_its_parts(reference_device, capsys):
    x, y = rl.ones(2, requires_grad=True), rl.ones(2, device=reference_device)
    x + 1  # a plan made beforehand must not hide the call
    with plugin.trace_dispatch():
        x + 1
        y.exp()
    x + 1
    assert capsys.readouterr().out.splitlines() == [
        "aten.add.Tensor(float32[2], 1): Autograd > ADInplaceOrView > BackendSelect > cpu",
        "aten.exp(float32[2]): ADInplaceOrView > BackendSelect > reference",
        "  prims.exp(float32[2]): BackendSelect > reference",
    ]


def test_the_dump_shows_the_schema_and_each_devices_kernels(reference_device):
    rl.ones(1)
    lines = [
        " ".join(line.split()) for line in plugin.describe_operator("aten::linear").splitlines()
    ]
    assert lines[0] == "linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor"
    assert {"cpu: its own kernel, else the decomposition", "reference: the decomposition"} < set(
        lines
    )
    with pytest.raises(LookupError, match=r"aten\.add\.Tensor"):
        plugin.describe_operator("aten.add")
