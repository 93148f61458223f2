"""What each stage makes of a graph."""

import pytest

import rushlight as rl
from rushlight import nn, plugin
from rushlight.cli.template import device as numpy_device
from rushlight.compiler import _codegen, _passes
from rushlight.compiler._tracing import Trace
from rushlight.dispatch.state import DEFAULT
from rushlight.nn import functional as F
from rushlight.testing import assert_close
from rushlight.utils._python_dispatch import TorchDispatchMode


def traced(function, *inputs):
    """The functional graph of a function, with no capture."""
    trace = Trace()
    given = [trace.input("x", x._impl)[1] for x in inputs]
    with trace.active(DEFAULT):
        result = function(*given)
    trace.graph.output((trace.node(result),))
    return trace.graph


def names(graph):
    return [node.target.name for node in graph.nodes if node.op == "call_function"]


def stages(function, *inputs):
    report = rl.explain(function)(*inputs)
    assert_close(report.result, function(*inputs))
    return report.segments[0].stages


def kernels(function, *inputs):
    return [kernel.operators for kernel in stages(function, *inputs)[0].kernels]


def writes_through_a_view(x):
    y = x * 2
    row = y[0]
    y.add_(1)
    row.mul_(10)
    return y.t() + row


def test_a_traced_graph_has_no_writes_and_its_code_computes_the_same():
    graph = traced(writes_through_a_view, x := rl.randn(3, 3))
    assert not any(n.target.schema.written for n in graph.nodes if n.op == "call_function")
    with rl.dispatch.state.using(_codegen.BELOW):
        assert_close(_codegen.build(graph).run((), x), [writes_through_a_view(x)])


def test_equal_subexpressions_are_computed_once_but_not_for_both_zeros():
    graph = traced(lambda x: x @ x + x @ x + x * 0.0 + x * -0.0, rl.ones(2, 2))
    _passes.eliminate_common_subexpressions(graph.nodes, ())
    graph.eliminate_dead_code()
    assert (names(graph).count("mm"), names(graph).count("mul")) == (1, 2)


def test_equal_outputs_do_not_share_memory():
    first, second = rl.compile(lambda x: (x.exp(), x.exp()))(rl.zeros(2))
    assert first.add_(1).tolist() == [2, 2] and second.tolist() == [1, 1]


