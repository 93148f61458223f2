"""Building and editing graphs, and the modules that run them."""

import copy
import math
import operator
import pickle
import traceback

import pytest

import rushlight
from rushlight import fx, nn

aten = rushlight.ops.aten


def chain(*functions):
    graph = fx.Graph()
    node = graph.placeholder("x")
    for function in functions:
        node = graph.call_function(function, (node,))
    graph.output(node)
    return graph


def names(graph):
    return [node.name for node in graph.nodes]


def test_users_follow_the_arguments():
    graph = chain(abs, operator.neg)
    x, first, second, _ = graph.nodes
    second.kwargs = {"key": [slice(x, None)]}
    assert list(x.users) == [first, second] and second.all_input_nodes == [first, x]
    second.args = ()
    assert not first.users
    with pytest.raises(TypeError, match="cannot be changed in place"):
        second.kwargs["key"].append(first)


def test_a_loop_can_edit_the_graph_that_it_walks():
    graph = chain(rushlight.sin, rushlight.sin)
    for node in graph.nodes:
        if node.target is rushlight.sin:
            with graph.inserting_after(node):
                node.replace_all_uses_with(graph.call_method("neg", node.args))
            graph.erase_node(node)
    graph.lint()
    assert names(graph) == ["x", "neg", "neg_1", "output"] and len(graph.nodes) == 4
    assert list(reversed(graph.nodes)) == graph.nodes[::-1] and graph.nodes[-1].op == "output"
    assert fx.GraphModule({}, graph)(rushlight.tensor(2)) == 2


def test_wrong_edits_are_refused():
    graph = chain(abs, operator.neg)
    _, first, second, _ = graph.nodes
    with pytest.raises(RuntimeError, match=r"still used by \[neg\]"):
        graph.erase_node(first)
    second.append(first)
    with pytest.raises(RuntimeError, match="before it has been defined"):
        graph.lint()
    second.args = (chain().nodes[0],)
    with pytest.raises(RuntimeError, match="another graph"):
        graph.lint()


def test_dead_code_goes_but_effects_stay():
    graph = fx.Graph()
    x = graph.placeholder("x")
    graph.call_function(rushlight.cos, (graph.call_method("sin", (x,)),))
    graph.call_method("relu_", (x,))
    graph.call_function(aten.add_.Tensor, (x, 1))
    graph.call_function(operator.setitem, (x, 0, 1))
    graph.call_function(rushlight.rand, (2,))
    graph.output(x)
    assert graph.eliminate_dead_code() and not graph.eliminate_dead_code()
    assert names(graph) == ["x", "relu_", "add_", "setitem", "rand", "output"]


def test_one_graph_is_copied_into_another():
    inner, outer = chain(operator.neg), fx.Graph()
    start = outer.call_function(operator.add, (outer.placeholder("y"), 1))
    outer.output(outer.graph_copy(inner, {inner.nodes[0]: start}))
    assert fx.GraphModule({}, outer)(2) == -3


def test_any_argument_reaches_its_function_as_it_was():
    arguments = (
        *(math.inf, -math.inf, -0.0, None, ..., "it's", (1,), [], {"a": slice(1, None)}, object()),
        *(rushlight.int8, rushlight.device("cpu"), rushlight.channels_last, rushlight.Size([2])),
    )
    graph = fx.Graph()
    gathered = graph.call_function(lambda *args, **kwargs: (args, kwargs), arguments, {"in": 1})
    graph.output((gathered, graph.call_function(operator.pow, (-2, 2)), math.nan))
    (args, kwargs), square, nan = fx.GraphModule({}, graph)()
    assert repr(args) == repr(arguments) and kwargs == {"in": 1} and square == 4 and nan != nan


def test_inputs_may_be_named_like_what_the_code_uses():
    graph = fx.Graph()
    inputs = [graph.placeholder(name) for name in ("input", "torch", "operator", "input")]
    graph.output((graph.call_function(operator.concat, tuple(inputs[:2])), *inputs[2:]))
    assert fx.GraphModule({}, graph)("a", "b", "c", "d") == ("ab", "c", "d")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_long_module_is_copied_whole(duplicate):
    graph = chain(*[aten.neg.default, nn.functional.relu] * 600)
    with graph.inserting_before(graph.nodes[-1]):
        normed = graph.call_function(nn.functional.layer_norm, (graph.nodes[0], (2,)))
        graph.nodes[-1].args = (graph.call_module("a.0", (normed,)),)
    module, x = fx.GraphModule({"a.0": nn.Linear(2, 1)}, graph), rushlight.tensor([1.0, 3.0])
    twin = duplicate(module)
    assert twin.code == module.code and twin(x).equal(module(x))
    assert twin.graph.owning_module is twin and not {*twin.parameters()} & {*module.parameters()}


def test_a_traceback_shows_the_generated_line():
    with pytest.raises(TypeError) as caught:
        fx.GraphModule({}, chain(operator.neg))("text")
    assert "neg = -x" in "".join(traceback.format_exception(caught.value))


def test_unused_submodules_can_be_dropped():
    module = fx.symbolic_trace(nn.Sequential(nn.Sequential(nn.ReLU())))
    assert module.add_submodule("0.spare.deep", nn.Tanh())
    module.delete_all_unused_submodules()
    assert [name for name, _ in module.named_modules()] == ["", "0", "0.0"]
