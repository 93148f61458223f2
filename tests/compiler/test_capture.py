"""A compiled function does what its Python says, on every call."""

import copy
import logging
import pickle
import threading

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F
from rushlight.testing import assert_close
from rushlight.utils._python_dispatch import TorchDispatchMode
from rushlight.utils.checkpoint import checkpoint


class Square(rl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0]


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs)


def in_a_mode(y):
    with Passing():
        return y + 1


def with_new_data(y):
    y.data = rl.ones(3)
    return y


def hooked(y):
    y.register_hook(lambda grad: grad * 3)
    return y


BREAKS = {
    "item": lambda y: y * y[0].item(),
    "bool": lambda y: y if y.sum() > 0 else -y,
    "numpy": lambda y: y * float(y.detach().numpy()[0]),
    "data_ptr": lambda y: y * bool(y.data_ptr()),
    "printing": lambda y: y * len(repr(y.detach())),
    "a data-dependent shape": lambda y: y[y > 2],
    "grad_fn": lambda y: y * (y.grad_fn is not None),
    "data": with_new_data,
    "a hook": hooked,
    "a Function": Square.apply,
    "a mode": in_a_mode,
    "disable": rl.compiler.disable(lambda y: y * (not rl.compiler.is_compiling())),
    "a parameter": lambda y: y * nn.Parameter(y.detach()),
    "a copy": lambda y: y * copy.deepcopy(y.detach()) * pickle.loads(pickle.dumps(y.detach())),
}


def value_and_gradient(function):
    x = rl.tensor([1.0, 2.0, 3.0], requires_grad=True)
    result = function(x)
    assert type(result) is rl.Tensor
    return result.detach(), *rl.autograd.grad(result.sum(), x)


@pytest.mark.parametrize("case", BREAKS)
def test_a_graph_break_changes_nothing_and_fullgraph_refuses_it(case):
    def function(x):
        return BREAKS[case](x * 2).sin()

    compiled = rl.compile(function)
    for _ in range(2):
        assert_close(value_and_gradient(compiled), value_and_gradient(function))
    with pytest.raises(RuntimeError, match=r"graph break .*test_capture\.py:\d+"):
        value_and_gradient(rl.compile(function, fullgraph=True))


@pytest.mark.parametrize("optimizer", [rl.optim.AdamW, rl.optim.SGD, rl.optim.NAdam])
def test_a_whole_training_step_has_no_break_and_compiles_once(optimizer, device):
    def train(wrap):
        rl.manual_seed(0)
        layers = (
            nn.Linear(4, 8, False),
            nn.BatchNorm1d(8),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(8, 3),
        )
        model = nn.Sequential(*layers).to(device)
        stepper = optimizer(model.parameters(), lr=0.01)

        @wrap
        def step(x, y):
            stepper.zero_grad()
            F.cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            stepper.step()

        for _ in range(4):
            stepper.param_groups[0]["lr"] *= 0.9
            report = step(rl.randn(6, 4, device=device), rl.randint(3, (6,), device=device))
        return model.state_dict(), report

    state, report = train(rl.explain)
    assert_close(state, train(lambda f: f)[0], atol=1e-5, rtol=1e-4)
    assert report.graph_break_count == 0 and report.graph_count <= 4


def test_memory_that_numpy_shares_is_read_and_written_in_order():
    array = np.ones(3, np.float32)
    shared, other = rl.from_numpy(array), rl.from_numpy(array[1:])

    @rl.compile(fullgraph=True)
    def function():
        before = shared * 1
        array[:] = 5
        after = shared * 1
        shared.add_(before)
        return before, after, other * 1, array[0]

    for start in (1, 6):
        before, after, aliased, read = function()
        assert (before[0], after[0], aliased[0], read) == (start, 5, 5 + start, 5 + start)


def test_an_input_that_is_changed_by_other_means_was_read_first():
    def function(x):
        y = x * 1
        x.numpy()[0] = 7
        z = x * 1
        x.data = rl.zeros(2)
        return y, z, x.unsqueeze_(0) + 1

    assert_close(rl.compile(function)(rl.ones(2)), function(rl.ones(2)))


def test_another_thread_sees_deferred_results_and_writes():
    seen = []

    @rl.compile
    def function(x):
        y = x.mul_(2) + 1
        for read in (x, y * 1):
            thread = threading.Thread(target=lambda read=read: seen.append(read.tolist()))
            thread.start()
            thread.join()
        return y * 2

    assert function(rl.ones(1)).tolist() == [6.0] and seen == [[2.0], [3.0]]


def test_threads_share_a_compiled_function_and_its_weights():
    weight, results = rl.randn(8, 8), {}
    function = rl.compile(lambda x: (x @ weight).tanh().sum(), fullgraph=True)

    def work(number):
        x = rl.full((8, 8), number / 10)
        results[number] = max(abs(function(x) - (x @ weight).tanh().sum()) for _ in range(100))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(results) == 4 and max(results.values()) < 1e-4


def test_what_came_before_an_exception_has_taken_effect():
    @rl.compile
    def function(x):
        x.add_(x * 2)
        return x @ rl.ones(5)

    with pytest.raises(RuntimeError, match="cannot multiply"):
        function(x := rl.ones(2))
    assert x.tolist() == [3.0, 3.0]


def test_a_bad_index_names_its_line_and_nothing_after_it_happens():
    kept = []

    @rl.compile
    def function(x, index):
        x.add_(1)
        picked = x.gather(0, index)
        kept.append(x.mul_(10) + picked)

    line = function.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(IndexError, match=rf"index 9 .*test_capture\.py:{line}"):
        function(x := rl.zeros(2), rl.tensor([0, 9]))
    assert x.tolist() == [1.0, 1.0]
    with pytest.raises(RuntimeError, match="never computed"):
        kept[0].tolist()


