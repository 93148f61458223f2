"""What saving and loading do with programs and files that are wrong."""

import io
import json
import zipfile

import pytest

import rushlight
from rushlight import jit, nn


@pytest.fixture(scope="module")
def saved():
    return jit.trace(nn.Linear(2, 2), rushlight.ones(2)).save_to_buffer()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def checkpoint(value):
    rushlight.save(value, file := io.BytesIO())
    return file.getvalue()


def edited(saved, change=lambda description: None, **members):
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        description, weights = json.loads(archive.read("program.json")), archive.read("weights.pt")
    change(description)
    whole = {"program.json": json.dumps(description), "weights.pt": members.get("weights", weights)}
    return io.BytesIO(zipped(whole))


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (checkpoint({"a": 1}), "a checkpoint, with no graph"),
        (zipped({"m/data.pkl": "", "m/constants.pkl": ""}), "TorchScript archive"),
        (zipped({"m/archive_format": "pt2"}), "that PyTorch exported"),
    ],
    ids=range(5),
)
def test_a_file_of_another_kind_is_named(content, kind):
    with pytest.raises(RuntimeError, match=f"is not a saved program: it is .*{kind}"):
        jit.load(io.BytesIO(content))


def test_load_points_to_the_loader_of_programs(saved):
    with pytest.raises(RuntimeError, match=r"read it with jit\.load"):
        rushlight.load(io.BytesIO(saved))


def test_damage_anywhere_is_reported_or_harmless(saved):
    x = rushlight.ones(2)
    expected = jit.load(io.BytesIO(saved))(x)
    for at in range(1, len(saved), 7):
        with pytest.raises(RuntimeError, match="load: the file"):
            jit.load(io.BytesIO(saved[:at]))
        try:
            module = jit.load(io.BytesIO(saved[:at] + bytes([saved[at] ^ 0x41]) + saved[at + 1 :]))
        except RuntimeError as error:
            assert "load: the file" in str(error)
        else:
            assert module(x).equal(expected)


def test_a_later_version_asks_for_a_later_release(saved):
    with pytest.raises(RuntimeError, match=r"version 99 .* install rushlight 9\.0"):
        jit.load(edited(saved, lambda d: d.update(version=99, writer="9.0")))


def last_node(entry):
    return lambda description: description["methods"]["forward"]["nodes"].__setitem__(-1, entry)


@pytest.mark.parametrize(
    "name",
    [
        "save",
        "python.eval",
        "Tensor.apply_",
        "Tensor.__class__",
        "ops.prims.neg.default",
        "ops.no.op",
    ],
)
def test_only_the_vocabulary_can_be_called(saved, name):
    with pytest.raises(RuntimeError, match="not a registered public operator"):
        jit.load(edited(saved, last_node({"call": name, "args": [{"node": 0}]})))


@pytest.mark.parametrize(
    "change",
    [
        last_node({"call": "python.getattr", "args": [{"node": 0}, "__class__"]}),
        last_node({"call": "ops.aten.neg.default", "args": []}),
        last_node({"call": "ops.aten.neg.default", "args": [{"node": 99}]}),
        last_node({"call": "Tensor.to", "args": [{"node": 0}], "kwargs": {"a=print(),b": 1}}),
        last_node({"input": "x=print()"}),
        last_node({"input": "another"}),
        last_node({"tensor": "_function"}),
        lambda d: d["tensors"].update({"__class__.x": ["buffer", 0]}),
        lambda d: d["weights"][0].update(shape=[3, 3]),
        lambda d: d["methods"]["forward"].update(results=[]),
        lambda d: d.update(methods={}),
        lambda d: d.pop("tensors"),
    ],
)
def test_a_description_that_is_untrue_is_refused(saved, change):
    with pytest.raises(RuntimeError, match="corrupted"):
        jit.load(edited(saved, change))


def test_the_weights_can_run_no_code(saved):
    with pytest.raises(RuntimeError, match=r"corrupted.*other than tensors"):
        jit.load(edited(saved, weights=checkpoint([print, print])))


def test_a_custom_operator_is_saved_by_name():
    @rushlight.library.custom_op("saved::twice", mutates_args=())
    def twice(x: rushlight.Tensor) -> rushlight.Tensor:
        return rushlight.from_numpy(x.numpy() * 2)

    content = jit.trace(twice, rushlight.ones(2)).save_to_buffer()
    assert b"ops.saved.twice.default" in content
    assert jit.load(io.BytesIO(content))(rushlight.ones(3)).tolist() == [2, 2, 2]


def test_a_private_operator_is_not_saved_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "model.pt").write_bytes(b"old")
    with pytest.raises(RuntimeError, match="not a public operator"):
        jit.trace(rushlight.ops.prims.neg, rushlight.ones(2)).save(path)
    assert path.read_bytes() == b"old"
