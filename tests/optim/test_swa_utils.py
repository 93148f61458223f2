"""Averaged models, and the statistics of their batch norms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as torch
from rushlight import nn
from rushlight.optim import swa_utils as swa

VALUES = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 1, 1]),
        ({"avg_fn": swa.get_swa_avg_fn(), "use_buffers": True}, [1, 1, 1]),
        ({"avg_fn": swa.get_ema_avg_fn(0.75)}, [9, 3, 4]),
        ({"multi_avg_fn": swa.get_ema_multi_avg_fn(0.75), "use_buffers": True}, [9, 3, 4]),
    ],
)
def test_parameters_are_averaged_and_buffers_follow_or_join_them(options, weights, device):
    model = nn.BatchNorm1d(2)
    averaged = swa.AveragedModel(model, device, **options)
    for weight, mean in torch.tensor(VALUES[:, :2]):
        model.weight.data, model.running_mean = weight, mean
        averaged.update_parameters(model)
    expected = np.average(VALUES, 0, weights)
    assert_allclose(averaged.module.weight.tolist(), expected[0], atol=1e-6)
    mean = expected[1] if "use_buffers" in options else VALUES[-1, 1]
    assert_allclose(averaged.module.running_mean.tolist(), mean, atol=1e-6)
    assert pickle.loads(pickle.dumps(averaged.cpu())).n_averaged.item() == 3


def test_another_model_and_a_bad_decay_are_refused():
    with pytest.raises(ValueError, match="1 tensors, not 2"):
        swa.AveragedModel(nn.Linear(1, 1)).update_parameters(nn.Linear(1, 1, bias=False))
    with pytest.raises(ValueError, match="decay"):
        swa.get_ema_multi_avg_fn(1.5)


def test_update_bn_averages_all_batches_and_restores_the_model_even_on_failure():
    model = nn.BatchNorm1d(2, momentum=0.3).eval()
    swa.update_bn([(batch, "label") for batch in torch.tensor(VALUES)], model)
    assert_allclose(model.running_mean.tolist(), VALUES.mean((0, 1)), atol=1e-6)
    with pytest.raises(ZeroDivisionError):
        swa.update_bn((1 / 0 for _ in "x"), model)
    assert (model.momentum, model.training) == (0.3, False)
