"""Sharing device memory by DLPack and by the CUDA array interface."""

import gc
import types

import numpy as np
import pytest

import rushlight as rl


def foreign(tensor, **changes):
    """Another library's array, over a tensor's memory."""
    described = tensor.__cuda_array_interface__ | changes
    return types.SimpleNamespace(__cuda_array_interface__=described, owner=tensor)


WAYS = {"dlpack": rl.from_dlpack, "interface": lambda x: rl.as_tensor(foreign(x))}


@pytest.mark.parametrize("way", WAYS)
def test_a_strided_view_is_shared_and_kept_alive(way):
    x = rl.arange(12.0, device="cuda").view(3, 4).t()[1:]
    y = WAYS[way](x)
    assert (y.device, y.data_ptr(), y.stride()) == (x.device, x.data_ptr(), x.stride())
    y += 1
    assert x[0].tolist() == [2, 6, 10]
    del x
    gc.collect()
    rl.zeros(12, device="cuda")
    assert y[0].tolist() == [2, 6, 10]


@pytest.mark.parametrize("way", WAYS)
def test_work_on_another_stream_is_waited_for(way):
    with rl.cuda.Stream():
        y = WAYS[way](rl.ones(5, device="cuda") * 3)
    assert y.tolist() == [3] * 5


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_no_dimensions_and_no_elements(way, shape):
    x = rl.ones(shape, device="cuda")
    rl.testing.assert_close(WAYS[way](x), x)


@pytest.mark.parametrize("dtype", [rl.bool, rl.int8, rl.float16, rl.bfloat16])
def test_dlpack_keeps_the_dtype(dtype):
    x = rl.arange(3, device="cuda").to(dtype)
    assert x.__dlpack_device__() == (2, 0)
    rl.testing.assert_close(rl.from_dlpack(x.__dlpack__()), x)


def test_the_interface_is_in_bytes_and_only_on_the_device():
    x = rl.zeros(2, 3, dtype=rl.int16, device="cuda")
    expected = {"shape": (2, 3), "strides": (6, 2), "typestr": "<i2", "version": 3}
    assert x.__cuda_array_interface__ == expected | {"data": (x.data_ptr(), False)}
    assert rl.as_tensor(foreign(x, strides=None)).stride() == (3, 1)
    assert rl.tensor(foreign(x)).data_ptr() != x.data_ptr()
    assert not hasattr(x.cpu(), "__cuda_array_interface__")


def test_numpy_gets_a_copy_only_by_asking_for_one():
    x = rl.arange(3, device="cuda")
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)


def test_what_cannot_be_shared_is_refused():
    x, host = rl.zeros(4, device="cuda"), np.zeros(4, np.float32)
    with pytest.raises(TypeError, match="read-only"):
        rl.as_tensor(foreign(x, data=(x.data_ptr(), True)))
    with pytest.raises(BufferError, match="non-negative"):
        rl.as_tensor(foreign(x, strides=(-4,)))
    with pytest.raises(BufferError, match="not in a GPU's memory"):
        rl.as_tensor(foreign(x, data=(host.ctypes.data, False)))
    with pytest.raises(RuntimeError, match="detach"):
        foreign(x.requires_grad_())
