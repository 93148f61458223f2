"""Interpreting, transforming and rewriting graphs, and ``make_fx``."""

import pytest

import rushlight
from rushlight import fx, nn
from rushlight.fx.experimental.proxy_tensor import make_fx
from rushlight.fx.passes.shape_prop import ShapeProp
from rushlight.testing import assert_close

aten = rushlight.ops.aten


def test_shapes_are_propagated():
    traced = fx.symbolic_trace(nn.Sequential(nn.Linear(3, 5), nn.Flatten(0)))
    ShapeProp(traced).propagate(rushlight.ones(2, 3))
    shapes = [node.meta["tensor_meta"].shape for node in traced.graph.nodes]
    assert shapes == [(2, 3), (2, 5), (10,), (10,)]
    assert '_1: "float32[10]"' in traced.print_readable(print_output=False)


def test_an_interpreters_error_names_the_node():
    with pytest.raises(RuntimeError, match=r"While executing view = x\.view\(7\)"):
        fx.Interpreter(fx.symbolic_trace(lambda x: x.view(7))).run(rushlight.ones(2))


def test_a_transformer_rewrites_what_it_overrides():
    class Doubling(fx.Transformer):
        def call_module(self, target, args, kwargs):
            return super().call_module(target, args, kwargs) * rushlight.tensor(2.0)

    model, x = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), rushlight.randn(2, 3)
    assert_close(Doubling(fx.symbolic_trace(model)).transform()(x), 4 * model(x))


def test_a_pattern_is_replaced_along_a_chain_and_takes_literals():
    traced = fx.symbolic_trace(lambda x: -(-(x + 1) + 2))
    assert len(fx.replace_pattern(traced, lambda a, b: -(a + b), lambda a, b: a * b * 10)) == 2
    assert traced(3) == 600


def test_a_match_whose_inner_value_is_used_elsewhere_stays():
    def f(x):
        inner = x + 1
        return -inner, inner

    traced = fx.symbolic_trace(f)
    assert fx.replace_pattern(traced, lambda a: -(a + 1), lambda a: a * 0) == []
    assert traced(1) == (-2, 2)


def test_a_pattern_with_two_results_and_a_replacement_with_a_constant():
    traced = fx.symbolic_trace(lambda x: x.sin() * 3 + x.cos())
    constant = rushlight.tensor(5.0)
    fx.replace_pattern(traced, lambda a: (a.sin(), a.cos()), lambda a: (a.neg(), a + constant))
    traced.graph.lint()
    assert traced(rushlight.tensor(1.0)) == 3


def test_make_fx_records_the_backward():
    def step(weights, x):
        loss = (x @ weights["w"]).tanh().sum()
        return rushlight.autograd.grad(loss, weights["w"])[0]

    def inputs():
        return {"w": rushlight.randn(3, 2, requires_grad=True)}, rushlight.randn(4, 3)

    traced, others = make_fx(step)(*inputs()), inputs()
    assert not traced.graph.find_nodes(op="get_attr")
    assert_close(traced(*others), step(*others))


def test_make_fx_uses_a_table_of_decompositions():
    table = {aten.neg.default: lambda x: x * -1}
    traced = make_fx(lambda x: -x, table)(rushlight.ones(2))
    assert [node.target for node in traced.graph.nodes][1:-1] == [aten.mul.Tensor]


def test_each_run_of_make_fxs_graph_draws_and_accumulates_afresh():
    def f(x):
        total = rushlight.tensor(0.0)
        total += nn.functional.dropout(x, 0.5).sum() + rushlight.rand(())
        return total

    x = rushlight.ones(64)
    traced, runs = make_fx(f)(x), []
    for function in (f, traced):
        rushlight.manual_seed(3)
        runs.append([function(x).item() for _ in range(2)])
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x.tolist()])
def test_make_fx_refuses_to_freeze_a_value(read):
    with pytest.raises(RuntimeError, match="reads a traced tensor's value"):
        make_fx(read)(rushlight.ones(2))
