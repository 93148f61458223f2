"""``compile``: run a function's Python on every call, and its tensor work as fused graphs.

=====================  ====================================================================
``_routing``           which operators are deferred, at the Capture key
``_capture``           recording them along ``_steps``, a tree of traces, as ``_pending``
``_cache``             finding or making what runs a segment, from one of the ``_backends``
``_tracing``           its functional graph, through ``_decomposition`` and ``_staging``
``_aot``               the backward of each of its ``_regions``, and the ``_partition``
``_codegen``           ``_fusion``, lowering to ``_kernels``, and planning ``_buffers``
``_program``           running that; ``_replay`` runs the steps eagerly instead
``_profit``            whether all that pays
``_explain``           showing all of it
=====================  ====================================================================
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.compiler import _backends, _routing  # noqa: F401  (that implements the layer)
from rushlight.compiler._cache import Cache
from rushlight.compiler._capture import Capture
from rushlight.compiler._module import OptimizedModule
from rushlight.dispatch.deferral import ONLY, current, eagerly
from rushlight.dispatch.keys import EXPORT
from rushlight.dispatch.state import local
from rushlight.nn.modules.module import Module
from rushlight.random import _mapping

__all__ = [
    *("allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin"),
    *("disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends", "reset"),
]

_Function = TypeVar("_Function")
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


def _capturing(function: Callable[..., Any], cache: Cache) -> Any:
    _caches.add(cache)
    idle = Capture(cache)  # records nothing, and only marks the call as compiled
    idle.is_suspended = True

    @functools.wraps(function, updated=() if isinstance(function, Module) else ("__dict__",))
    def compiled(*args: Any, **kwargs: Any) -> Any:
        # It may be part of another compiled function; or of a transform, which defers nothing.
        if current.capture is not None or _mapping.mark is not None:
            return function(*args, **kwargs)
        if cache.is_optional and not cache.account.should_capture():
            try:
                current.capture = idle
                return function(*args, **kwargs)
            finally:
                current.capture = None
        capture = Capture(cache)
        try:
            current.capture, local.state = capture, local.state.including(ONLY)
            return function(*args, **kwargs)
        finally:  # the function may have changed other modes for good
            current.capture = None
            local.state = local.state.without(ONLY)
            capture.flush()

    return compiled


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
    """A function or module that gives the same results, with its operators fused.

    It can be a decorator, and can hold a whole training step. With ``fullgraph``, a graph break is
    an error. ``backend`` is one of ``list_backends()``, or a function from an ``fx.GraphModule``
    and example inputs to a function. ``dynamic``, ``mode`` and ``options`` are only hints.
    """
    if not callable(backend) and backend not in _backends.NAMES:
        raise RuntimeError(
            f"compile: backend must be a function or in {_backends.NAMES}, got {backend!r}"
        )
    if mode is not None and (mode not in _MODES or options is not None):
        raise RuntimeError(f"compile: give options, or else a mode in {_MODES}; got {mode!r}")
    chosen = {"fullgraph": fullgraph, "backend": backend}
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, backend=backend, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if disable:
        return model
    is_module = isinstance(model, Module)
    compiled = _capturing(operator.call if is_module else model, Cache(backend, fullgraph))
    compiled._compile_options = chosen
    return OptimizedModule(model, compiled) if is_module else compiled


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Make a function run eagerly, with all that it calls. To call it is a graph break.

    Without ``recursive``, only its own Python is kept from the compiler, as all Python is.
    """
    if not recursive:
        return allow_in_graph if fn is None else fn
    if fn is None:
        return functools.partial(disable, reason=reason)
    if isinstance(fn, type):
        fn.__call__ = disable(fn.__call__, reason=reason)  # type: ignore[method-assign]
        return fn

    @functools.wraps(fn, updated=() if isinstance(fn, Module) else ("__dict__",))
    def eager(*args: Any, **kwargs: Any) -> Any:
        if current.capture is not None:
            current.capture.interrupt(reason or "a function that is marked with disable is called")
        return eagerly(fn, *args, **kwargs)

    return eager


def reset() -> None:
    """Forget every trace, and all that was compiled from them. Machine code stays cached."""
    for cache in list(_caches):
        cache.clear()


def is_compiling() -> bool:
    """Whether this thread is within a compiled function."""
    return current.capture is not None


def is_exporting() -> bool:
    """Whether ``export`` or ``jit.trace`` is recording this thread."""
    return EXPORT in local.state.included


def list_backends() -> list[str]:
    """The whole compiler, all of it but fusion, and none of it; under PyTorch's names."""
    return list(_backends.NAMES)


def allow_in_graph(fn: _Function) -> _Function:
    """The function itself. Any Python can run within a compiled function, and runs every time."""
    return fn


def cudagraph_mark_step_begin() -> None:
    """Nothing: no call's results share memory with another's."""


assume_constant_result, is_dynamo_compiling = allow_in_graph, is_compiling
