"""autocast: its scope, its cache of weights, and how it meets the other layers."""

import threading

import pytest

import rushlight
import rushlight.nn.functional as F
from rushlight import amp, autocast, bfloat16, float16, float32
from rushlight.autograd import Function
from rushlight.dispatch import state
from rushlight.utils.checkpoint import checkpoint


def weight(device="cpu"):
    return rushlight.ones(2, 2, device=device, requires_grad=True)


def product(device="cpu"):
    return (weight(device) @ weight(device)).dtype


def test_each_device_type_has_its_own_switch_and_default(reference_device):
    with autocast("cpu"):
        assert (product(), product(reference_device)) == (bfloat16, float32)
        with autocast(reference_device):
            assert (product(), product(reference_device)) == (bfloat16, float16)
    with autocast("meta", bfloat16):
        assert (product(), product("meta")) == (float32, bfloat16)


def test_blocks_nest_and_restore_even_after_an_error():
    with pytest.raises(KeyError), autocast("cpu", float16):
        with autocast("cpu", enabled=False):
            assert (product(), rushlight.is_autocast_enabled("cpu")) == (float32, False)
            with autocast("cpu"):  # the dtype is inherited
                assert product() is float16
        assert product() is rushlight.get_autocast_dtype("cpu") is float16
        raise KeyError
    assert state.local.state is state.DEFAULT
    assert rushlight.get_autocast_cpu_dtype() is bfloat16


def test_a_decorated_function_may_recurse_and_other_threads_are_left_alone():
    seen = []

    @autocast("cpu")
    def recurse(depth):
        other = threading.Thread(target=lambda: seen.append(product()))
        other.start()
        other.join()
        return recurse(depth - 1) if depth else product()

    assert (recurse(1), product(), seen) == (bfloat16, float32, [float32] * 2)


def test_the_setters_work_without_a_block():
    rushlight.set_autocast_enabled("cpu", True)
    try:
        assert product() is bfloat16
        assert rushlight.is_autocast_cpu_enabled() and not rushlight.is_autocast_enabled()
    finally:
        rushlight.set_autocast_enabled("cpu", False)
    assert state.local.state is state.DEFAULT


@pytest.mark.parametrize(
    ("args", "reason"), [(("absent",), "not installed"), (("cpu", float32), "can lower to")]
)
def test_what_cannot_be_cast_is_disabled_with_a_warning(args, reason):
    with pytest.warns(UserWarning, match=reason), autocast(*args):
        assert product() is float32 and not rushlight.is_autocast_enabled(args[0])
    autocast(*args, enabled=False)


def test_bad_arguments_are_refused_and_change_nothing():
    with pytest.raises(ValueError, match="device_type"):
        autocast(rushlight.device("cpu"))
    with pytest.raises(RuntimeError, match="not a name"):
        amp.is_autocast_available("?")
    with pytest.raises(TypeError, match="dtype"), autocast("cpu", "half", enabled=False):
        pass
    assert state.local.state is state.DEFAULT


def test_the_policy_of_other_devices(reference_device):
    x = rushlight.ones(1, 1, 2, 2, device=reference_device)
    with autocast(reference_device):
        low = F.conv2d(x, x)
        assert low.dtype is F.conv_transpose2d(x, x).dtype is float16
        assert low.exp().dtype is low.sum().dtype is F.interpolate(low, 2).dtype is float32
        assert low.sum(dtype=float16).dtype is low.clone().exp_().dtype is float16
        assert low.view(1).dot(x.sum().view(1)).dtype is float32
        with pytest.raises(RuntimeError, match="with_logits"):
            F.binary_cross_entropy(x, x)


def cast_of(tensor):
    """The node that cast a weight."""
    return tensor.mm(tensor).grad_fn.next_functions[0][0]


def test_a_weight_is_cast_once_in_a_block():
    w = weight()
    with autocast("cpu"):
        first = cast_of(w)
        with autocast("cpu", enabled=False):
            pass
        assert cast_of(w) is first
        for _ in range(2):
            w.mm(w).sum().backward()
        with autocast("cpu", float16):
            assert w.mm(w).dtype is float16
    assert w.grad.dtype is float32 and w.grad.tolist() == [[8, 8], [8, 8]]
    with autocast("cpu"):
        assert cast_of(w) is not first
    with autocast("cpu", cache_enabled=False):
        assert cast_of(w) is not cast_of(w)


def double_in_backward(w):
    other = weight()
    other.register_hook(lambda grad: w.data.mul_(2))
    other.sum().backward()


@pytest.mark.parametrize(
    "double",
    [
        rushlight.no_grad()(lambda w: w.mul_(2)),
        lambda w: w.data.mul_(2),
        lambda w: w.data.view(-1).copy_(w.data.view(-1) * 2),
        lambda w: setattr(w, "data", w.data * 2),
        lambda w: rushlight.add(w.data, 1, out=w.data),
        autocast("cpu", enabled=False)(lambda w: w.data.mul_(2)),
        double_in_backward,
    ],
)
def test_a_cached_weight_does_not_go_stale(double):
    w = weight()
    with autocast("cpu"):
        assert w.mm(w)[0, 0] == 2
        double(w)
        assert w.mm(w)[0, 0] == 8


@pytest.mark.parametrize("mode", [rushlight.no_grad, rushlight.inference_mode])
def test_a_cast_made_without_a_gradient_is_not_used_with_one(mode):
    w = weight()
    with autocast("cpu"):
        with mode():
            w.mm(w)
        w.mm(w).sum().backward()
    assert w.grad.tolist() == [[4, 4], [4, 4]]


def test_a_backward_pass_is_not_cast():
    w = rushlight.full((2, 2), 1 + 2**-12, requires_grad=True)
    loss = w.mm(w).sum()
    with autocast("cpu"):
        loss.backward()
    assert w.grad[0, 0] == 4 + 2**-10


@pytest.mark.parametrize(("cast_inputs", "expected"), [(None, float16), (float32, float32)])
def test_a_custom_backward_runs_as_its_forward_did(cast_inputs, expected):
    seen = []

    class Twice(Function):
        @staticmethod
        @amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x, extras):
            seen.extend([x.dtype, extras["all"][0].dtype, product()])
            return x * 2

        @staticmethod
        @amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(product())
            return grad * 2, None

    w = weight()
    with autocast("cpu", float16):
        result = Twice.apply(w.half(), {"all": [w.detach().half()]})
    result.sum().backward()
    assert seen == [expected] * 4 and w.grad.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_is_recomputed_under_the_same_autocast(use_reentrant):
    w, seen = weight(), []

    def square(x):
        seen.append((product(), rushlight.get_autocast_dtype("cpu")))
        return x.mm(x)

    with autocast("cpu", float16):
        result = checkpoint(square, w, use_reentrant=use_reentrant)
    result.sum().backward()
    assert seen == [(float16, float16)] * 2 and w.grad.tolist() == [[4, 4], [4, 4]]
    assert state.local.state is state.DEFAULT


def test_transforms_see_the_same_dtypes():
    x = rushlight.ones(3, 2, 2)
    with autocast("cpu"):
        assert rushlight.vmap(F.prelu)(x, x[:, 0]).dtype is bfloat16
        assert rushlight.vmap(F.mse_loss)(x.bfloat16(), x.bfloat16()).dtype is float32
        gradients = rushlight.func.grad(lambda m: m.mm(m).sum())(x[0])
    assert gradients.dtype is float32 and gradients.tolist() == [[4, 4], [4, 4]]
