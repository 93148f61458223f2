"""Stand-ins for what a compiled function has not computed yet. Touching one runs the deferred work.

Both are the ordinary objects under another class, which intercepts what must not be seen early.
So no other code needs to know of them, and each keeps its identity when it becomes ordinary.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rushlight._locks import forksafe_lock
from rushlight.dispatch import overrides
from rushlight.tensors.storage import Storage
from rushlight.tensors.tensor import Tensor

#: Held to record an operator and to run a segment, since any thread may cause the latter.
lock = forksafe_lock()
#: The capture that watches each storage, by the storage's id.
watchers: dict[int, Any] = {}

_SLOTS = vars(Tensor)
_BUFFER = vars(Storage)["buffer"]


def _hidden(name: str) -> property:
    def get(self: Pending) -> Any:
        self._settle()
        return getattr(self, name)

    def put(self: Pending, value: Any) -> None:
        self._settle()
        setattr(self, name, value)

    return property(get, put)


def _settling(name: str) -> Callable[..., Any]:
    """For a method that depends on the tensor's class."""
    return lambda self, *args: _hidden(name).__get__(self)(*args)


class Pending(Tensor):
    """A result that has its description, and no memory or history yet."""

    __slots__ = ()
    __torch_function__ = overrides.disabled
    _settled_class = Tensor

    # The slots go by other names meanwhile. Two hold the capture, and the tensor's number in it.
    _capture: Any = _SLOTS["_storage"]
    _number: Any = _SLOTS["_offset"]
    _own_counter, _own_edge, _own_view = (_SLOTS[name] for name in ("_counter", "_edge", "_view"))
    _storage, _offset, _counter, _edge, _view = map(
        _hidden, ("_storage", "_offset", "_counter", "_edge", "_view")
    )
    __repr__, __copy__, __deepcopy__, __reduce_ex__ = map(
        _settling, ("__repr__", "__copy__", "__deepcopy__", "__reduce_ex__")
    )

    def _settle(self) -> None:
        with lock:
            if type(self) is Pending:
                self._capture.interrupt()

    def _requires_grad(self) -> bool:
        with lock:
            if type(self) is Pending:
                return bool(self._capture.step.tracked >> self._number & 1)
        return bool(self.requires_grad)

    requires_grad: Any = property(_requires_grad, _SLOTS["requires_grad"].fset)
    is_leaf: Any = property(lambda self: not self.requires_grad)

    def become(self, computed: Tensor) -> None:
        self._impl, self._capture, self._number = (
            computed._impl,
            computed._storage,
            computed._offset,
        )
        self._own_counter, self._own_edge = computed._counter, computed._edge
        self._own_view = computed._view
        self.__class__ = Tensor  # type: ignore[assignment]


class Failed(Pending):
    """A result that was deferred after an operator that then raised."""

    __slots__ = ()
    __torch_function__ = overrides.disabled

    def _settle(self) -> NoReturn:
        raise RuntimeError(
            "this tensor was never computed: its compiled function failed at an earlier operator"
        )

    requires_grad: Any = property(_settle)


class Watched(Storage):
    """Memory that deferred operators read or write."""

    __slots__ = ()

    def _settle(self) -> None:
        with lock:
            if (capture := watchers.get(id(self))) is not None:
                capture.interrupt()

    def _get(self) -> Any:
        Watched._settle(self)
        return _BUFFER.__get__(self)

    def _put(self, buffer: Any) -> None:
        Watched._settle(self)
        _BUFFER.__set__(self, buffer)

    buffer = property(_get, _put)


for _kind, _base in ((Pending, Tensor), (Watched, Storage)):  # as messages name them
    _kind.__name__, _kind.__module__ = _base.__name__, _base.__module__
