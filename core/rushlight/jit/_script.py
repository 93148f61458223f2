"""``script``, which keeps Python's control flow."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.nn.modules.module import Module

_Value = TypeVar("_Value")


class ScriptModule(Module):
    """The base of traced modules, and one that older models name. It is an ordinary module."""


class ScriptFunction:
    """The class of compiled functions, of which there are none."""


def script(obj: _Value, optimize: bool | None = None, example_inputs: Any = None) -> _Value:
    """The function, class or module itself: it keeps its control flow, and runs eagerly."""
    return obj
