"""Files of version 1 keep opening. Neither file beside this one may ever be written again.

The model has a convolution, batch norm, resampling, attention, tied weights, a counter, a constant,
guards, and structured inputs and results.
"""

import math
from pathlib import Path

import pytest

import rushlight
from rushlight.export import _vocabulary

HERE = Path(__file__).parent


def test_a_file_of_version_1_gives_what_its_model_gave(device):
    extra = {"note": ""}
    model = rushlight.jit.load(HERE / "version_1.zip", map_location=device, _extra_files=extra)
    image = rushlight.arange(4.0, device=device).view(1, 1, 2, 2) / 4
    tokens = rushlight.tensor([[0, 1, 2]], device=device)
    result = model(image, {"tokens": tokens}, 0.5)
    expected = [-math.inf, 8.234252, 4.391262, -1.173481]
    assert result["out"].logits[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert result["out"].best.item() == 1 and result["length"] == 3 and len(result["halves"]) == 2
    assert model.calls.item() == 1 and model.head.weight is model.embed.weight
    assert extra == {"note": b"version 1"}
    with pytest.raises(RuntimeError, match="does not fit"):
        model(image, {"tokens": tokens[:, :1]}, 0.5)


def test_all_that_version_1_could_call_is_still_there():
    def is_there(name):
        if (method := name.removeprefix("Tensor.")) != name:
            return method in _vocabulary.METHODS and hasattr(rushlight.Tensor, method)
        return callable(_vocabulary.target_of(name))

    names = (HERE / "version_1_names.txt").read_text().split()
    assert [name for name in names if not is_there(name)] == []
