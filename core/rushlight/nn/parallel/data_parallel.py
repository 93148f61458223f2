"""DataParallel, for machines with no accelerator or with one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["DataParallel", "data_parallel"]


def _only_device(device_ids: Sequence[Any] | None, output_device: Any) -> rushlight.device | None:
    """The accelerator to run on, or None if the machine has none."""
    from rushlight.accelerator import _choice

    if (kind := _choice.accelerator()) is None:
        return None
    named = list(range(_choice.count(kind)) if device_ids is None else device_ids)
    if not named:
        raise ValueError("DataParallel: device_ids is empty")
    named += [] if output_device is None else [output_device]
    devices = {_choice.indexed(kind, each) for each in named}
    if len(devices) > 1:
        raise NotImplementedError(
            f"DataParallel: running on several devices is not supported, got {len(devices)}; "
            "name one, as in device_ids=[0]"
        )
    return devices.pop()


def _moved(value: Any, device: rushlight.device) -> Any:
    return rushlight.utils._pytree.tree_map_only(Tensor, lambda x: x.to(device), value)


class DataParallel(Module):
    """Calls ``module``. If there is an accelerator, the module and its inputs are moved to it."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        device = _only_device(device_ids, output_device)
        self.module, self.dim = module, dim
        self.device_ids = [] if device is None else [device.index or 0]
        if device is not None:
            self.src_device_obj, self.output_device = device, self.device_ids[0]
            module.to(device)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.src_device_obj)
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call a module that is on the one accelerator, with its inputs moved there."""
    if (device := _only_device(device_ids, output_device)) is None:
        raise RuntimeError("data_parallel: no accelerator is available; call the module itself")
    if not isinstance(inputs, tuple):
        inputs = () if inputs is None else (inputs,)
    return module(*_moved(inputs, device), **_moved(module_kwargs or {}, device))
