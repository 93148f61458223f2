"""The part of a thread's state that decides where calls go. It is part of every plan's key."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rushlight.dispatch import keys
from rushlight.dispatch.keys import DispatchKeySet, Plan

if TYPE_CHECKING:
    from rushlight.tensors.dtypes import dtype

#: The device types that autocast is on for, each with the dtype that it lowers to.
Casts = frozenset[tuple[str, "dtype"]]


@dataclass(frozen=True, eq=False)
class State:
    """Keys added to and taken from every call, and the modes. Equal states are one object."""

    included: DispatchKeySet
    excluded: DispatchKeySet
    grad_enabled: bool
    casts: Casts

    def including(self, more: DispatchKeySet) -> State:
        return _state(self.included | more, self.excluded, self.grad_enabled, self.casts)

    def without(self, fewer: DispatchKeySet) -> State:
        return _state(self.included - fewer, self.excluded, self.grad_enabled, self.casts)

    def excluding(self, more: DispatchKeySet) -> State:
        return _state(self.included, self.excluded | more, self.grad_enabled, self.casts)

    def casting(self, casts: Casts) -> State:
        return _state(self.included, self.excluded, self.grad_enabled, casts)

    @functools.cached_property
    def uncast(self) -> State:
        """This state as it would be outside autocast."""
        return self.without(frozenset({keys.AUTOCAST})).casting(frozenset())

    @functools.cached_property
    def with_grad(self) -> tuple[State, State]:
        """This state with grad mode off, and with it on."""
        off, on = (_state(self.included, self.excluded, mode, self.casts) for mode in (False, True))
        return off, on

    @functools.cached_property
    def for_backward(self) -> tuple[State, State]:
        """As ``with_grad``, for gradient formulas: nothing is cast, and no subclass takes over."""
        return self.excluding(frozenset({keys.TORCH_FUNCTION})).casting(frozenset()).with_grad


_state = functools.cache(State)
_ALWAYS = frozenset({keys.AD_INPLACE_OR_VIEW, keys.BACKEND_SELECT})
DEFAULT = _state(_ALWAYS, frozenset(), True, frozenset())


class _Local(threading.local):
    state = DEFAULT


local = _Local()


@contextmanager
def using(state: State) -> Iterator[None]:
    previous, local.state = local.state, state
    try:
        yield
    finally:
        local.state = previous


def below_layers(function: Callable[..., Any]) -> Plan:
    """A plan that runs Python on a device's behalf: the operators it calls are not recorded."""
    outer = local.state  # the same at every replay, since it is in the plan's key
    inner = outer.excluding(keys.ABOVE_DEVICES).with_grad[False]
    if inner is outer:
        return function

    def run(*args: Any) -> Any:
        try:
            local.state = inner
            return function(*args)
        finally:
            local.state = outer

    return run
