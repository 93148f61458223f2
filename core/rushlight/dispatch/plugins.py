"""Finding and loading device plugins, each alone and on its device's first use."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rushlight.dispatch.backend import Backend, structured
from rushlight.dispatch.fallback import CpuFallback
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, find
from rushlight.dispatch.state import below_layers
from rushlight.tensors import dtypes
from rushlight.tensors.runtime import DeviceType, Runtime, device_types

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Our own devices: named in the advice that an error gives, and first in a claim to their names.
KNOWN_WHEELS = {"cpu": "rushlight-cpu-llvm", "meta": "rushlight-meta"}
_ESSENTIAL_DTYPES = [dtypes.bool_, dtypes.int32, dtypes.int64, dtypes.float32]


class DeviceUnavailableError(RuntimeError):
    """A device's plugin is not installed, or failed to load."""


@dataclass(frozen=True)
class DeviceInfo:
    """What a plugin says about itself. ``api_version`` is the number that it was written for."""

    api_version: int
    runtime: Runtime
    dtypes: Collection[dtypes.dtype] = dtypes.REAL


class Registry:
    """Collects one plugin's kernels. Operators are named like ``prims.exp`` and ``aten.linear``.

    If the operator has a shape rule, the core checks the arguments and allocates the results, and
    the kernel is called as ``kernel(*results, *args)`` to fill them. Otherwise it is called with
    the arguments and returns the result. Either way, every argument comes by position.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def kernel(self, name: str, kernel: Callable[..., Any]) -> None:
        """Register a function to be called each time."""

        def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
            return structured(op, args, below_layers(kernel))

        self._backend.kernels[find(name)] = plan

    def planner(self, name: str, planner: Callable[..., Callable[..., Any] | None]) -> None:
        """Register a function that makes the kernel for arguments like the given ones.

        It is called once for each combination of shapes, strides, dtypes and non-scalar arguments,
        and must not keep the tensors. It may return None to leave the call to the decomposition.
        The kernel that it returns must not call operators.
        """

        def plan(op: Operator, args: tuple[Any, ...]) -> Plan | None:
            if op.shape_rule is not None:
                op.shape_rule(*args)
            kernel = planner(*args)
            return None if kernel is None else structured(op, args, kernel)

        self._backend.kernels[find(name)] = plan

    def renderer(self, renderer: Any) -> None:
        """Register a ``Renderer`` of the loop IR, which stands for most of the primitives."""
        self._backend.renderer = renderer

    def fallback(self, kernel: Callable[..., Any]) -> None:
        """Register the kernel of last resort. It gets the operator's name before the rest."""

        def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
            name = op.qualified_name
            return structured(op, args, below_layers(lambda *args: kernel(name, *args)))

        self._backend.fallback = plan

    def cpu_fallback(self) -> None:
        """Run on the CPU whatever has no kernel, with a warning the first time for each."""
        self._backend.fallback = CpuFallback(self._backend)


def entry_points() -> list[EntryPoint]:
    """The installed plugins' entry points. Damaged metadata hides only its own distribution."""
    import importlib.metadata

    import plugins_spec

    found: dict[tuple[str, str], EntryPoint] = {}
    for distribution in importlib.metadata.distributions():
        with contextlib.suppress(Exception):
            for point in distribution.entry_points.select(group=plugins_spec.ENTRY_POINT_GROUP):
                found.setdefault((point.name, wheel_of(point)), point)
    return list(found.values())


def wheel_of(point: EntryPoint) -> str:
    """The name of the distribution that declares an entry point, in canonical form."""
    return re.sub(r"[-_.]+", "-", point.dist.name if point.dist else "").lower()


def build_backend(name: str, plugin: object) -> Backend:
    """Call a plugin's hooks. Nothing is visible to the dispatcher until the result is stored."""
    import pluggy

    import plugins_spec

    manager = pluggy.PluginManager("rushlight")
    manager.add_hookspecs(plugins_spec)
    manager.register(plugin, name)
    hooks = [hook for hook in vars(plugins_spec) if hook.startswith("rushlight_")]
    for hook in sorted(vars(manager.hook), key=hooks.__contains__):
        if hook not in hooks or not getattr(manager.hook, hook).get_hookimpls():
            raise RuntimeError(
                f"it {'lacks the' if hook in hooks else 'has an unknown'} hook {hook}; a plugin "
                f"has {' and '.join(hooks)}, each marked with plugin.hookimpl"
            )
    info = manager.hook.rushlight_device()
    if not isinstance(info, DeviceInfo) or not isinstance(info.runtime, Runtime):
        raise TypeError(f"rushlight_device must return a DeviceInfo with a Runtime, got {info!r}")
    if info.api_version != plugins_spec.API_VERSION:
        raise RuntimeError(
            f"it was written for plugin API {info.api_version}, "
            f"and this rushlight has API {plugins_spec.API_VERSION}"
        )
    if missing := [dtype for dtype in _ESSENTIAL_DTYPES if dtype not in info.dtypes]:
        raise RuntimeError(f"it lacks {missing}, and every device needs {_ESSENTIAL_DTYPES}")
    backend = Backend(name, info.runtime, frozenset(info.dtypes), frozenset())
    manager.hook.rushlight_register(registry=Registry(backend))
    return backend


def claimant(name: str) -> EntryPoint:
    """The entry point that a device name means. Of several, the wheel named for it wins."""
    installed, rightful = entry_points(), KNOWN_WHEELS.get(name, f"rushlight-{name}")
    claims = [point for point in installed if point.name == name]
    claims = [point for point in claims if wheel_of(point) == rightful.replace("_", "-")] or claims
    if len(claims) > 1:
        raise DeviceUnavailableError(
            f"the device {name!r} is claimed by {' and '.join(sorted(map(wheel_of, claims)))}; "
            "uninstall all but one"
        )
    if not claims:
        wheel = f"the wheel {rightful}" if name in KNOWN_WHEELS else "its plugin"
        names = ", ".join(sorted({point.name for point in installed})) or "none"
        raise DeviceUnavailableError(
            f"the device {name!r} is not installed: install {wheel}. Installed devices: {names}"
        )
    return claims[0]


# A lock for each device, so that a plugin that is slow to load holds up no other.
_locks: dict[str, threading.RLock] = {}
_loading: set[str] = set()
os.register_at_fork(after_in_child=_locks.clear)
os.register_at_fork(after_in_child=_loading.clear)


def _load(name: str) -> DeviceType:
    with _locks.setdefault(name, threading.RLock()):
        if name in _loading:
            raise DeviceUnavailableError(f"the device {name!r} was used while its plugin loads")
        if name not in device_types:
            point = claimant(name)
            _loading.add(name)
            try:
                device_types[name] = build_backend(name, point.load())
            except (Exception, SystemExit) as error:
                raise DeviceUnavailableError(
                    f"the plugin for the device {name!r} ({point.value}) failed to load: "
                    f"{type(error).__name__}: {error}"
                ) from error
            finally:
                _loading.discard(name)
        return device_types[name]


device_types.load = _load
