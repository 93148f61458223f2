"""The classes and decorators of ``amp`` for one device type, as ``cuda.amp`` has them."""

from __future__ import annotations

import functools
from typing import Any

from rushlight import amp
from rushlight.tensors import dtypes


def members(device_type: str) -> tuple[Any, Any, Any, Any]:
    """``autocast``, ``GradScaler``, ``custom_fwd`` and ``custom_bwd``."""
    usual = dtypes.bfloat16 if device_type == "cpu" else dtypes.float16

    class autocast(amp.autocast):
        def __init__(
            self, enabled: bool = True, dtype: dtypes.dtype = usual, cache_enabled: bool = True
        ) -> None:
            super().__init__(device_type, dtype, enabled, cache_enabled)

    class GradScaler(amp.GradScaler):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device_type, *args, **kwargs)

    for kind in (autocast, GradScaler):  # so that they pickle
        kind.__module__, kind.__qualname__ = f"rushlight.{device_type}.amp", kind.__name__
    forward = functools.partial(amp.custom_fwd, device_type=device_type)
    return autocast, GradScaler, forward, functools.partial(amp.custom_bwd, device_type=device_type)
