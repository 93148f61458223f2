"""``script``: ``compile`` under TorchScript's name, which keeps Python's control flow."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import rushlight
from rushlight.dispatch.keys import EXPORT
from rushlight.dispatch.state import local
from rushlight.nn.modules.module import Module

_Value = TypeVar("_Value")


class ScriptModule(Module):
    """The base of traced modules, and one that older models name. It is an ordinary module."""


class ScriptFunction:
    """A class that programs test for. A scripted function is a plain one."""


def refuse_to_save(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        "save: a module or a function runs Python code, scripted or not, which no file holds; save "
        "the result of jit.trace, or the state_dict"
    )


def _compiling(function: Callable[..., Any]) -> Any:
    """Libraries script their functions at import, so the compiler waits for the first call."""
    compiled = functools.cache(lambda: rushlight.compile(function))

    @functools.wraps(function)
    def scripted(*args: Any, **kwargs: Any) -> Any:
        return (function if EXPORT in local.state.included else compiled())(*args, **kwargs)

    vars(scripted)["save"] = refuse_to_save
    return scripted


def script(obj: _Value, optimize: bool | None = None, example_inputs: Any = None) -> _Value:
    """A function or a module whose calls go through ``compile``. A class is returned as it is.

    The module has the class, the attributes and the tensors of the original. Any Python can be
    scripted, and none can be saved. ``optimize`` and ``example_inputs`` are hints.
    """
    if isinstance(obj, Module):
        module = copy.copy(obj)
        module._compiled_call_impl = _compiling(module._call_impl)
        if not hasattr(module, "save"):
            vars(module)["save"] = refuse_to_save
        return cast(_Value, module)
    return _compiling(obj) if inspect.isroutine(obj) else obj
