"""Where the core tells a running profile what it is doing. ``rushlight.profiler`` listens."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, Protocol

Kind = Literal["operator", "backward", "annotation", "planning", "jit"]

_NOTHING = nullcontext()


class Listener(Protocol):
    def span(self, name: str, kind: Kind) -> AbstractContextManager[object]: ...


class _Profiling(threading.local):
    #: Set while this thread is being recorded.
    listener: Listener | None = None


profiling = _Profiling()


def span(name: str, kind: Kind = "annotation") -> AbstractContextManager[object]:
    """A block that is an event in this thread's profile, if there is one."""
    listener = profiling.listener
    return _NOTHING if listener is None else listener.span(name, kind)
