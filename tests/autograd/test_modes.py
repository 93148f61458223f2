"""Inference mode and anomaly mode."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl


def test_inference_mode_records_nothing_even_under_enable_grad():
    x = rl.ones(2, requires_grad=True)
    with rl.inference_mode():
        assert rl.is_inference_mode_enabled() and not rl.is_grad_enabled()
        with rl.enable_grad():
            assert not (x * 2).requires_grad
        with rl.inference_mode(False):
            assert (x * 2).requires_grad and not (x * 2).is_inference()
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(rl.is_inference_mode_enabled).result()
    assert rl.is_grad_enabled() and not rl.is_inference_mode_enabled()


@pytest.mark.parametrize("decorate", [rl.inference_mode, rl.inference_mode()])
def test_inference_mode_decorates_functions_and_generators(decorate):
    def stream():
        yield rl.ones(1)

    assert decorate(rl.ones)(1).is_inference()
    for item in decorate(stream)():
        assert item.is_inference() and not rl.is_inference_mode_enabled()


def test_new_memory_is_marked_and_views_follow_their_base():
    x = rl.ones(2, 2)
    with rl.inference_mode():
        new = [x + 1, x @ x, rl.tensor([1]), x.t().reshape(4), x.max(0).indices, rl.cat([x, x])]
        old = [x[0], x.add_(1), x.contiguous(), x.float(), rl.nn.functional.dropout(x, 0.5, False)]
    assert all(each.is_inference() for each in [*new, new[0][0], new[0].detach(), new[0].data])
    assert not any(each.is_inference() for each in [*old, x, new[0] + 1, new[0].clone()])


def test_an_inference_tensor_is_read_only_and_unsavable_outside():
    w = rl.ones(2, requires_grad=True)
    with rl.inference_mode():
        made = rl.ones(2).add_(1)
    (w + made).sum().backward()
    for misuse in (lambda: made.add_(1), lambda: w * made, made.requires_grad_, made[0].zero_):
        with pytest.raises(RuntimeError, match=r"[Ii]nference tensor"):
            misuse()


def test_a_write_within_inference_mode_is_noticed():
    y = rl.ones(1, requires_grad=True).exp()
    with rl.inference_mode():
        y.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_transforms_work_within_inference_mode():
    with rl.inference_mode():
        slopes = rl.vmap(rl.func.grad(lambda x: x * x * x))(rl.tensor([1.0, 2.0]))
    assert slopes.tolist() == [3, 12]


def test_anomaly_mode_shows_the_line_whose_gradient_is_nan():
    x = rl.zeros(1, requires_grad=True)
    with pytest.warns(UserWarning, match="enabled"):
        mode = rl.autograd.detect_anomaly()
    with mode:
        culprit = x.sqrt()
        with (
            pytest.warns(UserWarning, match=r"(?s)SqrtBackward0.*culprit = x.sqrt\(\)\n$"),
            pytest.raises(RuntimeError, match=r"(?s)'SqrtBackward0' returned nan.*culprit ="),
        ):
            (culprit * 0).backward()
    assert not rl.is_anomaly_enabled()


def test_anomaly_mode_explains_other_errors_and_can_let_nan_pass():
    x = rl.zeros(1, requires_grad=True)
    with rl.autograd.set_detect_anomaly(True, check_nan=False):
        (x.sqrt() * 0).backward()
        y = x.exp()
        with pytest.warns(UserWarning, match="y = x.exp"), pytest.raises(RuntimeError):
            y.add_(1).backward()
    assert x.grad.isnan().item()


def test_anomaly_mode_follows_a_second_derivative_to_the_forward():
    x = rl.zeros(1, requires_grad=True)
    with rl.autograd.set_detect_anomaly(True):
        culprit = x**1.5
        (slope,) = rl.autograd.grad(culprit, x, create_graph=True)
        with pytest.warns(UserWarning, match="culprit = x"), pytest.raises(RuntimeError):
            (slope * 0).backward()


def test_anomaly_mode_checks_a_graph_that_was_recorded_without_it():
    y = rl.zeros(1, requires_grad=True).sqrt() * 0
    with (
        rl.autograd.set_detect_anomaly(True),
        pytest.warns(UserWarning, match="Run the forward in anomaly mode"),
        pytest.raises(RuntimeError, match="nan"),
    ):
        y.backward()
