"""TorchScript's interface: ``trace``, ``script``, and the marks and questions."""

import builtins
import contextlib
import importlib
import typing
from collections.abc import Iterator
from typing import Any, Final, TypeVar

from rushlight.dispatch.keys import EXPORT
from rushlight.dispatch.state import local
from rushlight.jit import annotations as annotations
from rushlight.jit._script import ScriptFunction, ScriptModule, script

if typing.TYPE_CHECKING:
    from rushlight.jit._trace import (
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


def _load(name: str) -> Any:
    """Libraries import this package for its marks, so the tracer waits for its first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._trace"), name)


if not typing.TYPE_CHECKING:
    __getattr__ = _load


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
    return EXPORT in local.state.included


@contextlib.contextmanager
def fuser(name: str) -> Iterator[None]:
    """A hint: it chooses among TorchScript's fusers, and rushlight has one."""
    if name not in ("fuser0", "fuser1", "fuser2", "fuser3", "none"):
        raise ValueError(f"fuser: expected 'none' or one of 'fuser0' to 'fuser3', got {name!r}")
    yield
