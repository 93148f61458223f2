"""``__torch_function__``: letting a mode, or an argument's class, take over a public function.

Ordinary tensors pay next to nothing for it. Functions look at their arguments' classes. Methods
are intercepted on the subclass itself. Whatever slips past both, such as ``plain.add(special)``,
is caught by the TorchFunction key, which only the instances of such subclasses carry. A mode puts
that key on all of its thread's calls.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar, cast

from rushlight.dispatch import autocast
from rushlight.dispatch.keys import TORCH_FUNCTION, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.state import local, using
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.strides import Size
from rushlight.tensors.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ONLY = frozenset({TORCH_FUNCTION})

#: Classes known to override nothing, so that one set lookup clears most arguments.
ORDINARY: set[type] = {Tensor, int, float, bool, str, type(None), dtype, device, Size}


class _Modes(threading.local):
    stack: tuple[TorchFunctionMode, ...] = ()


_modes = _Modes()
_entered: list[None] = []  # one for each mode in any thread: quicker to test than a thread's own


def _set_modes(stack: tuple[TorchFunctionMode, ...]) -> None:
    _modes.stack, state = stack, local.state
    local.state = state.including(_ONLY) if stack else state.without(_ONLY)


class TorchFunctionMode:
    """A context manager that is given its thread's calls of functions and methods, above autograd.

    ``__torch_function__`` runs with the mode switched off, so ``func(*args, **kwargs)`` goes on to
    the next mode, to the arguments' classes, or to the function.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _entered.append(None)
        _set_modes((*_modes.stack, self))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_modes(_modes.stack[:-1])
        _entered.pop()


def _in_mode() -> bool:
    return bool(_modes.stack) and TORCH_FUNCTION not in local.state.excluded


def disabled(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """As a class's ``__torch_function__``, this says that it overrides nothing."""
    with suspended():
        return func(*args, **(kwargs or {}))


def suspended() -> AbstractContextManager[None]:
    """Within this, no mode or Tensor subclass takes a function over."""
    return using(local.state.excluding(_ONLY))


def by_precedence(values: Iterable[Any], overrides: Callable[[type], bool]) -> list[Any]:
    """One argument for each overriding class: left to right, but subclasses before their bases."""
    found: list[Any] = []
    for value in values:
        for item in value if type(value) in (tuple, list) else (value,):
            kind = type(item)
            if overrides(kind) and all(type(other) is not kind for other in found):
                bases = (at for at, other in enumerate(found) if isinstance(item, type(other)))
                found.insert(next(bases, len(found)), item)
    return found


def _overrides(kind: type) -> bool:
    if kind in ORDINARY or getattr(kind, "__torch_function__", disabled) is disabled:
        return False
    if issubclass(kind, Tensor):
        return TORCH_FUNCTION not in local.state.excluded
    # PyTorch's own tensors have the method too, and would only call the function again.
    return not hasattr(kind, "_make_subclass")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a mode, or the class of any of these, would take over a function that got it."""
    return _in_mode() or bool(by_precedence(relevant_args, _overrides))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Offer the call to the mode and each overriding class, while they return NotImplemented."""
    candidates = by_precedence(relevant_args, _overrides)
    types = tuple(map(type, candidates))
    if _in_mode():
        stack = _modes.stack
        try:
            _set_modes(stack[:-1])
            result = stack[-1].__torch_function__(public_api, types, args, kwargs)
        finally:
            _set_modes(stack)
        if result is not NotImplemented:
            return result
    for candidate in candidates:
        result = candidate.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    names = ", ".join(kind.__name__ for kind in (*map(type, _modes.stack[-1:]), *types))
    raise TypeError(f"{public_api.__name__}: no __torch_function__ implements it; tried {names}")


def overridable(
    function: _Function,
    shortcut: Callable[..., Any] | None = None,
    keywords: frozenset[str] = frozenset(),
) -> _Function:
    """Make a public function honour ``__torch_function__``.

    ``shortcut`` may be a quicker way to the same thing, for calls with no other ``keywords``.
    """
    function = autocast.applied_to(function)
    direct = shortcut or function

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values()) if kwargs else args
        if _entered and _in_mode():
            return handle_torch_function(public, given, *args, **kwargs)
        for value in given:
            if (kind := type(value)) not in ORDINARY:
                if (kind is tuple or kind is list) and ORDINARY.issuperset(map(type, value)):
                    continue
                if has_torch_function(given):
                    return handle_torch_function(public, given, *args, **kwargs)
                break
        if not kwargs:
            return direct(*args)
        return (direct if keywords.issuperset(kwargs) else function)(*args, **kwargs)

    return cast(_Function, public)


def call_overridden(op: Operator, args: tuple[Any, ...]) -> Any:
    """Offer an operator's call as that of the method of its name, if there is one."""
    positional, keywords = op.as_called(args)
    is_method = op.schema.namespace == "aten" and op.schema.takes_self and hasattr(Tensor, op.name)
    public = getattr(Tensor, op.name) if is_method else op
    if isinstance(public, property):  # such as ``real``
        public = public.__get__
    return handle_torch_function(public, args, *positional, **keywords)


@TORCH_FUNCTION.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    def run(*args: Any) -> Any:
        if has_torch_function(args):
            return call_overridden(op, args)
        with suspended():
            return op.apply(args)

    return run


def _take_over_refused(op: Operator, args: tuple[Any, ...]) -> Any:
    strangers = [x for x in by_precedence(args, _overrides) if not isinstance(x, Tensor)]
    return call_overridden(op, args) if strangers else NotImplemented


Operator.on_wrong_types = _take_over_refused
