"""Diverse models of transformers give under ``rushlight run`` what they give under PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rushlight

PROGRAM = Path(__file__).with_name("architectures.py")


def test_outputs_gradients_and_generated_tokens_are_pytorchs(torch, tmp_path):
    pytest.importorskip("transformers")
    for name, launcher in (("theirs", []), ("ours", ["-m", "rushlight", "run"])):
        subprocess.run([sys.executable, *launcher, PROGRAM, tmp_path / name], check=True)
    ours, theirs = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("ours", "theirs"))
    assert "rushlight" in str(ours.pop("version")) and "rushlight" not in str(theirs.pop("version"))
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        # New embeddings have noise of 3e-5 standard deviations.
        margin = np.abs(expected).max() * (2e-4 if key.endswith("grown") else 1e-5)
        np.testing.assert_allclose(ours[key], expected, 1e-4, margin, err_msg=key, strict=True)


# Bicubic without antialiasing can differ by 1, as docs/compatibility.md says.
@pytest.mark.parametrize(
    ("mode", "antialias"), [("bilinear", False), ("bilinear", True), ("bicubic", True)]
)
@pytest.mark.parametrize("size", [(401, 603), (57, 91)])
def test_bytes_are_resized_to_the_very_pixels_that_pytorch_gives(torch, mode, antialias, size):
    image = np.random.default_rng(0).integers(256, size=(1, 3, 107, 160), dtype=np.uint8)
    ours, theirs = (
        t.nn.functional.interpolate(t.tensor(image), size, mode=mode, antialias=antialias).numpy()
        for t in (rushlight, torch)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)
