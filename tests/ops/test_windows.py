"""What the table's rows leave out of convolution and pooling: layouts, big batches and vmap."""

import importlib
import math

import pytest

import rushlight
from rushlight.func import grad, vmap
from rushlight.nn import functional as F
from rushlight.testing import assert_close

CONVOLUTIONS = [
    (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=2), (6, 2, 3, 2)),
    (lambda x, w: F.conv2d(x, w, None, 1, 1, groups=4), (8, 1, 3, 2)),
    (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, groups=2), (4, 3, 3, 2)),
]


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
