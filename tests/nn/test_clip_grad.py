"""Clipping gradients."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as torch
from rushlight import nn
from rushlight.nn.utils import clip_grad_norm_, clip_grad_value_


def with_gradient(*elements, device="cpu"):
    parameter = nn.Parameter(torch.zeros(len(elements), device=device))
    parameter.grad = torch.tensor(elements, device=device)
    return parameter


@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("limit", [2, 100])
def test_gradients_are_scaled_together_and_only_down(order, limit, device):
    parameters = [with_gradient(3.0, -4.0), with_gradient(12.0, device=device)]
    norm = np.linalg.norm([3, -4, 12], order)
    found = clip_grad_norm_(iter([*parameters, nn.Parameter(torch.ones(1))]), limit, order)
    assert found.item() == pytest.approx(norm)
    clipped = [element for parameter in parameters for element in parameter.grad.tolist()]
    assert_allclose(clipped, np.array([3, -4, 12]) * min(1, limit / norm), rtol=1e-5)


def test_a_norm_that_is_not_finite_raises_only_if_asked():
    parameter = with_gradient(math.inf, 1.0)
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
    assert parameter.grad.tolist() == [math.inf, 1]
    assert clip_grad_norm_(parameter, 1).item() == math.inf


def test_a_used_up_generator_gets_a_warning():
    parameters = nn.Linear(1, 1).parameters()
    assert clip_grad_norm_(parameters, 1).item() == 0
    with pytest.warns(UserWarning, match="used up"):
        clip_grad_norm_(parameters, 1)


def test_clipping_by_value_clamps_each_element():
    parameter = with_gradient(-3.0, 0.5, 2.0)
    clip_grad_value_(parameter, 1)
    assert parameter.grad.tolist() == [-1, 0.5, 1]
