"""Utilities, under PyTorch's names. Each module loads on first use."""

import importlib
from types import ModuleType

from rushlight.utils._swapping import swap_tensors as swap_tensors

_SUBMODULES = (
    *("_python_dispatch", "_pytree", "checkpoint", "cpp_extension", "data", "dlpack", "hooks"),
    *("_device", "model_zoo", "tensorboard"),
)


def __getattr__(name: str) -> ModuleType:
    if name not in _SUBMODULES:
        raise AttributeError(f"module 'rushlight.utils' has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
