"""Pickles, DLPack and the states of generators."""

import copy
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight.utils.dlpack import to_dlpack


def test_a_pickle_keeps_sharing_classes_attributes_and_the_device(device):
    base = rl.nn.Parameter(rl.arange(6.0, device=device).bfloat16())
    base.note, base.grad = "kept", rl.ones_like(base)
    whole, part = pickle.loads(pickle.dumps([base, base.detach().view(2, 3).t()[1:]]))
    part.neg_()
    assert type(whole) is rl.nn.Parameter and whole.requires_grad and whole.grad is None
    assert (whole.tolist(), whole.note, whole.device) == (
        [0, -1, -2, 3, -4, -5],
        "kept",
        base.device,
    )


def test_empty_and_meta_tensors_pickle_and_copy():
    for x in (rl.empty(0, 3), rl.empty(2**40, device="meta"), rl.ones(3, dtype=rl.bool)):
        for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
            assert (twin.shape, twin.dtype, twin.device) == (x.shape, x.dtype, x.device)


class Wrapper(rl.Tensor):
    __slots__ = ("inner",)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return op(args[0].inner, *args[1:], **kwargs or {})


def test_a_wrapper_subclass_pickles_with_its_slots_and_attributes():
    x = rl.Tensor._make_wrapper_subclass(Wrapper, (3,), dtype=rl.int64)
    x.inner, x.note = rl.arange(3), "kept"
    twin = pickle.loads(pickle.dumps(x))
    assert (type(twin), twin.shape, twin.dtype, twin.note) == (Wrapper, (3,), rl.int64, "kept")
    assert twin.neg().tolist() == [0, -1, -2]


def test_a_pickle_that_claims_more_than_it_holds_is_refused():
    rebuild, parts, _ = rl.ones(4).__reduce_ex__(4)
    with pytest.raises(RuntimeError, match="out of bounds"):
        rebuild(*parts[:4], (5,), *parts[5:])


def test_the_first_format_of_pickle_opens():
    saved = pickle.loads((Path(__file__).parent / "formats" / "pickle_v1.pkl").read_bytes())
    saved["view"].neg_()
    assert saved["weight"].tolist() == [[0, -1, 2], [3, -4, 5]] and saved["weight"].requires_grad
    assert (saved["flags"].tolist(), saved["size"], saved["dtype"]) == ([True], (2, 3), rl.bfloat16)
    resumed = rl.Generator().manual_seed(7)
    rl.rand(1, generator=resumed)
    assert rl.rand(3, generator=saved["generator"]).equal(rl.rand(3, generator=resumed))


def test_dlpack_shares_strided_memory_both_ways_and_keeps_it_alive():
    x = rl.zeros(300, 40)
    array = np.from_dlpack(x[1:, ::2].t())
    back = rl.from_dlpack(array)
    x[1, 4] = 5
    assert back[2, 0].item() == array[2, 0] == 5
    del x, array
    gc.collect()
    assert rl.ones(300, 40).all() and back.sum().item() == 5
    assert rl.from_dlpack(back, copy=True).data_ptr() != back.data_ptr()


@pytest.mark.parametrize("dtype", [rl.bool, rl.int16, rl.float16, rl.bfloat16])
def test_a_capsule_keeps_the_dtype_is_writable_and_is_used_once(dtype):
    x = rl.zeros(3, dtype=dtype)
    capsule = to_dlpack(x)
    assert rl.from_dlpack(capsule).fill_(1).dtype is rl.from_dlpack(x).dtype is dtype
    assert x.tolist() == [1] * 3
    with pytest.raises(RuntimeError, match="unused"):
        rl.from_dlpack(capsule)


def test_dlpack_refuses_what_it_cannot_share(reference_device):
    for x in (rl.ones(1, requires_grad=True), rl.ones(1, device=reference_device)):
        with pytest.raises(BufferError):
            np.from_dlpack(x)


def test_a_state_replays_the_stream():
    rl.randn(3)
    state, twin = rl.get_rng_state(), rl.default_generator.clone_state()
    with rl.random.fork_rng():
        first = rl.randn(5)
    assert first.equal(rl.randn(5)) and first.equal(rl.randn(5, generator=twin))
    rl.set_rng_state(state)
    assert first.equal(rl.randn(5))
    with pytest.raises(RuntimeError, match="5056 bytes"):
        rl.set_rng_state(rl.zeros(5056, dtype=rl.uint8))


def test_an_array_is_as_writable_through_dlpack_as_it_was():
    rl.from_dlpack(array := np.zeros(2)).add_(1)
    assert array.tolist() == [1, 1]
    shared = rl.from_dlpack(np.frombuffer(bytes(8), np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        shared.add_(1)
