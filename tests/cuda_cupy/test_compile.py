"""Compiled functions run on the device as fused kernels."""

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F


def train(wrap):
    rl.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.2)).cuda()
    optimizer, labels = rl.optim.SGD(model.parameters(), lr=0.1), rl.arange(6, device="cuda") % 5

    @wrap
    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(labels) * 2, labels).backward()
        optimizer.step()

    return model, [step() for _ in range(3)][-1]


def test_a_training_step_is_fused_and_gives_eager_modes_weights():
    model, report = train(rl.explain)
    rl.testing.assert_close(model.state_dict(), train(lambda f: f)[0].state_dict())
    assert report.graph_break_count == 0
    for stage in report.segments[0].stages:
        kernel = max(stage.kernels, key=lambda kernel: len(kernel.operators))
        assert len(kernel.operators) >= 3 and "__global__" in kernel.device_code


def test_a_bad_index_raises_at_the_next_synchronization_and_names_its_line():
    @rl.compile
    def function(x, index):
        return x.gather(0, index) * 2

    x, line = rl.arange(2.0, device="cuda"), function.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(IndexError, match=rf"gather, called earlier at .*test_compile\.py:{line},"):
        function(x, rl.tensor([0, 9], device="cuda")).tolist()
    assert function(x, rl.tensor([1, 0], device="cuda")).tolist() == [2, 0]


def test_memory_is_pinned_while_a_deferred_operator_reads_it():
    pinned = rl.ones(1 << 15).pin_memory()
    assert rl.compile(lambda x: (x * 2, x.is_pinned()))(pinned)[1]
