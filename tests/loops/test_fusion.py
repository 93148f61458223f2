"""Tensor code becomes few kernels, in few sweeps, traced once for all shapes."""

import numpy as np
import pytest

import rushlight as rl
import rushlight_cpu_llvm as cpu
from rushlight import plugin
from rushlight.loops.iteration import plan_geometry
from rushlight.ops import _loop, prims
from rushlight.ops._families import pointwise, rowwise

F = rl.nn.functional


@pointwise("tests::softsign(Tensor self) -> Tensor")
def softsign(self):
    return self / (1 + self.abs())


@pointwise("tests::reads_size(Tensor self) -> Tensor")
def reads_size(self):
    return self / self.shape[0]


@rowwise("tests::wrong_dim(Tensor self, int dim) -> Tensor")
def wrong_dim(self):
    return self - self.sum(0, keepdim=True)


@rowwise("tests::checks_aside(Tensor self, int dim) -> Tensor")
def checks_aside(self, dim):
    prims.check(self, self >= 0, "ValueError", "negative")
    return self.sum(dim, keepdim=True)


@pytest.fixture
def launches(install_device):
    """The kernels launched on the device "watched", which is the CPU under another name."""
    seen = []

    class Watching(cpu.renderer.CpuRenderer):
        def render(self, kernel, geometry, index):
            launch = super().render(kernel, geometry, index)
            return lambda *args: seen.append(kernel) or launch(*args)

    class Plugin:
        rushlight_device = staticmethod(cpu.rushlight_device)

        @plugin.hookimpl
        def rushlight_register(self, registry):
            registry.renderer(Watching())

    install_device("watched", Plugin())
    return seen


def leaf(*shape):
    return rl.randn(shape, device="watched", requires_grad=True)


@pytest.mark.parametrize(
    ("function", "sweeps", "backward_sweeps"),
    [
        (lambda x: x.softmax(1), 3, 2),
        (lambda x: F.gelu(x, approximate="tanh"), 0, 0),
        (lambda x: F.layer_norm(x, (40,)), 3, 2),
    ],
)
def test_an_operator_and_its_backward_are_one_kernel_each(
    launches, function, sweeps, backward_sweeps
):
    x, seed = leaf(6, 40), leaf(6, 40).detach()
    launches.clear()
    rl.autograd.grad(function(x), x, seed)
    assert [len(kernel.sweeps) for kernel in launches] == [sweeps, backward_sweeps]


def test_cross_entropy_passes_over_the_logits_once_each_way(launches):
    x, target, seed = leaf(6, 40), rl.arange(6, device="watched"), leaf().detach()
    launches.clear()
    rl.autograd.grad(F.cross_entropy(x, target), x, seed)
    assert [len(kernel.sweeps) for kernel in launches] == [3, 1, 0, 3]


def test_an_adam_update_is_one_kernel(launches):
    x = leaf(50)
    x.grad, optimizer = leaf(50).detach(), rl.optim.AdamW([x], amsgrad=True)
    optimizer.step()
    launches.clear()
    optimizer.step()
    assert [sum(array.written for array in kernel.arrays) for kernel in launches] == [4]


def test_softmax_computes_each_exponential_once(launches):
    leaf(6, 40).softmax(1)
    assert [value.op for value in launches[-1].values()].count("exp") == 1


def test_a_new_operator_is_one_block_that_fuses_differentiates_and_batches(launches, device):
    data = np.linspace(-3, 3, 7)
    x = rl.tensor(data, device=device, requires_grad=True)
    softsign(x).sum().backward()
    np.testing.assert_allclose(x.grad.tolist(), 1 / (1 + abs(data)) ** 2)
    np.testing.assert_allclose(rl.vmap(softsign)(x.detach()).tolist(), data / (1 + abs(data)))
    softsign(rl.tensor(data, device="watched"))
    assert [kernel.text for kernel in launches] == [
        "kernel(out float64*, in float64*):\n"
        "  v0: float64 = load[1]\n"
        "  v1: float64 = abs v0\n"
        "  v2: float64 = constant[1.0]\n"
        "  v3: float64 = add v1, v2\n"
        "  v4: float64 = div v0, v3\n"
        "  store[0] v4"
    ]


def test_one_trace_serves_all_shapes_and_keeps_no_size():
    F.layer_norm(rl.ones(2, 3).mean(0, keepdim=True), (3,))
    before = _loop._trace.cache_info().misses
    for size in range(2, 20):
        x = rl.tensor(np.arange(2 * size, dtype=np.float32).reshape(2, size))
        assert x.mean(0, keepdim=True).numpy()[0, 0] == size / 2
        assert F.layer_norm(x, (size,)).numpy().std(1) == pytest.approx([1, 1], rel=1e-4)
    assert _loop._trace.cache_info().misses == before


def test_a_body_that_reads_a_size_is_refused():
    with pytest.raises(RuntimeError, match="cannot read sizes"):
        reads_size(rl.ones(3))


def test_dimensions_are_ordered_by_stride_and_merged_where_all_operands_allow():
    dense = plan_geometry((2, 3, 4), None, [(1, 8, 2), (1, 8, 2)])
    assert (dense.parallel, dense.strides) == ((24,), ((1,), (1,)))
    biased = plan_geometry((2, 3, 4), None, [(12, 4, 1), (0, 0, 1)])
    assert (biased.parallel, biased.strides) == ((6, 4), ((4, 1), (0, 1)))
    columns = plan_geometry((2, 3, 4), (0, 1), [(0, 0, 1), (12, 4, 1)])
    assert (columns.parallel, columns.swept, columns.strides) == ((4,), (6,), ((1, 0), (1, 4)))


def test_a_body_means_the_same_fused_or_not(device):
    with pytest.raises(RuntimeError, match="only along its own dim"):
        wrong_dim(rl.ones(2, 3, device=device), 1)
    with pytest.raises(ValueError, match="negative"):
        checks_aside(rl.tensor([[1.0, -1.0]], device=device), 1)


def test_an_empty_row_costs_nothing_however_long_its_other_dimensions():
    assert rl.empty(2**40, 0, 2).sum((0, 1)).tolist() == [0, 0]
