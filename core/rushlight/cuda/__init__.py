"""NVIDIA GPUs. This imports without their plugin, and then says that none is available."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from rushlight.accelerator import _namespace
from rushlight.compat import _placeholders
from rushlight.ops import legacy

_members = _namespace.members("cuda") | legacy.tensor_types("cuda")
globals().update(_members)
random = memory = sys.modules[__name__]  # PyTorch has these functions in both places
StreamContext = _members["stream"]

__all__ = ["get_device_capability", *_members]


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The major and the minor number of a device's compute capability."""
    properties: Any = _members["get_device_properties"](device)
    return properties.major, properties.minor


def __getattr__(name: str) -> Any:
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    if name in ("CUDAGraph", "graph"):
        return _placeholders.table()["cuda.graphs"][name]
    return _placeholders.submodule(__name__, name)
