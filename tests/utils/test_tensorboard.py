"""SummaryWriter, by reading back the events that it writes."""

import io
import struct
import wave

import numpy as np
import pytest

import rushlight

SummaryWriter = pytest.importorskip("rushlight.utils.tensorboard").SummaryWriter
from tensorboardX.proto.event_pb2 import Event  # noqa: E402
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData  # noqa: E402
from tensorboardX.record_writer import RecordWriter  # noqa: E402


def records(path):
    file = io.BytesIO(path.read_bytes())
    while header := file.read(12):
        yield file.read(struct.unpack("<QI", header)[0] + 4)[:-4]


def events(folder):
    paths = sorted(folder.glob("events.out.tfevents.*"))
    return [Event.FromString(record) for path in paths for record in records(path)]


def values(folder):
    return {value.tag: value for event in events(folder) for value in event.summary.value}


@pytest.fixture
def writer(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        yield writer


def test_scalars_from_any_device_can_be_read_at_once(writer, tmp_path, device):
    weight = rushlight.tensor([1.5], device=device, requires_grad=True)
    given = [weight * 2, weight.bfloat16(), np.float32(4), 5]
    for step, value in enumerate(given):
        writer.add_scalar("Loss (train)", value, rushlight.tensor(step), walltime=10.0)
    version, *rest = events(tmp_path)
    assert version.file_version == "brain.Event:2"
    assert [(each.step, each.summary.value[0].simple_value) for each in rest] == list(
        enumerate([3, 1.5, 4, 5])
    )
    assert {(each.wall_time, each.summary.value[0].tag) for each in rest} == {(10, "Loss (train)")}


def test_files_are_framed_as_tensorboardx_frames_them(writer, tmp_path):
    writer.add_text("note", "café")
    (path,) = tmp_path.iterdir()
    theirs = RecordWriter(str(tmp_path / "theirs"))
    for record in records(path):
        theirs.write(record)
    theirs.close()
    assert path.read_bytes() == (tmp_path / "theirs").read_bytes()
    assert values(tmp_path)["note/text_summary"].tensor.string_val == ["café".encode()]


def test_writers_in_one_folder_lose_nothing(writer, tmp_path):
    writer.add_scalar("first", 1)
    writer.close()
    writer.add_scalar("reopened", 2)
    writer.flush()
    with SummaryWriter(tmp_path, purge_step=7, filename_suffix=".x") as other:
        other.add_scalar("other", 3)
    assert set(values(tmp_path)) == {"first", "reopened", "other"}
    assert [each.step for each in events(tmp_path) if each.HasField("session_log")] == [7]
    assert len(list(tmp_path.glob("*.x"))) == 1


def test_summaries_hold_the_values_of_tensors(writer, tmp_path):
    x = rushlight.tensor([0.0, 0.25, 0.75, 1.0])
    writer.add_scalar("double", 0.1, new_style=True, double_precision=True)
    writer.add_tensor("tensor", rushlight.tensor([[1, 2, 3]]))
    writer.add_histogram("default", x)
    writer.add_histogram("halves", x, bins=2)
    writer.add_histogram_raw("raw", x.min(), x.max(), 4, x.sum(), 1.625, x, [1, 1, 1, 1])
    writer.add_audio("audio", x[None] * 2, sample_rate=8000)
    writer.add_pr_curve("curve", x > 0.5, x, num_thresholds=3)
    writer.add_pr_curve_raw("counted", *[x] * 6, num_thresholds=4)
    writer.add_mesh("mesh", x[:3].view(1, 1, 3))
    writer.add_custom_scalars_marginchart(["a", "b", "c"], title="bounds")
    writer.add_scalars("loss/all", {"train": x[1]})
    found = values(tmp_path)
    assert found["double"].tensor.double_val == [0.1]
    assert found["tensor"].tensor.int64_val == [1, 2, 3]
    assert [dim.size for dim in found["tensor"].tensor.tensor_shape.dim] == [1, 3]
    for histogram in (found[tag].histo for tag in ("default", "halves", "raw")):
        assert (histogram.max, histogram.sum, sum(histogram.bucket)) == (1, 2, 4)
    assert found["halves"].histo.bucket == [0, 2, 2]
    with wave.open(io.BytesIO(found["audio"].audio.encoded_audio_string)) as sound:
        assert sound.getframerate() == 8000
        assert np.frombuffer(sound.readframes(9), np.int16).tolist() == [0, 16383, 32767, 32767]
    assert found["curve"].tensor.float_val[:6] == [2, 2, 1, 2, 0, 0]
    assert found["counted"].tensor.float_val == x.tolist() * 6
    assert found["mesh_1"].tensor.float_val == [0, 0.25, 0.75]
    assert b"bounds" in found["custom_scalars__config__"].tensor.string_val[0]
    assert values(tmp_path / "loss_all_train")["loss/all"].simple_value == 0.25


def test_hparams_and_embeddings_get_folders(writer, tmp_path):
    settings = {"lr": rushlight.tensor(0.5), "kind": "sgd"}
    writer.add_hparams(settings, {"score": rushlight.tensor(2)}, {"kind": ["sgd", "adam"]}, "run")
    found = values(tmp_path / "run")
    experiment, start = (
        HParamsPluginData.FromString(found[f"_hparams_/{tag}"].metadata.plugin_data.content)
        for tag in ("experiment", "session_start_info")
    )
    assert list(experiment.experiment.hparam_infos[1].domain_discrete) == ["sgd", "adam"]
    assert start.session_start_info.hparams["lr"].number_value == 0.5
    assert found["score"].simple_value == 2

    writer.add_embedding(rushlight.eye(2), rushlight.tensor([7, 8]), global_step=3)
    assert np.loadtxt(tmp_path / "00003/default/tensors.tsv").tolist() == [[1, 0], [0, 1]]
    assert (tmp_path / "00003/default/metadata.tsv").read_text() == "7\n8\n"
    assert "00003/default/tensors.tsv" in (tmp_path / "projector_config.pbtxt").read_text()


def test_images_are_clipped_and_tiled(writer, tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    x = rushlight.tensor([[[-1.0, 0.5], [1.0, 2.0]]])
    writer.add_image("one", x)
    writer.add_images("two", [x, x])
    writer.add_video("clip", rushlight.stack([x, -x])[None])
    writer.add_image_with_boxes("box", rushlight.zeros(3, 8, 8), rushlight.tensor([[1, 1, 6, 6]]))
    found = {
        tag: pillow.open(io.BytesIO(value.image.encoded_image_string))
        for tag, value in values(tmp_path).items()
    }
    assert np.array(found["one"])[..., 0].tolist() == [[0, 127], [255, 255]]
    assert (found["two"].size, found["clip"].n_frames) == ((4, 2), 2)
    assert found["box"].getpixel((1, 3)) == (255, 0, 0)


def test_what_cannot_work_is_refused(writer):
    with pytest.raises(NotImplementedError, match="TorchScript"):
        writer.add_graph(None)
    with pytest.raises(AssertionError, match=r"one number, got the shape \(2,\)"):
        writer.add_scalar("loss", rushlight.ones(2))
    with pytest.raises(ValueError, match="'sizes' must be a number"):
        writer.add_hparams({"sizes": [1, 2]}, {})


def test_the_import_names_what_is_missing_and_leaves_pytorch_out(run_python):
    code = """
        import sys
        sys.modules["tensorboardX"] = None
        try:
            import rushlight.utils.tensorboard
        except ImportError as error:
            print(error)
        del sys.modules["tensorboardX"]
        import rushlight.utils.tensorboard
        print("torch" in sys.modules)
    """
    assert run_python(code).endswith("pip install tensorboardX\nFalse")
