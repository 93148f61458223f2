"""The names in PyTorch's extension module that libraries, subclasses and kernels use."""

import enum
import operator
from contextlib import AbstractContextManager

from rushlight import accelerator
from rushlight.dispatch import keys, state
from rushlight.dispatch.overrides import disabled as _disabled_torch_function_impl
from rushlight.dispatch.overrides import suspended as DisableTorchFunctionSubclass
from rushlight.ops._matrices import LinAlgError as _LinAlgError
from rushlight.tensors import devices

__all__ = [
    "DisableTorchFunctionSubclass",
    "_AutoDispatchBelowAutograd",
    "_LinAlgError",
    "_disabled_torch_function_impl",
]


class SymInt:
    """A size that is being traced. There are none: sizes are plain numbers."""


class SymFloat:
    """As ``SymInt``."""


class SymBool:
    """As ``SymInt``."""


class Graph:
    """TorchScript's graph, with which exporters annotate their functions. There are none."""


class Value:
    """As ``Graph``."""


sym_float, sym_int, sym_max, sym_min, sym_not = float, int, max, min, operator.not_


def _log_api_usage_once(event: str) -> None:
    """Nothing: no usage is recorded."""


def _get_tracing_state() -> None:
    """None: TorchScript's tracer is never running."""


def _get_accelerator() -> devices.device:
    return accelerator.current_accelerator() or devices.CPU


def _AutoDispatchBelowAutograd() -> AbstractContextManager[None]:
    """Within this, calls skip the Autograd key: how its kernel reaches the device's."""
    return state.using(state.local.state.excluding(frozenset({keys.AUTOGRAD})))


class DispatchKey(enum.Enum):
    """The keys that kernels name in order to step out of autocast, each with its device type."""

    AutocastCPU, AutocastCUDA, AutocastMPS, AutocastXPU = "cpu", "cuda", "mps", "xpu"


def DispatchKeySet(key: DispatchKey) -> frozenset[DispatchKey]:
    return frozenset({key})


def _ExcludeDispatchKeyGuard(excluded: frozenset[DispatchKey]) -> AbstractContextManager[None]:
    """Within this, autocast is off for those device types."""
    names, now = {key.value for key in excluded}, state.local.state
    casts = frozenset({cast for cast in now.casts if cast[0] not in names})
    return state.using(now.casting(casts) if casts else now.uncast)
