"""Convolutions, norms, lazy layers and the rest: what they keep, and where they run."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F


def values(tensor):
    return tensor.numpy(force=True)


def network():
    return nn.Sequential(
        nn.LazyConv2d(4, 2, padding="same", padding_mode="reflect"),
        nn.LazyBatchNorm2d(),
        nn.PReLU(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 2, 2, groups=2),
        nn.ZeroPad2d(1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.LazyLinear(3),
    )


def test_a_network_gives_the_same_gradients_on_a_plugin_device(reference_device):
    model, images = network(), torch.randn(2, 3, 4, 4)
    model(images)
    moved = copy.deepcopy(model).to(reference_device)
    model(images).square().sum().backward()
    moved(images.to(reference_device)).square().sum().backward()
    for here, there in zip(model.parameters(), moved.parameters(), strict=True):
        assert_allclose(values(there.grad), values(here.grad), atol=1e-5)
    assert_allclose(values(moved[1].running_var), values(model[1].running_var), atol=1e-6)


def test_lazy_layers_keep_the_device_and_dtype_that_they_were_moved_to():
    model = network().to("meta", torch.float16)
    result = model(torch.empty(2, 3, 4, 4, device="meta", dtype=torch.float16))
    assert result.shape == (2, 3) and result.dtype is torch.float16
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    assert [type(model[at]) for at in (0, 1, -1)] == [nn.Conv2d, nn.BatchNorm2d, nn.Linear]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_lazy_layers_keep_a_loaded_state_and_still_learn_their_sizes(duplicate):
    trained, images = network(), torch.randn(2, 3, 4, 4)
    fresh = duplicate(trained)
    trained(images)
    fresh.load_state_dict(trained.state_dict())
    assert_array_equal(values(fresh.eval()(images)), values(trained.eval()(images)))
    assert repr(fresh) == repr(trained)


def test_a_lazy_instance_norm_finds_the_channels_of_a_lone_sample():
    layer = nn.LazyInstanceNorm1d(device="meta")
    layer(torch.empty(3, 5, device="meta"))
    assert layer.num_features == 3 and layer.weight.shape == (3,)


@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
def test_a_convolution_pads_in_its_mode_with_the_odd_element_last(mode, numpy_mode):
    layer, signal = nn.Conv1d(1, 1, 4, padding="same", padding_mode=mode), torch.randn(1, 6)
    padded = np.pad(values(signal)[0], (1, 2), numpy_mode)
    expected = np.correlate(padded, values(layer.weight)[0, 0]) + layer.bias.item()
    assert_allclose(values(layer(signal))[0], expected, atol=1e-6)


def test_a_transposed_convolution_reaches_any_size_within_its_stride():
    layer = nn.ConvTranspose1d(1, 1, 3, stride=2, device="meta")
    signal = torch.empty(1, 4, device="meta")
    assert [layer(signal, [size]).shape[1] for size in (9, 10)] == [9, 10]
    with pytest.raises(ValueError, match=r"sizes from \[9\] to \[10\]"):
        layer(signal, [11])
    layer.padding_mode = "circular"
    with pytest.raises(ValueError, match="padding_mode"):
        layer(signal)


def test_batch_norm_without_momentum_averages_all_batches_until_tracking_stops():
    layer, batches = nn.BatchNorm1d(3, momentum=None), torch.randn(3, 5, 3)
    for batch in batches:
        layer(batch)
    layer.track_running_stats = False
    layer(batches[0] + 100)
    assert layer.num_batches_tracked == 3
    assert_allclose(values(layer.running_mean), values(batches).mean((0, 1)), atol=1e-6)
    assert_allclose(values(layer.running_var), values(batches).var(1, ddof=1).mean(0), atol=1e-6)


@pytest.mark.parametrize("built_on", ["cpu", "meta"])
def test_only_an_old_checkpoint_may_lack_the_count_of_batches(built_on):
    state = nn.BatchNorm1d(2).state_dict()
    del state["num_batches_tracked"]
    layer = nn.BatchNorm1d(2, device=built_on)
    layer.load_state_dict(dict(state), assign=True)  # a plain dict has no versions
    assert layer.num_batches_tracked.item() == 0
    with pytest.raises(RuntimeError, match="num_batches_tracked"):
        layer.load_state_dict(state)


def test_converting_to_sync_batch_norm_keeps_the_tensors_and_the_mode():
    norm = nn.BatchNorm2d(2, eps=0.1, bias=False).eval()
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Sequential(norm)), "group")
    synced = model[0][0]
    assert type(synced) is nn.SyncBatchNorm and synced.process_group == "group"
    assert synced.weight is norm.weight and synced.running_var is norm.running_var
    assert synced.extra_repr() == norm.extra_repr() and not synced.training


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (nn.Dropout1d, (8, 8, 3)),
        (nn.Dropout2d, (8, 8, 3, 2)),
        (nn.Dropout3d, (8, 8, 3, 2, 2)),
        (nn.FeatureAlphaDropout, (8, 8, 3)),
    ],
)
def test_a_channel_is_dropped_or_kept_whole(kind, shape):
    channels = values(kind()(torch.ones(shape))).reshape(64, -1)
    assert (channels == channels[:, :1]).all() and len(np.unique(channels)) == 2


def test_the_adaptive_softmax_is_one_distribution_over_all_classes():
    layer, rows = nn.AdaptiveLogSoftmaxWithLoss(8, 7, [2, 4], 2.0), torch.randn(7, 8)
    table = values(layer.log_prob(rows))
    assert_allclose(np.exp(table).sum(1), 1, rtol=1e-5)
    assert_allclose(values(layer(rows, torch.arange(7)).output), table.diagonal(), rtol=1e-5)
    assert_array_equal(values(layer.predict(rows)), table.argmax(1))


def test_gumbel_softmax_draws_classes_by_their_probabilities(device):
    chances = [0.1, 0.0, 0.3, 0.6]
    logits = torch.tensor(chances, device=device).log().expand(4000, 4)
    drawn = values(F.gumbel_softmax(logits, hard=True))
    assert set(drawn.flat) == {0, 1} and (drawn.sum(1) == 1).all()
    assert_allclose(drawn.mean(0), chances, atol=0.03)


@pytest.mark.parametrize("hard", [False, True])
def test_gumbel_softmax_has_the_gradient_of_its_soft_draw(hard):
    logits = torch.zeros(3, 1, requires_grad=True)
    soft = values(F.gumbel_softmax(logits, 2.0, dim=0))[:, 0]
    torch.manual_seed(0)
    F.gumbel_softmax(logits, 2.0, hard, dim=0)[0].backward()
    assert_allclose(values(logits.grad)[:, 0], soft[0] * (np.eye(3)[0] - soft) / 2, atol=1e-6)


def test_grouped_mm_gives_each_row_its_own_matrix_and_zeros_the_rest(device):
    rows, experts = torch.randn(5, 2, device=device), torch.randn(3, 2, 3, device=device)
    ends = torch.tensor([1, 1, 4], dtype=torch.int32, device=device)
    a, b = values(rows), values(experts)
    expected = np.concatenate([a[:1] @ b[0], a[1:4] @ b[2], np.zeros((1, 3))])
    assert_allclose(values(F.grouped_mm(rows, experts, offs=ends)), expected, atol=1e-6)
    for bad in (None, ends[:2], ends.flip(0), ends + 2, ends.long()):
        with pytest.raises(RuntimeError, match="offs"):
            F.grouped_mm(rows, experts, offs=bad)


def test_the_two_gradients_of_a_convolution_are_its_adjoints():
    signal, weight, grad = torch.randn(1, 2, 6), torch.randn(3, 2, 3), torch.randn(1, 3, 2)
    expected = pytest.approx((F.conv1d(signal, weight, stride=2) * grad).sum().item(), abs=1e-5)
    assert (nn.grad.conv1d_input(signal.shape, weight, grad, 2) * signal).sum().item() == expected
    assert (nn.grad.conv1d_weight(signal, weight.shape, grad, 2) * weight).sum().item() == expected
    with pytest.raises(RuntimeError, match=r"must have shape \(1, 3, 4\)"):
        nn.grad.conv1d_input(signal.shape, weight, grad)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nn.Softmax()(x),
        lambda x: F.log_softmax(x),
        lambda x: nn.MSELoss()(x, x[0]),
        lambda x: nn.L1Loss(reduce=False),
        lambda x: F.kl_div(x, x),
        lambda x: nn.Sequential(nn.Dropout2d())(x),
        lambda x: nn.InstanceNorm1d(5)(x),
    ],
)
def test_a_warning_points_at_the_line_that_made_the_call(call):
    with pytest.warns(UserWarning) as caught:
        call(torch.empty(2, 3, device="meta"))
    assert (caught[0].filename, caught[0].lineno) == (__file__, call.__code__.co_firstlineno)
