"""How the core has a compiled function run what it has deferred, before that would show."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.dispatch.keys import CAPTURE
from rushlight.dispatch.state import local

ONLY = frozenset({CAPTURE})
_Result = TypeVar("_Result")


class _Current(threading.local):
    capture: Any = None  # of the compiled function that this thread is in


current = _Current()


def flush() -> None:
    """Run all that this thread has deferred. It does not count as a graph break."""
    if current.capture is not None:
        current.capture.flush()


def eagerly(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Flush, and make a call of which nothing is deferred. It may change other modes for good."""
    if (outer := current.capture) is None:
        return function(*args, **kwargs)
    if is_capturing := CAPTURE in local.state.included:
        outer.flush()
        local.state = local.state.without(ONLY)
    try:
        current.capture = None
        return function(*args, **kwargs)
    finally:
        current.capture = outer
        if is_capturing:
            local.state = local.state.including(ONLY)
