"""Starting values for weights."""

import math
import statistics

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


@pytest.mark.parametrize(("mean", "std", "a", "b"), [(0, 0.02, -2, 2), (1, 2, -1, 2), (0, 1, 1, 3)])
def test_trunc_normal_has_its_distribution(device, mean, std, a, b):
    drawn = init.trunc_normal_(torch.empty(4000, device=device), mean, std, a, b).numpy(force=True)
    cdf = statistics.NormalDist(mean, std).cdf
    quantiles = [(cdf(x) - cdf(a)) / (cdf(b) - cdf(a)) for x in np.sort(drawn).tolist()]
    assert a <= drawn.min() and drawn.max() <= b
    assert np.abs(quantiles - np.linspace(0, 1, 4000)).max() < 0.031  # Kolmogorov's test, at 0.1%


@pytest.mark.parametrize("shape", [(5, 3), (3, 2, 4)])
def test_orthogonal_gives_orthonormal_rows_or_columns(device, shape):
    weight = init.orthogonal_(nn.Parameter(torch.empty(shape, device=device)), gain=2)
    singular = np.linalg.svd(weight.flatten(1).numpy(force=True), compute_uv=False)
    assert singular == pytest.approx([2, 2, 2], rel=1e-5)


def test_patterned_fills(device):
    weight = torch.ones(4, 3, device=device)
    assert (init.sparse_(weight, 0.3) == 0).sum(0).tolist() == [2, 2, 2]
    assert init.eye_(weight).tolist() == np.eye(4, 3).tolist()
    ones = init.dirac_(torch.ones(4, 3, 3, device=device), groups=2).nonzero().tolist()
    assert ones == [[0, 0, 1], [1, 1, 1], [2, 0, 1], [3, 1, 1]]


def test_replacing_one_function_leaves_the_others_working(monkeypatch):
    for name in ("uniform_", "normal_", "constant_"):
        monkeypatch.setattr(init, name, lambda *args, **kwargs: None)
    for fill in (init.ones_, init.xavier_normal_, init.kaiming_uniform_):
        assert fill(torch.zeros(2, 2)).all()
