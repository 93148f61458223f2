"""Starting values for weights."""

import math

import numpy as np
import pytest

import rushlight as torch
from rushlight import nn
from rushlight.nn import init

FAN_IN, FAN_OUT = 50 * 4, 100 * 4


@pytest.mark.parametrize(
    ("fill", "options", "mean", "variance"),
    [
        (init.uniform_, {"a": 1, "b": 3}, 2, 1 / 3),
        (init.normal_, {"mean": 1, "std": 2}, 1, 4),
        (init.xavier_uniform_, {}, 0, 2 / (FAN_IN + FAN_OUT)),
        (init.xavier_normal_, {"gain": 3}, 0, 18 / (FAN_IN + FAN_OUT)),
        (init.kaiming_uniform_, {"a": 2}, 0, 2 / 5 / FAN_IN),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "relu"}, 0, 2 / FAN_OUT),
    ],
)
def test_a_random_fill_has_its_moments_and_follows_its_generator(fill, options, mean, variance):
    weight = nn.Parameter(torch.empty(100, 50, 4))
    assert fill(weight, **options, generator=torch.Generator().manual_seed(5)) is weight
    assert weight.is_leaf and weight.requires_grad
    drawn, deviation = weight.numpy(force=True), math.sqrt(variance)
    assert drawn.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert drawn.var() == pytest.approx(variance, rel=0.04)
    assert (np.abs(drawn - mean).max() < 2 * deviation) == ("uniform" in fill.__name__)
    again = fill(torch.empty(100, 50, 4), **options, generator=torch.Generator().manual_seed(5))
    assert torch.equal(again, weight)


def test_constant_fills():
    weight = nn.Parameter(torch.empty(2))
    assert init.constant_(weight, 2.5).tolist() == [2.5, 2.5]
    assert init.ones_(weight).tolist() == [1, 1]
    assert init.zeros_(weight).tolist() == [0, 0]


def test_gains():
    gains = [init.calculate_gain(name) for name in ("conv2d", "tanh", "relu", "leaky_relu")]
    assert gains == pytest.approx([1, 5 / 3, math.sqrt(2), math.sqrt(2 / 1.0001)])


def test_an_empty_weight_is_left_with_a_warning():
    with pytest.warns(UserWarning, match="no elements"):
        init.kaiming_uniform_(torch.empty(3, 0))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: init.calculate_gain("gelu"),
        lambda: init.calculate_gain("leaky_relu", "steep"),
        lambda: init.xavier_uniform_(torch.empty(3)),
        lambda: init.kaiming_normal_(torch.empty(3, 3), mode="fan_avg"),
    ],
)
def test_unknown_choices_and_vectors_are_refused(misuse):
    with pytest.raises(ValueError):
        misuse()
