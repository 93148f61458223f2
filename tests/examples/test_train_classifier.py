"""How the example that trains a classifier reads its files. Its training is in tests/peer."""

import gzip
import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "train_classifier.py"
IMAGES = np.arange(64 * 4 * 5).reshape(64, 4, 5).astype(np.uint8)
LABELS = np.arange(64, dtype=np.uint8) % 10


def idx(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture
def folder(tmp_path):
    for name, array in {"images-idx3-ubyte": IMAGES, "labels-idx1-ubyte": LABELS}.items():
        (tmp_path / f"train-{name}").write_bytes(idx(array))
        (tmp_path / f"t10k-{name}.gz").write_bytes(gzip.compress(idx(array)))
    return tmp_path


def test_idx_files_are_read_gzipped_or_not(example, folder):
    for part in example["fashion"](folder)[:2]:
        images, labels = part.tensors
        np.testing.assert_allclose(images.numpy(), IMAGES[:, None] / 255, rtol=1e-6)
        assert labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-labels-idx1-ubyte", None, "found neither train-labels-idx1-ubyte"),
        ("train-labels-idx1-ubyte", b"<html></html>", "is not an idx file"),
        ("train-labels-idx1-ubyte", idx(LABELS)[:-1], "has 63 bytes"),
        ("train-labels-idx1-ubyte", idx(LABELS[1:]), "64 images but 63 labels"),
        ("train-labels-idx1-ubyte", idx(LABELS + 1), "the label 10"),
        ("train-images-idx3-ubyte", idx(IMAGES[:, :3]), "too small"),
        ("t10k-images-idx3-ubyte", idx(IMAGES[..., :4]), "differ in size"),
        ("t10k-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES))[:-20], "cannot read t10k-images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(example, folder, monkeypatch, capsys, name, content, message):
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(content)
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(folder)])
    with pytest.raises(SystemExit, match="2"):
        example["main"]()
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
