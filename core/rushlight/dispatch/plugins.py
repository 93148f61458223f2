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
KNOWN_WHEELS = {
    "cpu": "rushlight-cpu-llvm",
    "cuda": "rushlight-cuda-cupy",
    "meta": "rushlight-meta",
}
_HOOKS = ["rushlight_device", "rushlight_register"]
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

    The core checks the arguments and allocates the results, and a kernel is called as
    ``kernel(*results, *args)`` to fill them. That needs an operator with a shape rule. With
    ``returns=True``, which suits any operator, it is called as ``kernel(*args)`` and returns the
    results. Either way, every argument comes by position.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def kernel(self, name: str, kernel: Callable[..., Any], *, returns: bool = False) -> None:
        """Register a function to be called each time."""
        _check_callable(name, kernel)

        def plan(*args: Any) -> Plan:
            return below_layers(kernel if returns else _filling(name, kernel))

        self.planner(name, plan, returns=returns)

    def planner(
        self, name: str, planner: Callable[..., Callable[..., Any] | None], *, returns: bool = False
    ) -> None:
        """Register a function that makes the kernel for arguments like the given ones.

        It is called once for each combination of shapes, strides, dtypes and non-scalar arguments,
        and must not keep the tensors. It may return None to leave the call to the decomposition.
        The kernel that it returns must not call operators.
        """
        _check_callable(name, planner)
        name = name.replace("::", ".").removesuffix(".default")
        # Another library's operator may not have been defined yet.
        is_ours = name.partition(".")[0] in ("aten", "prims") or "." not in name
        has_rule = is_ours and find(name).shape_rule is not None
        if not has_rule and not returns:
            raise TypeError(f"{name} has no shape rule, so its kernel needs returns=True")

        def plan(op: Operator, args: tuple[Any, ...]) -> Plan | None:
            described = None if op.shape_rule is None else op.shape_rule(*args)
            kernel = planner(*args)
            if kernel is None:
                return None
            return _returning(op, kernel) if returns else structured(op, args, kernel, described)

        self._backend.kernels[name] = plan

    def decomposition(self, name: str, function: Callable[..., Any]) -> None:
        """Register a function that computes an operator by calling others.

        It takes the place of the core's. Unlike a kernel, it is traced through by ``compile``.
        """
        _check_callable(name, function)
        self._backend.decompositions[find(name).qualified_name] = function

    def renderer(self, renderer: Any) -> None:
        """Register a ``Renderer`` of the loop IR, which stands for most of the primitives."""
        if isinstance(renderer, type) or not hasattr(renderer, "pieces"):
            raise TypeError(f"renderer: expected an instance of plugin.Renderer, got {renderer!r}")
        self._backend.renderer = renderer

    def fallback(self, kernel: Callable[..., Any]) -> None:
        """Register the kernel of last resort. It gets the operator's name before the rest.

        It fills the results of a primitive, and returns those of a custom operator.
        """
        _check_callable("fallback", kernel)

        def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
            name = op.qualified_name
            return structured(op, args, below_layers(lambda *args: kernel(name, *args)))

        self._backend.fallback = plan

    def cpu_fallback(self) -> None:
        """Run on the CPU whatever has no kernel, with a warning the first time for each."""
        self._backend.fallback = CpuFallback(self._backend)


def _check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{name}: expected a function, got {function!r}")


def _filling(name: str, kernel: Callable[..., Any]) -> Plan:
    def run(*args: Any) -> None:
        returned = kernel(*args)
        if returned is not None and returned is not args[0]:
            raise TypeError(
                f"the kernel for {name} must fill the result that it gets, not return one"
            )

    return run


def _returning(op: Operator, kernel: Callable[..., Any]) -> Plan:
    def run(*args: Any) -> Any:
        returned = kernel(*args)
        if returned is None and op.schema.returns:
            raise TypeError(f"the kernel for {op.qualified_name} must return its result, not None")
        return returned

    return run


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
    info = manager.hook.rushlight_device()
    # First, since a plugin for a later API may rightly have hooks that are unknown here.
    if isinstance(info, DeviceInfo) and info.api_version not in range(
        1, plugins_spec.API_VERSION + 1
    ):
        raise RuntimeError(
            f"it was written for plugin API {info.api_version}, "
            f"and this rushlight has API {plugins_spec.API_VERSION}"
        )
    for hook, caller in vars(manager.hook).items():
        if hook not in _HOOKS and not all(each.optionalhook for each in caller.get_hookimpls()):
            raise RuntimeError(f"it has an unknown hook {hook}; the hooks are {_HOOKS}")
    for hook in _HOOKS:
        if not getattr(manager.hook, hook).get_hookimpls():
            raise RuntimeError(f"it lacks the hook {hook}, or has not marked it plugin.hookimpl")
    if not isinstance(info, DeviceInfo) or not isinstance(info.runtime, Runtime):
        raise TypeError(f"rushlight_device must return a DeviceInfo with a Runtime, got {info!r}")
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
