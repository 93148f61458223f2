"""Which device types can be used, and which of them is the accelerator."""

from __future__ import annotations

import functools
from typing import Any

from rushlight.dispatch import plugins
from rushlight.tensors import devices
from rushlight.tensors.runtime import device_types, resolve

# Programs ask again and again, and a search of the installed wheels takes milliseconds.
_unusable: set[str] = set()


@functools.cache
def installed() -> tuple[str, ...]:
    """The device types that have a plugin. None of them is loaded for this."""
    return tuple(sorted({point.name for point in plugins.entry_points()}))


def is_known(name: str) -> bool:
    return name in device_types or name in installed()


def count(name: str) -> int:
    """The number of devices of a type: zero if its plugin is missing or fails."""
    if not is_known(name) or (name in _unusable and name not in device_types):
        return 0
    try:
        return device_types[name].runtime.count()
    except plugins.DeviceUnavailableError:
        _unusable.add(name)
        return 0


def accelerator() -> str | None:
    """The first usable type, by name, whose runtime says that it is an accelerator."""
    for name in sorted({*installed(), *device_types} - {"cpu"}):
        if count(name) and device_types[name].runtime.is_accelerator:
            return name
    return None


def required() -> str:
    if (name := accelerator()) is None:
        raise RuntimeError("no accelerator is available; `rushlight devices` lists the plugins")
    return name


def indexed(name: str | None, device: Any) -> devices.device:
    """The device of a type (or of any, for None) that an index, a name or None stands for."""
    if device is None or isinstance(device, int):
        return resolve(devices.device(name or required(), device))
    found = devices.device(device)
    if name not in (None, found.type):
        raise ValueError(f"expected a {name} device, got {found}")
    return resolve(found)
