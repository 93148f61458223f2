"""``compile`` and its companions. Nothing is captured: a compiled function runs eagerly."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.nn.modules.module import Module

__all__ = [
    *("allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin"),
    *("disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "reset"),
]

_Function = TypeVar("_Function")


class _OptimizedModule(Module):
    """Stands for ``_orig_mod``, whose name is therefore in front of every key of the state."""

    _orig_mod: Module

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add_module("_orig_mod", module)
        vars(self)["training"] = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def _inner(self, name: str) -> Module | None:
        """The module, if the attribute is its own and not this wrapper's."""
        is_own = name == "_orig_mod" or name in vars(self) or hasattr(type(self), name)
        return None if is_own else vars(self).get("_modules", {}).get("_orig_mod")

    def __getattr__(self, name: str) -> Any:
        inner = self._inner(name)
        return super().__getattr__(name) if inner is None else getattr(inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if (inner := self._inner(name)) is None:
            super().__setattr__(name, value)
        else:
            setattr(inner, name, value)

    def _get_name(self) -> str:
        return "OptimizedModule"


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """The function or module, which runs eagerly, as a warning says. It can be a decorator."""
    if not isinstance(backend, str):
        raise NotImplementedError("compile: no graph is captured, so a backend would get none")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if disable:
        return model
    warnings.warn("compile: rushlight has no graph compiler, so this runs eagerly", stacklevel=2)
    return _OptimizedModule(model) if isinstance(model, Module) else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Mark a function that must run eagerly, as all do."""
    return allow_in_graph if fn is None else fn


def allow_in_graph(fn: _Function) -> _Function:
    """A mark that only a tracer would read."""
    return fn


def is_compiling() -> bool:
    """Whether the caller is being traced, which it never is."""
    return False


def reset() -> None:
    """Forget what has been compiled, which is nothing."""


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_exporting = is_compiling
cudagraph_mark_step_begin = reset
