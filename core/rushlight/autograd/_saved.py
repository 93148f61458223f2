"""Tensors that are kept for the backward pass, through the user's hooks if there are any."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.autograd._inference import UNVERSIONED, unsavable
from rushlight.autograd._node import attach, check_version, detached, watchers
from rushlight.autograd._views import edge_of
from rushlight.autograd.grad_mode import no_grad
from rushlight.dispatch import deferral
from rushlight.dispatch.operator import map_tensors
from rushlight.tensors.tensor import Tensor


class _Active(threading.local):
    stack: tuple[tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]], ...] = ()


active = _Active()


class saved_tensors_hooks:
    """A context manager that changes how this thread keeps tensors for the backward pass.

    What ``pack_hook(tensor)`` returns is kept in the tensor's place, and ``unpack_hook`` must make
    an equal tensor from it whenever one is needed. Only the innermost pair applies. Autograd does
    not notice later writes to a tensor that was packed.
    """

    __module__ = "rushlight.autograd.graph"

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        deferral.flush()
        active.stack += ((self.pack_hook, self.unpack_hook),)
        watchers.append(saved_tensors_hooks)

    def __exit__(self, *exception: object) -> None:
        watchers.remove(saved_tensors_hooks)
        active.stack = active.stack[:-1]


class SavedTensor:
    """One tensor: itself and its version, or else what a hook made of it and its history."""

    __slots__ = ("_edge", "_unpack_hook", "_value", "_version")
    _value: Any

    def __init__(self, tensor: Tensor) -> None:
        if tensor._counter is UNVERSIONED:
            raise unsavable()
        self._version = tensor._counter[0]
        if not active.stack:
            self._value, self._unpack_hook = tensor, None
            return
        pack_hook, self._unpack_hook = active.stack[-1]
        self._edge = edge_of(tensor)
        with no_grad():
            self._value = pack_hook(tensor)
        if tensor._counter[0] != self._version:
            raise RuntimeError("saved_tensors_hooks: the pack hook changed its tensor in place")

    def unpack(self, owner: str) -> Tensor:
        if self._unpack_hook is None:
            check_version(owner, self._value, self._version)
            return self._value  # type: ignore[no-any-return]
        tensor = self._unpack_hook(self._value)
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{owner}: the unpack hook must return a tensor, got {type(tensor).__name__}"
            )
        tensor = detached(tensor)
        if self._edge is not None:
            attach(tensor, *self._edge)
        return tensor


class Packed:
    """Stands in for the list of values that an operator saves, and unpacks them as it is read."""

    __slots__ = ("_owner", "_values")

    def __init__(self, owner: str, values: list[Any]) -> None:
        self._owner, self._values = owner, map_tensors(SavedTensor, tuple(values))

    def __iter__(self) -> Iterator[Any]:
        return map(self._unpack, self._values)

    def _unpack(self, value: Any) -> Any:
        if value.__class__ is tuple:
            return tuple(map(self._unpack, value))
        return value.unpack(self._owner) if isinstance(value, SavedTensor) else value
