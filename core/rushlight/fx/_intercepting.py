"""Handing a tracer its thread's uses of Tensor's methods and properties.

``__torch_function__`` does not see the methods of a plain tensor that are written out, such as
indexing and ``to``, nor its shape. So the class's members are replaced for as long as any thread
traces. Outside a trace this costs nothing.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.ops._forms import LazyMethod
from rushlight.tensors.tensor import Tensor

#: Takes the member's name, the member as a function, and the call's arguments and keywords.
Handler = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

PROPERTIES = frozenset({"shape", "ndim", "dtype", "nbytes", "data", "T", "mT", "H", "mH", "real"})
#: What the name of a property is followed by when it is assigned to.
SETTER = "="
_LEFT_ALONE = ("__hash__", "__reduce_ex__", "__array_wrap__")


class _Current(threading.local):
    handler: Handler | None = None


_current = _Current()
_lock = threading.Lock()
_originals: dict[str, Any] = {}
_tracers: list[None] = []


def _offering(name: str, member: Any) -> Callable[..., Any]:
    def offer(*args: Any, **kwargs: Any) -> Any:
        nonlocal member
        if isinstance(member, LazyMethod):
            member = _originals[name] = member._make()
        if (handler := _current.handler) is None:
            return member(*args, **kwargs)
        return handler(name, member, args, kwargs)

    offer.__name__ = offer.__qualname__ = name
    return offer


def _install() -> None:
    for name, member in list(vars(Tensor).items()):
        if name in PROPERTIES:
            setter = member.fset and _offering(name + SETTER, member.fset)
            replacement: Any = property(_offering(name, member.fget), setter)
        elif inspect.isfunction(member) or isinstance(member, LazyMethod):
            if name in _LEFT_ALONE or (name[0] == "_" and not name.endswith("__")):
                continue
            replacement = _offering(name, member)
        else:
            continue
        _originals[name] = member
        setattr(Tensor, name, replacement)


@contextmanager
def handled_by(handler: Handler | None) -> Iterator[None]:
    """Within ``intercepting``, change this thread's handler. With None, members act as usual."""
    previous, _current.handler = _current.handler, handler
    try:
        yield
    finally:
        _current.handler = previous


@contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    with _lock:
        if not _tracers:
            _install()
        _tracers.append(None)
    try:
        with handled_by(handler):
            yield
    finally:
        with _lock:
            _tracers.pop()
            while not _tracers and _originals:
                setattr(Tensor, *_originals.popitem())


def method_name(function: Any) -> str | None:
    """The name under which Tensor has this function, if it does."""
    name = getattr(function, "__name__", "")
    return name if vars(Tensor).get(name) is function else None