def test_pointwise_chains_and_reductions_are_one_kernel():
    def norm(x, weight):
        y = (x.view(6, 8) + 1).relu().view(2, 3, 8)
        return (y * (y.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).softmax(-1)

    assert len(kernels(norm, rl.randn(48), rl.randn(8))) == 1


@pytest.mark.parametrize("shape", [(3, 5), (2, 70, 5), (300, 5)])
def test_what_follows_a_product_runs_in_its_kernel(shape):
    def layer(x, weight, scale):
        product = F.linear(x, weight, scale)
        return (F.gelu(product) * scale + x[..., :1]).sum(0), product + x @ weight.t()

    found = kernels(layer, rl.randn(shape), rl.randn(33, 5), rl.randn(33))
    assert any(each[0] in ("linear", "mm") and len(each) > 1 for each in found)


@pytest.mark.parametrize("layout", [rl.contiguous_format, rl.channels_last])
@pytest.mark.parametrize(
    ("shape", "groups"), [((7, 4, 5, 3), 1), ((2, 4, 61, 47), 2), ((1, 4, 9, 9), 4)]
)
def test_what_follows_a_convolution_runs_in_its_kernel(shape, groups, layout):
    def layer(x, weight, scale):
        y = F.conv2d(x, weight, scale, padding=1, groups=groups)
        return (y * scale.view(-1, 1, 1) + x[:, :1]).relu()

    x = rl.randn(shape).contiguous(memory_format=layout)
    (forward,) = stages(layer, x, rl.randn(36, 4 // groups, 3, 3), rl.randn(36))
    assert [kernel.operators for kernel in forward.kernels] == [
        ["convolution", "mul", "add", "relu"]
    ]
    assert forward.code.count("_convolution") == 0


def test_a_value_that_is_read_elsewhere_than_it_is_made_goes_through_memory():
    assert len(kernels(lambda x: (y := x.exp()) + y.t(), rl.randn(4, 4))) == 2
    assert len(kernels(lambda x: (y := x.exp())[1:] - y[:-1], rl.randn(9))) == 2


def test_one_long_row_is_stored_and_summed_in_pieces(threads):
    threads(2)
    assert len(kernels(lambda x: ((y := x.tanh()), y.mean() * 2), rl.randn(300_001))) == 1


def test_dead_memory_is_reused_and_a_parameter_is_updated_in_place():
    def update(weight, grad):
        weight.mul_(0.9).sub_(grad.sign(), alpha=0.1)

    (forward,) = rl.explain(update)(weight := rl.ones(4), rl.ones(4)).segments[0].stages
    assert "_new" not in forward.code and "copy_" not in forward.code
    assert_close(weight, rl.full((4,), 0.8))
    (forward,) = stages(lambda x: (x.cumsum(0) * 2).exp(), rl.randn(4))
    assert forward.code.count("_new") == 1


def test_the_backward_computes_cheap_values_again():
    forward, backward = stages(lambda x: x.sin().sin().sin().sum(), rl.randn(9, requires_grad=True))
    assert len(forward.graph.nodes[-1].args[0]) == 1 and names(backward.graph).count("sin") == 2


def test_only_what_eager_mode_saves_must_stay_unchanged():
    x, other = rl.zeros(2, requires_grad=True), rl.zeros(2)
    free, held = rl.compile(lambda: (x + other).exp().sum())(), rl.compile(lambda: x * other)()
    other.add_(1)
    assert rl.autograd.grad(free, x)[0].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        held.sum().backward()


def test_losses_go_backward_apart_and_an_unused_input_gets_no_gradient():
    a, b = (rl.ones(2, requires_grad=True) for _ in range(2))
    first, second = rl.compile(lambda: (a.exp().sum(), (b * b).sum()))()
    first.backward()
    assert b.grad is None
    second.backward()
    assert b.grad.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="a second time"):
        second.backward()


def test_second_derivatives_and_those_for_an_output_that_feeds_another():
    def function(x):
        y = (x * x).view(2, 2)
        return y, y.sin().sum()

    def derivatives(function):
        x = rl.arange(4.0, requires_grad=True)
        y, z = function(given := x * 1)
        slopes = rl.autograd.grad(z, (y, given), create_graph=True)
        return slopes, rl.autograd.grad((slopes[0] ** 2).sum(), (x, y))

    assert_close(derivatives(rl.compile(function)), derivatives(function))


def test_layers_agree_with_eager_mode_forward_and_backward(device):
    lstm, norm = nn.LSTM(4, 4).to(device), nn.BatchNorm2d(2).to(device)
    conv, table = nn.Conv2d(2, 2, 3, padding=1).to(device), nn.Embedding(5, 4).to(device)
    weights = [weight for layer in (lstm, norm, table) for weight in layer.parameters()]

    def function(tokens):
        x = F.max_pool2d(norm(conv(table(tokens))).relu(), 1)[0]
        return lstm(F.scaled_dot_product_attention(x, x, x, is_causal=True))[0]

    tokens = rl.randint(5, (3, 2, 4), device=device)
    got, expected = rl.compile(function, fullgraph=True)(tokens), function(tokens)
    assert type(got.grad_fn).__name__ != "RecurrenceBackward0"
    assert_close(*[(y, rl.autograd.grad(y.square().sum(), weights)) for y in (got, expected)])


def test_a_device_can_replace_a_decomposition(install_device):
    class Plugin:
        rushlight_device = staticmethod(numpy_device.rushlight_device)

        @plugin.hookimpl
        def rushlight_register(self, registry):
            numpy_device.rushlight_register(registry)
            registry.decomposition("aten.silu", lambda x: x * x.sigmoid())

    x = rl.ones(2, device=install_device("own", Plugin()))
    assert names(stages(F.silu, x)[0].graph) == ["sigmoid", "mul"]


def test_the_report_shows_every_stage():
    def function(x):
        y = x.exp() + 1
        return y * 2 if y.sum() > 0 else y

    explained, line = rl.explain(function), function.__code__.co_firstlineno
    explained(rl.ones(2, requires_grad=True))
    report = explained(rl.ones(3, requires_grad=True))
    assert [event.line.number for event in report.break_reasons] == [line + 2] * 2
    assert report.recompiles[0].line.number == line + 1
    assert "was float32[2]" in report.recompiles[0].reason
    assert "= exp" in report.kernels[0].loop_ir and "ret" in report.kernels[0].device_code
    assert "guards of graph 3" in str(report) and report.to_dot().count("style=filled") >= 8


def test_functionalize_removes_writes_but_keeps_their_effects():
    called = []

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.append(func)
            return func(*args, **kwargs)

    def function(x):
        x[0].add_(1)
        return writes_through_a_view(x)

    ours, theirs = rl.zeros(2, 2), rl.zeros(2, 2)
    with Listing():
        result = rl.func.functionalize(function)(ours)
    assert_close((result, ours), (function(theirs), theirs))
    assert [op.name for op in called if op.schema.written] == ["copy_"]
    x = rl.randn(2, 2, requires_grad=True)
    pure = rl.func.functionalize(writes_through_a_view)
    assert_close(*[rl.autograd.grad(f(x).square().sum(), x) for f in (pure, writes_through_a_view)])
