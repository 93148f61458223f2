"""The meta device: tensors with a shape and a dtype, and no memory.

The core runs an operator's shape rule before any kernel, so there is nothing left for one to do.
"""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight import plugin


class MetaRuntime(plugin.Runtime):
    indexed = False
    holds_data = False

    def allocate(self, nbytes: int, index: int) -> None:
        return None

    def address(self, buffer: None) -> int:
        return 0

    def upload(self, buffer: None, start: int, data: Any) -> None:
        pass

    def download(self, buffer: None, start: int, data: Any) -> NoReturn:
        raise NotImplementedError("cannot copy out of a meta tensor, which holds no data")


def _compute_nothing(*args: Any) -> None:
    pass


def _fall_back(name: str, *args: Any) -> None:
    if not name.startswith("prims."):  # a custom operator, which has no shape rule
        raise NotImplementedError(f"{name}: to run on meta, it needs library.register_fake")


def _refuse_item(self: Any) -> NoReturn:
    raise RuntimeError("item: a meta tensor has no value")


def _refuse_nonzero(self: Any) -> NoReturn:
    raise NotImplementedError("nonzero: the shape depends on data, which a meta tensor lacks")


@plugin.hookimpl
def rushlight_device() -> plugin.DeviceInfo:
    return plugin.DeviceInfo(api_version=1, runtime=MetaRuntime())


@plugin.hookimpl
def rushlight_register(registry: plugin.Registry) -> None:
    registry.fallback(_fall_back)
    # Without a kernel the first would read values, and the others run a long series.
    for name in ("check", "erf", "erfc"):
        registry.kernel(f"prims.{name}", _compute_nothing)
    registry.kernel("prims.item", _refuse_item, returns=True)
    registry.kernel("aten._nonzero", _refuse_nonzero, returns=True)
