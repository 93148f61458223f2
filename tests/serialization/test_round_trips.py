"""What is saved comes back, on the device that is asked for; and old files go on opening."""

import gc
import gzip
import io
import pickle
import pickletools
import struct
import tracemalloc
import types
import weakref
import zipfile
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight.serialization import _archive, _reading, safe_globals
from rushlight.tensors import dtypes, storage

both_formats = pytest.mark.parametrize("zipped", [True, False])


def saved(obj, zipped=True, **options):
    file = io.BytesIO()
    rl.save(obj, file, _use_new_zipfile_serialization=zipped, **options)
    file.seek(0)
    return file


def repacked(file, compression=zipfile.ZIP_STORED, change=lambda name, data: data):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    result.seek(0)
    return result


class Tagged(rl.Tensor):
    __slots__ = ("slot",)


class Stateful(rl.Tensor):
    def __getstate__(self):
        return [self.value]

    def __setstate__(self, state):
        self.value = state[0] + 1


class Wrapper(rl.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


@pytest.mark.parametrize("name", ["rushlight_v1", "pytorch_2_13", "pytorch_2_13_legacy"])
def test_files_that_were_written_before_open(name):
    held = rl.load(Path(__file__).parent / "formats" / f"{name}.pt")
    held["view"].neg_()
    assert held["state"]["weight"].tolist() == [[0, -1, -2], [3, -4, -5]]
    assert held["state"]._metadata[""] == {"version": 1}
    bias = held["bias"]
    assert type(bias) is rl.nn.Parameter and bias.requires_grad and bias.note == "kept"
    assert bias.tolist() == [-1, 1] and bias.data_ptr() == held["state"]["bias"].data_ptr()
    assert (held["half"].tolist(), held["half"].dtype) == ([1.5, -2], rl.bfloat16)
    assert (held["flags"].tolist(), held["count"].item()) == ([True, False], 2**40)
    assert held["meta"].is_meta and held["meta"].shape == (4, 5)
    assert held["plain"] == [(2, 3), rl.int8, rl.device("cuda:1"), {1, 2}, b"\xff", 1j, None]
    assert type(held["plain"][0]) is rl.Size


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_every_dtype_and_plain_data_come_back_on_their_device(device, zipped, protocol):
    tensors = [rl.tensor([[0, 1], [1, 1]], dtype=dtype, device=device) for dtype in dtypes.REAL]
    tensors += [rl.empty(0, 3, device=device), rl.tensor(2.0, device=device).expand(3)]
    plain = [b"", bytearray(b"a"), frozenset({1}), rl.strided, rl.channels_last, "é" * 70_000]
    file = saved((tensors, plain, rl.uint16), zipped, pickle_protocol=protocol)
    back, plain_back, dtype = rl.load(file)
    assert plain_back == plain and dtype is rl.uint16
    for x, y in zip(tensors, back, strict=True):
        assert (x.tolist(), x.dtype, x.stride()) == (y.tolist(), y.dtype, y.stride())
        assert y.device == x.device


@both_formats
def test_one_storage_is_shared_by_views_of_different_dtypes(zipped):
    base = rl.tensor([1.0, 2.0])
    floats, bits, raw = rl.load(saved([base, base.view(rl.int32), base.untyped_storage()], zipped))
    bits[0] = 0
    assert floats.tolist() == [0, 2] and raw.data_ptr() == floats.data_ptr()


@both_formats
def test_a_storage_crosses_in_pieces(device, zipped, monkeypatch):
    monkeypatch.setattr(storage, "PIECE_BYTES", 16)
    monkeypatch.setattr(_reading, "PIECE_BYTES", 16)
    values = list(range(11))
    assert rl.load(saved(rl.tensor(values, device=device), zipped)).tolist() == values


def test_subclasses_keep_their_class_and_state():
    tagged = rl.Tensor._make_subclass(Tagged, rl.tensor([1.0]), True)
    stateful, wrapper = rl.tensor([2]).as_subclass(Stateful), Wrapper._make_wrapper_subclass
    wrapper = wrapper(Wrapper, (3,))
    tagged.slot, tagged.note, stateful.value, wrapper.inner = 1, rl.tensor(5), 1, rl.tensor([7.0])
    with safe_globals([Tagged, Stateful, Wrapper]):
        a, b, c = rl.load(saved([tagged, stateful, wrapper]))
        assert rl.load(saved(wrapper), map_location="meta").device.type == "meta"
    assert (type(a), a.slot, a.note.item(), a.is_leaf, a.requires_grad) == (Tagged, 1, 5, 1, 1)
    assert (type(b), b.value, type(c), c.shape, c.inner.item()) == (Stateful, 2, Wrapper, (3,), 7)


@both_formats
@pytest.mark.parametrize("pickler", [pickle.Pickler, pickle._Pickler])
def test_a_whole_module_and_its_optimizer_stay_tied(zipped, pickler):
    model = rl.nn.Sequential(rl.nn.Linear(2, 2), rl.nn.Linear(2, 2))
    model[1].weight, model.functions = model[0].weight, [rl.tanh, rl.nn.functional.relu]
    model.functions.append(rl.Tensor.add)
    module = types.SimpleNamespace(Pickler=pickler, Unpickler=pickle._Unpickler)
    file = saved([model, rl.optim.SGD(model.parameters(), 0.5)], zipped, pickle_module=module)
    assert b"rushlight" not in file.getvalue()
    back, optimizer = rl.load(file, pickle_module=module, weights_only=False)
    assert back[0].weight is back[1].weight is optimizer.param_groups[0]["params"][0]
    assert back[0].weight.tolist() == model[0].weight.tolist()
    assert back.functions == model.functions


def test_a_module_loads_safely_once_its_classes_are_allowed():
    with safe_globals([rl.nn.Linear]):
        assert rl.load(saved(rl.nn.Linear(2, 3))).weight.shape == (3, 2)


@both_formats
def test_every_form_of_map_location(reference_device, zipped):
    x = rl.tensor([1.0, 2.0], device=reference_device)
    name = str(x.device)
    for map_location, expected in [
        ("cpu", "cpu"),
        (rl.device("cpu"), "cpu"),
        ({name: "cpu"}, "cpu"),
        ({"cpu": "meta"}, name),
        (lambda storage, location: storage, "cpu"),
        (lambda storage, location: storage.to(device=location), name),
        (lambda storage, location: None, name),
    ]:
        back = rl.load(saved(x, zipped), map_location)
        assert (str(back.device), back.tolist()) == (expected, [1, 2])
    assert [t.is_meta for t in rl.load(saved([x, x.cpu()], zipped), "meta")] == [True, True]
    with pytest.raises(TypeError, match="map_location must"):
        rl.load(saved(x, zipped), 0)


def test_a_device_that_is_absent_is_named_with_the_way_out():
    def moved(name, data):
        return data.replace(b"\3\0\0\0cpu", b"\10\0\0\0absent:0")

    data = repacked(saved(rl.tensor([3])), change=moved).getvalue()
    with pytest.raises(RuntimeError, match=r"on absent:0.*pass map_location='cpu'"):
        rl.load(io.BytesIO(data))
    assert rl.load(io.BytesIO(data), "cpu").tolist() == [3]


def test_a_mapped_file_is_aligned_private_and_may_be_saved_over(tmp_path):
    path = tmp_path / "x.pt"
    rl.save([rl.tensor([1], dtype=rl.int8), rl.tensor([2.0, 3.0]), rl.empty(0)], path)
    first, second, _ = rl.load(path, mmap=True)
    assert first.data_ptr() % 64 == second.data_ptr() % 64 == 0
    assert not second.untyped_storage().resizable()
    second[0] = 9
    assert rl.load(path)[1].tolist() == [2, 3]
    rl.save(second, path)
    assert rl.load(path).tolist() == second.tolist() == [9, 3] and first.item() == 1
    with pytest.raises(ValueError, match="mmap needs a path"):
        rl.load(saved(1), mmap=True)


def test_records_with_wide_sizes_are_aligned_too(tmp_path, monkeypatch):
    monkeypatch.setattr(_archive, "_WIDE_FROM", 1)
    rl.save([rl.tensor([1]), rl.tensor([2])], tmp_path / "x.pt")
    back = rl.load(tmp_path / "x.pt", mmap=True)
    assert [(x.item(), x.data_ptr() % 64) for x in back] == [(1, 0), (2, 0)]


def test_a_compressed_archive_and_the_other_byte_order_are_read():
    def swapped(name, data):
        return {"archive/byteorder": b"big", "archive/data/0": struct.pack(">2f", 1, 2)}.get(
            name, data
        )

    file = repacked(saved(rl.zeros(2)), zipfile.ZIP_DEFLATED, swapped)
    assert rl.load(file).tolist() == [1, 2]


def test_file_objects_need_not_be_plain_or_at_their_start(tmp_path):
    with gzip.open(tmp_path / "x.gz", "wb") as file:
        file.write(b"header")
        rl.save(rl.tensor([4]), file)
    with gzip.open(tmp_path / "x.gz") as file:
        file.read(6)
        assert rl.load(file).tolist() == [4]
    parts = []
    rl.save(rl.tensor([4]), types.SimpleNamespace(write=lambda data: parts.append(bytes(data))))
    assert b"".join(parts) == saved(rl.tensor([4])).getvalue()
    two = io.BytesIO(saved(1, zipped=False).getvalue() + saved(2, zipped=False).getvalue())
    assert (rl.load(two), rl.load(two)) == (1, 2)


def test_the_pickle_is_well_formed_at_protocols_with_frames():
    data = zipfile.ZipFile(saved(rl.int8, pickle_protocol=4)).read("archive/data.pkl")
    listing = [(opcode.name, arg) for opcode, arg, _ in pickletools.genops(data)]
    assert listing[1:3] == [("FRAME", len(data) - 11), ("GLOBAL", "torch int8")]


@both_formats
def test_neither_direction_holds_a_second_copy(tmp_path, zipped):
    x = rl.from_numpy(np.ones(1 << 22, np.uint8))
    tracemalloc.start()
    try:
        rl.save(x, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
        rl.load(tmp_path / "x.pt")
        assert tracemalloc.get_traced_memory()[1] < x.nbytes * 1.5
    finally:
        tracemalloc.stop()


@both_formats
@pytest.mark.parametrize("weights_only", [True, False])
def test_no_cycle_keeps_the_memory_alive(zipped, weights_only):
    gc.disable()
    try:
        x = rl.tensor([1.0])
        file, original = saved(x, zipped), weakref.ref(x.untyped_storage())
        del x
        loaded = weakref.ref(rl.load(file, weights_only=weights_only).untyped_storage())
        assert original() is loaded() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_numbers_load_without_trust(protocol):
    table = np.arange(6.0).reshape(2, 3)
    arrays = [table, table.T, table[:, ::2] > 1, table.astype(">i2"), np.ones(0), np.float32(1.5)]
    arrays.append(np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2))
    for loaded, array in zip(rl.load(saved(arrays, pickle_protocol=protocol)), arrays, strict=True):
        assert type(loaded) is type(array) and loaded.dtype.name == array.dtype.name
        np.testing.assert_array_equal(loaded, array)
