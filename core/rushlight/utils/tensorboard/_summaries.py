"""Tensors as NumPy arrays, and the summaries that tensorboardX builds otherwise or not at all."""

from __future__ import annotations

import importlib
import io
import wave
from typing import Any

import numpy as np
from tensorboardX import summary, utils
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from tensorboardX.proto.summary_pb2 import Summary

from rushlight import Tensor, bfloat16

# By NumPy's dtype: TensorBoard's, and the field that holds it.
_FIELDS = {
    "float64": ("DT_DOUBLE", "double_val"),
    "float32": ("DT_FLOAT", "float_val"),
    "float16": ("DT_FLOAT", "float_val"),
    "int64": ("DT_INT64", "int64_val"),
    "bool": ("DT_BOOL", "bool_val"),
    **{name: (f"DT_{name.upper()}", "int_val") for name in ("int32", "int16", "int8", "uint8")},
}


def array(value: Any) -> Any:
    """A tensor from any device, a number, or a list of either, as an array. None stays None."""
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype is bfloat16 else value).numpy()
    if isinstance(value, list | tuple):
        return np.array([array(each) for each in value])
    return None if value is None else np.asarray(value)


def number(value: Any) -> float:
    values = array(value)
    if values is None or values.size != 1:
        found = None if values is None else f"the shape {values.shape}"
        raise AssertionError(f"SummaryWriter: expected one number, got {found}")
    return float(values.item())


def pixels(images: Any) -> Any:
    """Bytes as they are, and other numbers from the range [0, 1]."""
    values = array(images)
    if values.dtype == np.uint8:
        return values
    return (np.nan_to_num(values.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)


def tensor(values: Any, plugin: str) -> Any:
    if values.dtype.name not in _FIELDS:
        raise ValueError(f"SummaryWriter: cannot write a tensor of {values.dtype}")
    dtype, field = _FIELDS[values.dtype.name]
    shape = {"dim": [{"size": size} for size in values.shape]}
    content = {"dtype": dtype, "tensor_shape": shape, field: values.reshape(-1).tolist()}
    metadata = {"plugin_data": {"plugin_name": plugin}}
    return Summary(value=[{"tensor": content, "metadata": metadata}])


def audio(sound: Any, sample_rate: int) -> Any:
    samples = np.atleast_1d(array(sound).squeeze())
    if samples.ndim != 1:
        raise AssertionError(f"add_audio: expected one channel, got the shape {samples.shape}")
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        writer.writeframes((samples.astype(float).clip(-1, 1) * 32767).astype(np.int16).tobytes())
    content = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
    encoded = {"encoded_audio_string": file.getvalue(), "content_type": "audio/wav"}
    return Summary(value=[{"audio": content | encoded}])


def video(clips: Any, fps: float) -> Any:
    """A GIF of the clips ``(N, T, C, H, W)``, side by side."""
    image = importlib.import_module("PIL.Image")
    grids = [utils.convert_to_HWC(frame, "NCHW") for frame in pixels(clips).swapaxes(0, 1)]
    first, *rest = map(image.fromarray, grids)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    content = dict(zip(("height", "width", "colorspace"), grids[0].shape, strict=True))
    return Summary(value=[{"image": {**content, "encoded_image_string": file.getvalue()}}])


def hparams(values: dict[str, Any], metrics: dict[str, Any], domains: dict[str, Any]) -> list[Any]:
    """The experiment, and the start and the end of its session."""
    plain = {
        name: value if isinstance(value, str | bool | None) else _hparam(name, value)
        for name, value in values.items()
    }
    experiment, *session = summary.hparams(plain, metrics)
    plugin = experiment.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(plugin.content)
    for info in content.experiment.hparam_infos:
        if info.name in domains:
            info.domain_discrete.extend(domains[info.name])
    plugin.content = content.SerializeToString()
    return [experiment, *session]


def _hparam(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.number | Tensor):
        raise ValueError(
            f"add_hparams: {name!r} must be a number, a bool or a string, "
            f"not {type(value).__name__}"
        )
    return number(value)
