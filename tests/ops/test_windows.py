"""What the table's rows leave out of convolution and pooling: layouts, big batches and vmap."""

import importlib
import math

import pytest

import rushlight
from rushlight.func import grad, vmap
from rushlight.nn import functional as F
from rushlight.testing import assert_close
from rushlight.utils._python_dispatch import TorchDispatchMode

CONVOLUTIONS = [
    (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=2), (6, 2, 3, 2)),
    (lambda x, w: F.conv2d(x, w, None, 1, 1, groups=4), (8, 1, 3, 2)),
    (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, groups=2), (4, 3, 3, 2)),
]


class Decomposing(TorchDispatchMode):
    """Runs convolutions as a device that has no kernels for them does."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "convolution" not in func.name:
            return func(*args, **kwargs or {})
        return func.decomposition(*[tuple(x) if isinstance(x, list) else x for x in args])


@pytest.mark.parametrize(("convolve", "shape"), CONVOLUTIONS)
def test_vmap_gives_each_sample_its_own_gradients(convolve, shape):
    xs, weight = rushlight.randn(3, 2, 4, 5, 6).double(), rushlight.randn(shape).double()
    gradients = grad(lambda x, w: convolve(x, w).square().sum(), argnums=(0, 1))
    expected = zip(*[gradients(x, weight) for x in xs], strict=True)
    for got, each in zip(vmap(gradients, (0, None))(xs, weight), expected, strict=True):
        assert_close(got, rushlight.stack(each))


@pytest.mark.parametrize(("convolve", "shape"), CONVOLUTIONS)
def test_a_batch_taken_in_parts_gives_the_same_results(convolve, shape, monkeypatch):
    leaves = [rushlight.randn(n).double().requires_grad_() for n in ((3, 4, 5, 6), shape)]

    def results():
        y = convolve(*leaves)
        return y, *rushlight.autograd.grad(y.square().sum(), leaves)

    whole = results()
    monkeypatch.setattr(
        importlib.import_module("rushlight.ops.convolution"), "_ELEMENTS_AT_ONCE", 1
    )
    with Decomposing():
        assert_close(results(), whole)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: F.conv2d(x, rushlight.ones(3, 4, 2, 2)),
        lambda x: F.conv_transpose2d(x, rushlight.ones(4, 3, 2, 2)),
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.avg_pool2d(x, 2),
        lambda x: F.adaptive_avg_pool2d(x, 4),
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    ],
)
def test_channels_stay_last(layer):
    x = rushlight.randn(2, 4, 5, 6)
    result = layer(x.contiguous(memory_format=rushlight.channels_last))
    assert result.is_contiguous(memory_format=rushlight.channels_last)
    assert_close(result, layer(x))


def test_max_pooling_sends_the_gradient_to_the_first_of_equal_values():
    x = rushlight.ones(1, 4, requires_grad=True)
    F.max_pool1d(x, 2).sum().backward()
    assert x.grad.tolist() == [[1, 0, 1, 0]]


def test_a_window_that_steps_over_the_input_has_no_maximum():
    values, indices = F.max_pool1d(rushlight.ones(1, 2), 2, 1, 1, 3, return_indices=True)
    assert (values.item(), indices.item()) == (-math.inf, -1)


def test_a_gradient_that_does_not_fit_the_convolution_is_refused():
    ones, geometry = rushlight.ones(1, 2, 3), ([1], [0], [1], 1)
    with pytest.raises(RuntimeError, match="does not fit"):
        rushlight.ops.aten._convolution_input_backward(ones, ones, [1, 2, 5], *geometry)
    with pytest.raises(RuntimeError, match="does not fit"):
        rushlight.ops.aten._convolution_weight_backward(ones, ones, [2, 99, 1], *geometry)


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_pools_batch_and_differentiate_twice(pool):
    xs = rushlight.randn(3, 2, 2, 5, 4).double()
    gradient = grad(lambda x: pool(x, 3, 2, 1).square().sum())
    assert_close(vmap(gradient)(xs), rushlight.stack([gradient(x) for x in xs]))
    assert rushlight.autograd.gradgradcheck(lambda x: pool(x, 3, 2, 1), xs[0, 0].requires_grad_())


@pytest.mark.parametrize("format", [rushlight.contiguous_format, rushlight.channels_last])
@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_batch_norm_keeps_its_layout_and_differentiates_twice(format, input_needs_grad):
    x = rushlight.randn(2, 3, 2, 2).double().contiguous(memory_format=format)
    weight, bias = (rushlight.randn(3).double().requires_grad_() for _ in range(2))
    mean, variance = rushlight.zeros(3).double(), rushlight.ones(3).double()
    result = F.batch_norm(x, mean, variance, weight, bias, True, momentum=1.0)
    assert result.is_contiguous(memory_format=format)
    assert_close((variance, mean), rushlight.var_mean(x, (0, 2, 3)))
    leaves = x.requires_grad_(input_needs_grad), weight, bias
    for check in rushlight.autograd.gradcheck, rushlight.autograd.gradgradcheck:
        assert check(lambda x, w, b: F.batch_norm(x, None, None, w, b, True), leaves)
