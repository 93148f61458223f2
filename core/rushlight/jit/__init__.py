"""TorchScript's marks and questions. Scripted code runs as the Python that it is."""

import builtins
import contextlib
import typing
from collections.abc import Iterator
from typing import Any, Final, TypeVar

from rushlight.export._recorder import is_recording
from rushlight.jit import annotations as annotations
from rushlight.jit._trace import (
    ScriptModule,
    TracerWarning,
    TracingCheckError,
    freeze,
    load,
    save,
    trace,
    trace_module,
)

__all__ = [
    "Attribute",
    "Final",
    "ScriptFunction",
    "ScriptModule",
    "TracerWarning",
    "TracingCheckError",
    "annotate",
    "export",
    "freeze",
    "fuser",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "save",
    "script",
    "script_if_tracing",
    "trace",
    "trace_module",
    "unused",
]

_Value = TypeVar("_Value")


class ScriptFunction:
    """The class of compiled functions, of which there are none."""


def script(obj: _Value, optimize: bool | None = None, example_inputs: Any = None) -> _Value:
    """The function, class or module itself: it keeps its control flow, and runs eagerly."""
    return obj


def unused(fn: _Value) -> _Value:
    """A mark that only TorchScript's compiler would read."""
    return fn


export = interface = script_if_tracing = script_method = unused
_script_if_tracing = _overload = _overload_method = unused


def ignore(drop: Any = False) -> Any:
    """As ``unused``; it can also be called first, with no function."""
    return drop if callable(drop) else unused


def annotate(the_type: Any, the_value: _Value) -> _Value:
    return the_value


def Attribute(value: _Value, type: Any) -> _Value:
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """As the built-in, but it also looks into lists, tuples and dicts, as for ``List[Tensor]``."""
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, each) for each in target_type)
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if origin not in (list, tuple, dict):
        return isinstance(obj, parts) if origin else builtins.isinstance(obj, target_type)
    if not builtins.isinstance(obj, origin):
        return False
    if origin is dict:
        return all(isinstance(k, parts[0]) and isinstance(v, parts[1]) for k, v in obj.items())
    if origin is list or parts[1:] == (...,):
        parts = parts[:1] * len(obj)
    return len(obj) == len(parts) and all(map(isinstance, obj, parts))


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    """Whether ``trace`` or ``export`` is running the caller."""
    return is_recording()


@contextlib.contextmanager
def fuser(name: str) -> Iterator[None]:
    """A hint: it chooses among TorchScript's fusers, and rushlight has one."""
    if name not in ("fuser0", "fuser1", "fuser2", "fuser3", "none"):
        raise ValueError(f"fuser: expected 'none' or one of 'fuser0' to 'fuser3', got {name!r}")
    yield
