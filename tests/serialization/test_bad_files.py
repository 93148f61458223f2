"""``load`` refuses what it must and says why, and a ``save`` that fails loses nothing."""

import argparse
import collections
import contextlib
import gzip
import io
import os
import pickle
import struct
import threading
import zipfile

import numpy as np
import pytest

import rushlight as rl
from rushlight import serialization
from rushlight._utils import _rebuild_from_type_v2, _rebuild_tensor_v2


def written(write, *args, **options):
    file = io.BytesIO()
    write(file, *args, **options)
    return file.getvalue()


def saved(obj, **options):
    return written(lambda file: rl.save(obj, file, **options))


def archive(records, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as made:
        for name, data in records.items():
            made.writestr(f"x/{name}", data)
    return file.getvalue()


def load(data, **options):
    return rl.load(io.BytesIO(data), **options)


class Call:
    """Pickles as a call, and then whatever else ``__reduce__`` may ask for."""

    def __init__(self, function, *args, state=None, items=None):
        self.parts = function, args, state, None, items and iter(items)

    def __reduce__(self):
        return self.parts


def rebuilt(offset, size, stride, **more):
    return Call(_rebuild_tensor_v2, rl.zeros(4).storage(), offset, size, stride, False, {}, **more)


def with_state(state, rebuild=None):
    function, args = (rebuild or rebuilt(0, (4,), (1,))).parts[:2]
    return Call(_rebuild_from_type_v2, function, rl.Tensor, args, state)


BLANK = np.empty(0).__reduce__()
FORBIDDEN = {
    "a function": lambda: Call(print, "ran"),
    "getattr": lambda: Call(getattr, rl.Tensor, "add"),
    "a sized bytearray": lambda: Call(bytearray, 10**12),
    "a sized tensor": lambda: Call(rl.Tensor, 10**12),
    "a sized storage": lambda: Call(rl.UntypedStorage, 10**12),
    "a sized typed storage": lambda: Call(rl.FloatStorage, 10**12),
    "a call by proxy": lambda: with_state({}, Call(bytearray, 10**12)),
    "an endless set": lambda: Call(set, rl.zeros(1).expand(10**12)),
    "endless pairs": lambda: Call(collections.OrderedDict, [rl.zeros(1).expand(10**12)]),
    "another codec": lambda: Call(bytearray, "a", "punycode"),
    "many copies": lambda: [Call(bytearray, text) for text in [bytes(1 << 16)] * 100],
    "a tensor's slot": lambda: rebuilt(0, (4,), (1,), state=(None, {"_offset": 10**9})),
    "a slot as an attribute": lambda: with_state({"_offset": 10**9}),
    "a property": lambda: with_state({"data": rl.ones(1)}),
    "a tensor's gradient": lambda: with_state({"_grad": 1}),
    "a tensor's items": lambda: rebuilt(0, (4,), (1,), items=[(0, 1)]),
    "a device's slot": lambda: Call(rl.device, "cpu", state=(None, {"_type": "x"})),
    "a method": lambda: Call(collections.OrderedDict, state={"items": set}),
    "an array of objects": lambda: np.array([None]),
    "an array of records": lambda: np.zeros(1, "f4,f4"),
    "a sized array": lambda: Call(np.ndarray, (10**12,)),
    "a sized blank array": lambda: Call(BLANK[0], np.ndarray, (10**12,), b"b"),
    "a short array": lambda: Call(BLANK[0], *BLANK[1], state=(1, (9,), np.dtype("f"), False, b"")),
    "a dtype's flags": lambda: Call(
        np.dtype, "f8", False, True, state=(3, "<", *[None] * 3, 8, 8, 63)
    ),
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("case", FORBIDDEN)
def test_a_file_cannot_call_change_or_allocate_what_it_likes(case, zipped, capsys):
    with pytest.raises(pickle.UnpicklingError, match="weights_only=True does not allow"):
        load(saved(FORBIDDEN[case](), _use_new_zipfile_serialization=zipped))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "body",
    [
        b"ctorch\nfloat32\n}Vitemsize\nK\1sb",
        b"ctorch\nTensor\nN}Vadd\nK\1s\x86b",
        b"ctorch._utils\n_rebuild_parameter\n}Vx\nK\1sb",
        b"ctorch\nTensor\n)\x81",
        b"(ibuiltins\nset\n",
        b"Vtorch\nVTensor.add\n\x93",
        b"})" + b"\x85" * 500_000 + b"Ns",
        b"})" + b"2\x86" * 100 + b"Ns",
    ],
    ids=lambda body: repr(body[:30]),
)
def test_opcodes_that_no_checkpoint_needs_are_refused(body):
    with pytest.raises(pickle.UnpicklingError, match="weights_only=True does not allow"):
        load(archive({"data.pkl": b"\x80\4" + body + b"."}))


@pytest.mark.parametrize("opcode", [pickle.BYTEARRAY8, pickle.BINBYTES8, pickle.FRAME])
def test_a_length_in_a_pickle_allocates_nothing(opcode):
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        load(archive({"data.pkl": b"\x80\5" + opcode + struct.pack("<Q", 1 << 50)}))


@pytest.mark.parametrize(
    "layout",
    [(0, (5,), (1,)), (1, (4,), (1,)), (0, (2,), (-1,)), (-1, (1,), (1,)), (0, (2, 2), (1,))],
)
def test_a_tensor_must_lie_within_its_bytes(layout):
    with pytest.raises(RuntimeError, match=r"out of bounds|negative"):
        load(saved(rebuilt(*layout)))


def test_sizes_that_a_file_claims_are_checked_against_its_bytes():
    pickled = zipfile.ZipFile(io.BytesIO(saved(rl.zeros(77)))).read("archive/data.pkl")
    packed = bytearray(archive({"data.pkl": pickled, "data/0": bytes(308)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", packed, packed.rindex(b"PK\1\2") + 24, 4_000_000_000)
    legacy = saved(rl.zeros(77), _use_new_zipfile_serialization=False)
    for data in (
        archive({"data.pkl": pickled, "data/0": bytes(8)}),
        packed,
        legacy.replace(b"KMNt", b"\x8a\6\0\0\0\0\0\1Nt"),
    ):
        with pytest.raises(RuntimeError, match=r"corrupted.*claim"):
            load(data)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cut_anywhere_says_so(zipped):
    data = saved({"x": rl.tensor([1, 2, 3])}, _use_new_zipfile_serialization=zipped)
    for size in range(1, len(data)):
        with pytest.raises(RuntimeError, match="truncated"):
            load(data[:size])
    with pytest.raises(EOFError, match="is empty"):
        load(b"")


def test_a_changed_byte_is_reported_or_harmless():
    data = saved(rl.tensor([1, 2, 3]))
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 0x81
        with contextlib.suppress(RuntimeError, pickle.UnpicklingError):
            assert load(changed).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (struct.pack("<Q", 0x280) + b'{"x":{}}', "safetensors"),
        (written(np.save, [1]), "NumPy array"),
        (written(np.savez, x=[1]), "NumPy archive"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (gzip.compress(b""), "gzip"),
        (b'{"error": 404}', "JSON"),
        (pickle.dumps({}), "plain pickle"),
        (archive({"data.pkl": "", "constants.pkl": ""}), "TorchScript"),
        (archive({"readme": ""}), "other zip"),
        (b"hello", "no known kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_named(data, kind):
    with pytest.raises((pickle.UnpicklingError, RuntimeError), match=kind):
        load(data, weights_only=False)


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}])
def test_globals_are_listed_and_can_be_allowed(options):
    data = saved([argparse.Namespace(rate=rl.ones(())), argparse.FileType], **options)
    unsafe = serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
    assert unsafe == ["argparse.FileType", "argparse.Namespace"]
    serialization.add_safe_globals([argparse.Namespace])
    try:
        with serialization.safe_globals([argparse.Namespace, (int, "argparse.FileType")]):
            assert load(data) == [argparse.Namespace(rate=1), int]
        assert serialization.get_safe_globals() == [argparse.Namespace]
    finally:
        serialization.clear_safe_globals()
    with pytest.raises(pickle.UnpicklingError, match=r"add_safe_globals\(\[Namespace\]\)"):
        load(data)


def test_only_weights_only_false_runs_code(monkeypatch):
    data = saved(Call(abs, -1))
    assert load(data, weights_only=False) == 1
    with pytest.raises(RuntimeError, match="pass weights_only=False"):
        load(data, pickle_module=pickle)
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(pickle.UnpicklingError):
        load(data, weights_only=False)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "x.pt"
    rl.save(1, path)
    with pytest.raises(TypeError, match="cannot pickle"):
        rl.save(threading.Lock(), path)
    with pytest.raises(NotImplementedError, match="holds no data"):  # half way through the file
        rl.save([rl.ones(2), rl.UntypedStorage(4, device="meta")], path)
    assert rl.load(path) == 1 and os.listdir(tmp_path) == ["x.pt"]
    with pytest.raises(RuntimeError, match="does not exist"):
        rl.save(1, tmp_path / "absent" / "x.pt")


def test_saving_keeps_links_modes_pipes_and_open_descriptors(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    rl.save(1, link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640 and rl.load(target) == 1
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        rl.save(2, pipe)
        assert pipe.is_fifo() and load(reader.read()) == 2
    with target.open("r+b") as file:
        rl.save(3, f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert rl.load(file) == 3


def test_what_is_neither_a_path_nor_a_binary_file_is_named(tmp_path):
    rl.save(rl.ones(2), path := tmp_path / "x.pt")
    with pytest.raises(ValueError, match="BytesIO"):
        rl.load(path.read_bytes())
    with pytest.raises(RuntimeError, match="path is empty"):
        rl.save(1, "")
    for use in (rl.load, lambda file: rl.save(1, file)):
        with open(path, "r+") as text, pytest.raises(TypeError, match="binary mode"):
            use(text)


def test_a_directory_that_claims_an_unknown_version_is_damage():
    data = bytearray(saved(1))
    data[data.index(b"PK\x01\x02") + 6] = 255
    with pytest.raises(RuntimeError, match="corrupted: zip file version"):
        load(data)
