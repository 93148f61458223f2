"""What a row of the operator table cannot say: running statistics, and conventions of gradients."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F


@pytest.mark.parametrize(("function", "axes"), [(F.batch_norm, (0, 2)), (F.instance_norm, (2,))])
def test_running_statistics_move_towards_the_mean_and_the_unbiased_variance(function, axes):
    x, mean, variance = torch.randn(4, 3, 5, requires_grad=True), torch.zeros(3), torch.ones(3)
    function(x, mean, variance, None, None, True, 0.25)
    values = x.numpy(force=True)
    seen = values.var(axes, ddof=1, keepdims=True).mean((0, 2))
    assert_allclose(mean.numpy(), 0.25 * values.mean((0, 2)), atol=1e-6)
    assert_allclose(variance.numpy(), 0.75 + 0.25 * seen, atol=1e-6)
    assert not mean.requires_grad and not variance.requires_grad


def test_an_empty_batch_leaves_the_running_statistics_alone():
    mean, variance = torch.zeros(3), torch.ones(3)
    F.batch_norm(torch.empty(0, 3), mean, variance, training=True)
    assert (mean.tolist(), variance.tolist()) == ([0] * 3, [1] * 3)


def test_a_training_step_does_not_spoil_the_backward_of_an_earlier_evaluation():
    x, weight = torch.randn(4, 3), torch.ones(3, requires_grad=True)
    mean, variance = torch.zeros(3), torch.ones(3)
    evaluated = F.batch_norm(x, mean, variance, weight, eps=0)
    F.batch_norm(x + 5, mean, variance, weight, training=True)
    evaluated.sum().backward()
    assert_allclose(weight.grad.numpy(), x.numpy().sum(0), atol=1e-6)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_target_that_cannot_be_spelled(zero_infinity):
    logits = torch.zeros(2, 1, 3, requires_grad=True)
    loss = F.ctc_loss(
        logits.log_softmax(2), torch.tensor([[1, 1]]), [2], [2], zero_infinity=zero_infinity
    )
    loss.backward()
    assert loss.item() == (0 if zero_infinity else math.inf)
    assert_allclose(logits.grad.numpy(), np.full((2, 1, 3), 0 if zero_infinity else math.nan))


def test_chunks_that_cannot_be_used_are_reported():
    x, target, options = torch.ones(2, 3), torch.tensor([0, 1]), nn.LinearCrossEntropyOptions()
    with pytest.warns(UserWarning, match="at once"):
        loss = F.linear_cross_entropy(x, x, target, label_smoothing=0.5, options=options)
    assert loss.item() == pytest.approx(math.log(2))
