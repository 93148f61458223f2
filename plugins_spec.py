"""The hooks that a rushlight device plugin implements, and the version of that interface.

A plugin is the object that an entry point in the group ``rushlight.devices`` names, usually a
module. The entry point's name is the device type. Both hooks are called once, when the device is
first used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from rushlight.plugin import DeviceInfo, Registry

API_VERSION = 1
ENTRY_POINT_GROUP = "rushlight.devices"

hookspec = pluggy.HookspecMarker("rushlight")
hookimpl = pluggy.HookimplMarker("rushlight")


@hookspec(firstresult=True)
def rushlight_device() -> DeviceInfo:  # type: ignore[empty-body]
    """Describe the device: the API version that it was written for, its runtime and its dtypes."""


@hookspec
def rushlight_register(registry: Registry) -> None:
    """Register kernels, a renderer or a fallback. If this raises, none of them counts."""
