"""The functions that every device type has, for the CPU."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight.accelerator import _namespace

globals().update(_namespace.members("cpu"))
__all__ = list(_namespace.members("cpu"))


def __getattr__(name: str) -> Any:
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
