"""Reading and setting this thread's autocast state. Without a device type, "cuda" is meant."""

from __future__ import annotations

import threading
from typing import Any

from rushlight.dispatch.autocast import cache
from rushlight.dispatch.keys import AUTOCAST
from rushlight.dispatch.state import local
from rushlight.tensors import dtypes
from rushlight.tensors.devices import device

_ONLY = frozenset({AUTOCAST})
_DEFAULT_TYPE = "cuda"


class _Chosen(threading.local):
    """The dtypes that were set. Those in use are in the dispatch state, which keys the plans."""

    def __init__(self) -> None:
        self.dtypes = {"cpu": dtypes.bfloat16}


_chosen = _Chosen()


def _type_of(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise TypeError(f"autocast: expected a device type such as 'cpu', got {device_type!r}")
    return device(device_type).type


def _check_flag(enabled: object) -> None:
    if not isinstance(enabled, bool):
        raise TypeError(f"autocast: enabled must be a bool, got {type(enabled).__name__}")


def _switch(device_type: str, dtype: dtypes.dtype | None) -> None:
    casts = dict(local.state.casts) | {device_type: dtype}
    state = local.state.casting(frozenset((name, low) for name, low in casts.items() if low))
    if state.casts:
        state = state.including(_ONLY)
    elif not cache.depth:  # else the layer stays, to see writes to the weights that are cached
        state = state.uncast
    local.state = state


def is_autocast_enabled(device_type: str = _DEFAULT_TYPE) -> bool:
    """Whether autocast is on for a type of device."""
    return _type_of(device_type) in dict(local.state.casts)


def set_autocast_enabled(device_type: Any = _DEFAULT_TYPE, enabled: Any = None) -> None:
    """Turn autocast on or off for a type of device."""
    if enabled is None:
        device_type, enabled = _DEFAULT_TYPE, device_type
    _check_flag(enabled)
    _switch(_type_of(device_type), get_autocast_dtype(device_type) if enabled else None)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that autocast lowers to: at first bfloat16 on the CPU, and float16 elsewhere."""
    return (_chosen.dtypes | dict(local.state.casts)).get(_type_of(device_type), dtypes.float16)


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Choose the dtype that autocast lowers to on a type of device."""
    if not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"autocast: expected a dtype, got {type(dtype).__name__}")
    _chosen.dtypes[_type_of(device_type)] = dtype
    if is_autocast_enabled(device_type):
        _switch(_type_of(device_type), dtype)


def is_autocast_cpu_enabled() -> bool:
    """``is_autocast_enabled("cpu")``."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """``get_autocast_dtype("cpu")``."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """``get_autocast_dtype("cuda")``."""
    return get_autocast_dtype(_DEFAULT_TYPE)


def is_autocast_cache_enabled() -> bool:
    """Whether a weight is cast once in an ``autocast`` block, and not at each use."""
    return cache.enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Turn the cache of cast weights on or off."""
    _check_flag(enabled)
    cache.enabled = enabled


def clear_autocast_cache() -> None:
    """Forget the cast weights."""
    cache.entries.clear()
