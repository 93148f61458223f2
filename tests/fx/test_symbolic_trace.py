"""Tracing with proxies."""

import math
import threading

import pytest

import rushlight
from rushlight import fx, nn

fx.wrap("len")


@fx.wrap
def positive_sum(x):
    return x.sum() if x.sum() > 0 else -x.sum()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
        self.scale = nn.Parameter(rushlight.full((3,), 2.0))
        self.table = nn.Buffer(rushlight.arange(12.0).view(4, 3))

    def forward(self, x, *, shift=1):
        rows, columns = x.shape
        y = self.body(x) * self.scale + self.table[:rows] + rushlight.ones(3)
        return {"y": y / math.sqrt(columns) - shift, "n": len(x), "sum": positive_sum(y)}


def test_a_traced_module_agrees_on_other_inputs_and_shares_its_weights():
    model, x = Net(), rushlight.randn(2, 3)
    traced = fx.symbolic_trace(model)
    rushlight.testing.assert_close(traced(x), model(x))
    rushlight.testing.assert_close(traced(x[:1], shift=3), model(x[:1], shift=3))
    assert [node.target for node in traced.graph.find_nodes(op="call_module")] == [
        "body.0",
        "body.1",
    ]
    assert traced.scale is model.scale and traced.state_dict().keys() == model.state_dict().keys()
    assert fx.symbolic_trace(traced)(x)["y"].equal(model(x)["y"])


def test_a_tracer_chooses_its_leaves():
    class Through(fx.Tracer):
        def is_leaf_module(self, m, module_qualified_name):
            return False

    graph = Through().trace(nn.Sequential(nn.Linear(3, 3)))
    assert [n.target for n in graph.nodes][1:-1] == ["0.weight", "0.bias", nn.functional.linear]


def test_concrete_arguments_choose_a_branch_and_are_checked():
    def f(x, options):
        return x + options["by"] if options["add"] else x

    traced = fx.symbolic_trace(f, concrete_args={"options": {"add": True, "by": fx.PH}})
    assert traced(1, {"add": True, "by": 4}) == 5
    with pytest.raises(AssertionError, match="fixed to True"):
        traced(1, {"add": False, "by": 4})


def test_gathered_arguments_are_traced():
    traced = fx.symbolic_trace(lambda x, *rest, **named: x + rest[1] * named["k"])
    assert traced(1, 0, 2, k=3) == 7


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, fx.proxy.TraceError, "control flow"),
        (lambda x: list(x.shape), fx.proxy.TraceError, "cannot be iterated"),
        (lambda x: range(x.size(0)), TypeError, "not known as a number"),
        (lambda x: nn.ReLU()(x), NameError, "not installed as a submodule"),
    ],
)
def test_what_cannot_be_traced_is_refused_and_leaves_nothing_replaced(function, error, message):
    def replaceable():
        return dict(vars(nn.Module)), vars(rushlight.Tensor)["to"], math.sqrt, "len" in globals()

    before = replaceable()
    with pytest.raises(error, match=message):
        fx.symbolic_trace(function)
    assert replaceable() == before


def test_another_thread_computes_as_usual_during_a_trace():
    layer, results = nn.Linear(2, 1), []

    def f(x):
        worker = threading.Thread(target=lambda: results.append(layer(rushlight.ones(2))))
        worker.start()
        worker.join()
        return x

    fx.symbolic_trace(f)
    assert results[0].equal(layer(rushlight.ones(2)))
