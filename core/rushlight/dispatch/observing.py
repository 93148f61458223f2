"""Seeing dispatch: the keys that each call passes, and all that is registered for an operator."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import OBSERVE, DispatchKey, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, find, redispatch
from rushlight.dispatch.state import local
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor

_ONLY = frozenset({OBSERVE})


class _Log(threading.local):
    def __init__(self) -> None:
        self.file: TextIO | None = None
        self.calls: list[tuple[str, list[str]]] = []  # those of one outermost call, with their keys
        self.running: list[list[str]] = []


_log = _Log()


@contextmanager
def trace_dispatch(file: TextIO | None = None) -> Iterator[None]:
    """Print each operator that this thread calls, with the keys that it passes.

    The calls that one makes in turn are indented under it. The default file is standard output.
    """
    outer, was_on = _log.file, OBSERVE in local.state.included
    _log.file, local.state = file, local.state.including(_ONLY)
    try:
        yield
    finally:
        _log.file, local.state = outer, local.state if was_on else local.state.without(_ONLY)


def _brief(value: Any) -> str:
    if isinstance(value, Tensor):
        return repr(value._impl)
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else repr(value)


@OBSERVE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    below = redispatch(op, keys, args)

    def run(*args: Any) -> Any:
        positional, keywords = op.as_called(args)
        shown = [*map(_brief, positional), *[f"{k}={_brief(x)}" for k, x in keywords.items()]]
        passed: list[str] = []
        indent = "  " * len(_log.running)
        _log.calls.append((f"{indent}{op.qualified_name}({', '.join(shown)})", passed))
        _log.running.append(passed)
        try:
            return below(*args)
        finally:
            _log.running.pop()
            if not _log.running:
                calls, _log.calls = _log.calls, []
                for call, names in calls:
                    print(f"{call}: {' > '.join(names)}", file=_log.file or sys.stdout)

    return run


def _noting(key: DispatchKey, plan: Plan) -> Plan:
    def run(*args: Any) -> Any:
        if _log.running:
            _log.running[-1].append(key.name)
        return plan(*args)

    return run


Operator.observe = staticmethod(_noting)


def describe_operator(name: str) -> str:
    """An operator's schema, what the core knows of it, and its kernel on each loaded device."""
    op = find(name)
    if op.derivative is not None:
        autograd = (
            f"formulas for {', '.join(op.derivative.inputs)}"
            if op.derivative.inputs
            else "constant"
        )
    else:
        autograd = (
            "through its decomposition, so no kernel for it runs while recording"
            if op.decomposition
            else "none"
        )
    is_core = op.namespace in ("aten", "prims")
    rows = {
        "shape rule": "yes" if op.shape_rule else "no",
        "decomposition": "yes" if op.decomposition else "no",
        "Batched": "a rule" if op.vmap else "built in" if is_core else "none of its own",
        "Autograd": autograd,
        **{key.name: "a kernel of its own" for key in op.kernels},
        **dict.fromkeys(op.library_kernels, "a library's kernel"),
    }
    for backend in device_types.values():
        if isinstance(backend, Backend):
            rows[backend.name] = ", else ".join(dict(backend.sources(op))) or "nothing"
    return "\n".join(
        [str(op.schema), *[f"  {label + ':':17}{text}" for label, text in rows.items()]]
    )
