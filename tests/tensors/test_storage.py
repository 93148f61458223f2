"""Storages: their bytes, mapping files, and sharing them between tensors and processes."""

import copy
import multiprocessing
import os
import pickle
import struct
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import rushlight as rl


def test_a_storage_is_a_sequence_of_bytes(device):
    storage = rl.UntypedStorage([1, 2, 3], device=device)
    twins = storage.clone(), copy.deepcopy(storage), pickle.loads(pickle.dumps(storage))
    storage[-1], storage[:1] = 9, 7
    assert (storage.tolist(), storage[1], len(storage), storage.cpu()[2]) == ([7, 2, 9], 2, 3, 9)
    assert [(twin.tolist(), twin.device) for twin in twins] == [([1, 2, 3], storage.device)] * 3
    assert storage.resize_(5).tolist()[:3] == [7, 2, 9] and storage.fill_(1).tolist() == [1] * 5
    with pytest.raises(IndexError):
        storage[5]
    with pytest.raises(RuntimeError, match="can only grow"):
        storage.resize_(0)
    with pytest.raises(RuntimeError, match="cannot copy 3 bytes to 5"):
        storage.copy_(twins[0])


@pytest.mark.parametrize("shared", [False, True])
def test_writes_reach_a_mapped_file_only_if_it_is_shared(tmp_path, shared):
    (path := tmp_path / "x").write_bytes(b"abcd")
    descriptors = len(os.listdir("/dev/fd"))
    part = rl.UntypedStorage.from_file(path, shared, 4)[1:3]
    assert len(os.listdir("/dev/fd")) == descriptors
    rl.asarray(part, dtype=rl.uint8)[0] = ord("x")
    assert bytes(part.tolist()) == b"xc" and part.is_shared() == shared
    assert path.read_bytes() == (b"axcd" if shared else b"abcd")


def test_a_file_must_hold_what_is_mapped(tmp_path):
    with pytest.raises(RuntimeError, match="No such file"):
        rl.UntypedStorage.from_file(tmp_path / "x", False, 4)
    assert rl.FloatStorage.from_file(tmp_path / "x", True, 2).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="has 8 bytes, not 9"):
        rl.UntypedStorage.from_file(tmp_path / "x", False, 9)


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16])
def test_memory_that_is_misaligned_computes_correctly(tmp_path, dtype):
    values = np.arange(1600).reshape(40, 40) % 3
    (path := tmp_path / "x").write_bytes(b"." + rl.tensor(values, dtype=dtype).numpy().tobytes())
    storage = rl.UntypedStorage.from_file(path, nbytes=path.stat().st_size)[1:]
    x = rl.asarray(storage, dtype=rl.uint8).view(dtype).view(40, 40)
    assert x.data_ptr() % 2 and (x @ x).tolist() == (values @ values).tolist()
    assert x.add_(x).tolist() == (2 * values).tolist()


def test_set_makes_a_view_and_grows_the_storage(device):
    base = rl.tensor([0, 1, 2, 3], device=device)
    x = base.new_empty(0).set_(base.untyped_storage(), 1, (2,), (2,))
    base[3] = 9
    assert x.tolist() == [1, 9] and x.set_(base[1:]).is_set_to(base[1:])
    assert x.set_(base.storage(), 2, (2, 2))[0].tolist() == [2, 9] and len(base.storage()) == 6
    assert x.set_().shape == (0,) and base.tolist() == [0, 1, 2, 9]
    with pytest.raises(RuntimeError, match="negative"):
        x.set_(base.storage(), -1, (1,))
    with pytest.raises(RuntimeError, match="cannot take memory"):
        x.set_(rl.zeros(2, device=device))
    with pytest.raises(RuntimeError, match="requires grad"):
        rl.zeros(2, requires_grad=True).set_()


def test_typed_storages_read_elements():
    storage = rl.ShortStorage.from_buffer(struct.pack(">3h", 1, -2, 3), "big")
    rl.ShortTensor(storage)[0] = 5
    assert (list(storage), storage[1], storage.nbytes()) == ([5, -2, 3], -2, 6)
    assert isinstance(storage, rl.ShortStorage) and not isinstance(storage, rl.FloatStorage)
    assert rl.is_storage(storage) and not rl.is_storage(rl.ones(1))
    assert repr(rl.FloatStorage([1])) == (
        " 1.0\n[torch.storage.TypedStorage(dtype=torch.float32, device=cpu) of size 1]"
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_shared_memory_is_seen_across_a_fork():
    x = rl.tensor([1, 2, 3], dtype=rl.uint8)
    view = x[1:]
    assert not x.is_shared() and x.share_memory_() is x and view.is_shared()
    child = multiprocessing.get_context("fork").Process(target=view.numpy().fill, args=(7,))
    child.start()
    child.join()
    assert x.tolist() == [1, 7, 7] and not copy.deepcopy(x).is_shared()


def test_shared_memory_is_sent_to_a_process_and_not_copied(tmp_path):
    mapped = rl.asarray(rl.UntypedStorage.from_file(tmp_path / "x", True, 12)[4:])
    for x in (rl.zeros(2).share_memory_(), mapped):
        pickle.loads(ForkingPickler.dumps(x))[1] = 5
        pickle.loads(pickle.dumps(x))[0] = 5
        assert x.tolist() == [0, 5]


def test_only_cpu_memory_is_shared(reference_device):
    with pytest.raises(RuntimeError, match="only CPU memory"):
        rl.zeros(1, device=reference_device).share_memory_()
