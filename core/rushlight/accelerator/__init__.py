"""The accelerator, whichever plugin provides it: for programs that name no device type."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from rushlight.accelerator import _choice, _namespace
from rushlight.accelerator._streams import Event as Event
from rushlight.accelerator._streams import Stream as Stream
from rushlight.tensors import devices
from rushlight.tensors.runtime import device_types

__all__ = [
    *("current_accelerator", "current_device_index", "current_stream", "device_count"),
    *("device_index", "empty_cache", "get_memory_info", "is_available", "max_memory_allocated"),
    *("max_memory_reserved", "memory_allocated", "memory_reserved", "memory_stats"),
    *("reset_peak_memory_stats", "set_device_index", "set_stream", "synchronize"),
]


def is_available() -> bool:
    """Whether a plugin provides an accelerator, and it can be used."""
    return _choice.accelerator() is not None


def current_accelerator(check_available: bool = False) -> devices.device | None:
    """Its device type, or None. Only one that is available is ever given."""
    name = _choice.accelerator()
    return None if name is None else devices.device(name)


def device_count() -> int:
    name = _choice.accelerator()
    return 0 if name is None else _choice.count(name)


def device_index(device: int | None, /) -> AbstractContextManager[None]:
    """A context in which the device of that index is the current one."""
    return nullcontext() if device is None else _forwarded("device")(device)


def get_device_module(device: Any = None) -> ModuleType:
    """The module of a device type, such as ``cuda``; by default the accelerator's or the CPU's."""
    name = devices.device(device or _choice.accelerator() or "cpu").type
    module: Any = getattr(importlib.import_module("rushlight"), name, None)
    if module is None:
        device_types[name]  # says why it cannot be used
    return module if hasattr(module, "device_count") else _namespace.module_for(name)


def _forwarded(name: str, without: Callable[[], Any] | None = None) -> Callable[..., Any]:
    """The function of the accelerator's own module, or ``without`` if there is no accelerator."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if without is not None and not is_available():
            return without()
        return _namespace.members(_choice.required())[name](*args, **kwargs)

    function.__doc__ = getattr(_namespace.Namespace, name).__doc__
    return function


current_device_index, set_device_index = _forwarded("current_device"), _forwarded("set_device")
current_stream, set_stream = _forwarded("current_stream"), _forwarded("set_stream")
synchronize, empty_cache = _forwarded("synchronize"), _forwarded("empty_cache", lambda: None)
memory_stats, get_memory_info = _forwarded("memory_stats", dict), _forwarded("mem_get_info")
memory_allocated = _forwarded("memory_allocated", int)
memory_reserved = _forwarded("memory_reserved", int)
max_memory_allocated = _forwarded("max_memory_allocated", int)
max_memory_reserved = _forwarded("max_memory_reserved", int)
reset_peak_memory_stats = _forwarded("reset_peak_memory_stats")
