"""Tensors, streams and the current device, with two GPUs."""

import threading

import pytest

import rushlight as rl
from rushlight import cuda

pytestmark = pytest.mark.skipif(cuda.device_count() < 2, reason="there is one GPU")


def test_operators_run_where_their_operands_are():
    x = rl.arange(20_000.0, device="cuda:1") % 2
    results = x.sum(), x.cumsum(0)[-1], x @ x, x.sort().values[10_000:].sum(), x[x > 0].sum()
    assert [(str(each.device), each.item()) for each in results] == [("cuda:1", 10_000)] * 5
    assert cuda.current_device() == 0


def test_the_current_device_decides_what_cuda_means_in_this_thread():
    def places():
        x = rl.ones(2)
        made = rl.ones(2, device="cuda"), rl.ones_like(x, device="cuda"), x.cuda(), x.to("cuda")
        return {each.device.index for each in (*made, rl.randn(2, device="cuda"))}

    seen = [places()]
    with cuda.device(1):
        seen.append(places())
        (thread := threading.Thread(target=lambda: seen.append(places()))).start()
        thread.join()
    assert [*seen, places()] == [{0}, {1}, {0}, {0}]


def test_values_and_gradients_cross_between_devices():
    x = rl.arange(6.0, device="cuda:0", requires_grad=True)
    y = (x * 2).view(2, 3)[:, ::2].to("cuda:1", rl.float64)
    (y * y).sum().backward()
    assert y.tolist() == [[0, 4], [6, 10]] and x.grad.tolist() == [0, 0, 16, 24, 0, 40]


def test_operands_on_two_devices_and_a_device_too_many_are_refused():
    with pytest.raises(RuntimeError, match=r"cuda:0.*cuda:1"):
        rl.ones(2, device="cuda:0") + rl.ones(2, device="cuda:1")
    with pytest.raises(RuntimeError, match="there is no device"):
        cuda.set_device(cuda.device_count())


def test_a_stream_brings_its_device_with_it():
    with cuda.Stream(1) as stream:
        x = rl.ones(3, device="cuda") * 2
    cuda.current_stream(1).wait_stream(stream)
    assert (cuda.current_device(), x.device.index, x.tolist()) == (0, 1, [2, 2, 2])


def test_memory_is_counted_and_shared_by_device():
    x = rl.zeros(1 << 20, device="cuda:1")
    assert cuda.memory_allocated(1) >= x.nbytes
    assert rl.from_dlpack(x).device == x.device
