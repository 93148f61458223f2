"""Turning the recording of gradients off and on, for one thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from rushlight.autograd._inference import is_inference_mode_enabled
from rushlight.dispatch.keys import INFERENCE
from rushlight.dispatch.state import local

__all__ = [
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether operators in this thread are recorded for backward."""
    return local.state.grad_enabled


def _switch(mode: bool) -> bool:
    state = local.state
    local.state = state.with_grad[mode]
    return state.grad_enabled


def _switch_inference(modes: tuple[bool, bool]) -> tuple[bool, bool]:
    previous, only = (is_inference_mode_enabled(), is_grad_enabled()), frozenset({INFERENCE})
    state = local.state.including(only) if modes[0] else local.state.without(only)
    local.state = state.with_grad[modes[1]]
    return previous


def _decorate(function: _Function, mode: Any, switch: Callable[[Any], Any] = _switch) -> _Function:
    def call(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        previous = switch(mode)
        try:
            return step(*args, **kwargs)
        finally:
            switch(previous)

    def plain(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The mode holds while the generator runs, and not while its consumer does.
        running = function(*args, **kwargs)
        step, message = running.send, None
        while True:
            try:
                item = call(step, message)
            except StopIteration as end:
                return end.value
            try:
                step, message = running.send, (yield item)
            except GeneratorExit:
                call(running.close)
                raise
            except BaseException as error:
                step, message = running.throw, error

    wrapper = generator if inspect.isgeneratorfunction(function) else plain
    return cast(_Function, functools.wraps(function)(wrapper))


class _FixedMode:
    _mode: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else _decorate(function, cls._mode)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(_switch(self._mode))

    def __exit__(self, *exception: object) -> None:
        _switch(self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        return _decorate(function, self._mode)


class no_grad(_FixedMode):
    """A context manager or decorator, within which results do not require a gradient."""

    _mode = False


class enable_grad(_FixedMode):
    """A context manager or decorator that undoes ``no_grad``."""

    _mode = True


class set_grad_enabled:
    """Set the mode now. Used as a context manager or decorator, it is restored afterwards."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected a bool, got {type(mode).__name__}")
        self._mode, self._previous = mode, _switch(mode)

    def __enter__(self) -> None:
        _switch(self._mode)

    def __exit__(self, *exception: object) -> None:
        _switch(self._previous)

    def __call__(self, function: _Function) -> _Function:
        _switch(self._previous)
        return _decorate(function, self._mode)


class inference_mode:
    """Like ``no_grad``, but ``enable_grad`` does not undo it, and new tensors are marked.

    Outside the mode, those cannot be written, saved for a backward pass or made to require grad.
    ``inference_mode(False)`` leaves the mode, and turns recording on.
    """

    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"inference_mode: expected a bool, got {type(mode).__name__}")
        self._modes = mode, not mode
        self._previous: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._previous.append(_switch_inference(self._modes))

    def __exit__(self, *exception: object) -> None:
        _switch_inference(self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        return _decorate(function, self._modes, _switch_inference)