def test_numbers_are_inputs_unless_a_formula_reads_them():
    x = rl.ones(2, requires_grad=True)
    scaled, shifted = rl.explain(lambda k: x * k), rl.explain(lambda k: rl.sub(x, x * 3, alpha=k))
    for k in (2.0, 0.0, -0.0):
        result = scaled(k).result
        assert result.signbit().tolist() == [bool(np.signbit(k))] * 2
        assert rl.autograd.grad(result.sum(), x)[0].tolist() == [k] * 2
        assert rl.autograd.grad(shifted(k).result.sum(), x)[0].tolist() == [1 - 3 * k] * 2
    assert (scaled(2.0).graph_count, shifted(2.0).graph_count) == (1, 3)


def test_past_the_limit_new_shapes_run_eagerly_and_the_guard_is_named(caplog):
    function = rl.explain(lambda x: x.exp() * 2)
    with caplog.at_level(logging.WARNING):
        for n in range(1, 30):
            report = function(rl.zeros(n))
            assert report.result.tolist() == [2.0] * n
    assert report.graph_count == 8 and len(caplog.records) == 1
    assert "`self` of exp was float32[8]" in caplog.text and "now is float32[9]" in caplog.text
    assert [function(rl.zeros(50)) for _ in range(20)][-1].graph_count == 9


def test_capture_stops_while_it_does_not_pay_and_starts_again_when_it_does():
    function = rl.compile(lambda x: (x * 2).sin().cos())

    def compiled_calls(size, count):
        x = rl.ones(size, requires_grad=True)
        return [n for n in range(count) if "Compiled" in function(x).grad_fn.name()]

    small = compiled_calls(4, 4100)
    assert small[:10] == list(range(10))
    assert [wait for wait in np.diff(small) if wait > 1] == [64, 128, 256, 512, 1024, 1024, 1024]
    assert compiled_calls(400_000, 1050)[-20:] == list(range(1030, 1050))
    assert [wait for wait in np.diff(compiled_calls(4, 200)) if wait > 1] == [64]


def test_a_profile_has_an_event_for_each_segment_and_its_backward():
    with rl.profiler.profile() as profile:
        rl.compile(lambda x: x.exp().sum())(rl.ones(2, requires_grad=True)).backward()
    names = [event.name for event in profile.events()]
    assert names.count("Torch-Compiled Region") == 1
    assert any("CompiledFunctionBackward" in name for name in names)


def test_a_long_loop_is_cut_into_segments_that_are_compiled_once():
    def function(x):
        for _ in range(9000):
            x = x.t()
        return x + 1

    report = rl.explain(lambda x: function(x * 1))(rl.eye(2))
    assert report.result.tolist() == [[2, 1], [1, 2]] and report.graph_count <= 3


def test_modes_hold_inside_and_changes_to_them_outlast_the_call():
    layer, x = nn.Linear(3, 3), rl.randn(2, 3)

    def function(x):
        with rl.autocast("cpu", cache_enabled=False):
            low = layer(layer(x))
        with rl.inference_mode():
            frozen = layer(x) * 2
        mapped = rl.vmap(lambda row: row * 2)(x + 1)
        return low, frozen, mapped, checkpoint(layer, x * 2, use_reentrant=False)

    got, expected = rl.compile(function)(x), function(x)
    assert_close(got, expected)
    assert got[1].is_inference() and not got[0].is_inference()
    assert_close(
        *[rl.autograd.grad(y[0].sum() + y[3].sum(), layer.weight) for y in (got, expected)]
    )
    with rl.enable_grad():
        rl.compile(rl.set_grad_enabled)(False)
        assert not rl.is_grad_enabled()


def test_a_backend_gets_the_captured_graph_and_its_function_is_used():
    graphs = []

    def backend(module, inputs):
        graphs.append([str(n.target) for n in module.graph.nodes if n.op == "call_function"])
        return lambda *args: [result + 100 for result in module(*args)]

    function = rl.compile(lambda x, k: (x * k).relu(), backend=backend)
    x = rl.ones(1, requires_grad=True)
    assert [function(x, k).item() for k in (2, 2, 3, 4)] == [102, 102, 103, 104]
    assert graphs == [["aten.mul.Tensor", "aten.relu.default"]] * 2
    assert rl.autograd.grad(function(x, 5), x)[0].item() == 5
    rl.compiler.reset()
    assert function(x, 2).item() == 102 and len(graphs) == 3
    with pytest.raises(RuntimeError, match="must return a sequence of tensors"):
        rl.compile(rl.relu, backend=lambda module, inputs: lambda x: x)(x)


@pytest.mark.parametrize("backend", rl.compiler.list_backends())
def test_a_compiled_module_stands_for_the_original(backend):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), rl.randn(3, 2)
    compiled = rl.compile(model, backend=backend, mode="max-autotune", dynamic=True)
    assert list(compiled.state_dict()) == [f"_orig_mod.{key}" for key in model.state_dict()]
    for each in (compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert_close(each(x), model(x))
    compiled.note = "kept"
    assert compiled.eval() is compiled and not model.training and model.note == "kept"


@pytest.mark.parametrize("options", [{"backend": "tvm"}, {"mode": "fast"}])
def test_unknown_options_are_refused(options):
    with pytest.raises(RuntimeError, match=f"got '{next(iter(options.values()))}'"):
        rl.compile(rl.relu, **options)
