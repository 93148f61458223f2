"""Turning autocast on for a block or a function, and carrying it into custom backward passes."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from rushlight.amp import _state
from rushlight.dispatch.autocast import cache, is_eligible
from rushlight.dispatch.plugins import DeviceUnavailableError
from rushlight.tensors import dtypes
from rushlight.tensors.devices import device
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast has a policy for a type of device. It has one for any valid name."""
    return bool(device(device_type).type)


def _check_type(name: str, device_type: object) -> None:
    if not isinstance(device_type, str):
        raise ValueError(f"{name}: device_type must be a str such as 'cpu', got {device_type!r}")


def _is_usable(name: str, device_type: str) -> bool:
    """Whether the device loads. If not, warn that ``name`` does nothing."""
    try:
        device_types[device(device_type).type]
    except DeviceUnavailableError as error:
        warnings.warn(f"{name} is disabled, since {error}", stacklevel=3)
        return False
    return True


class _Open(threading.local):
    """What each open block must restore. A decorator's one object may be open many times."""

    def __init__(self) -> None:
        self.blocks: dict[autocast, list[tuple[bool, dtypes.dtype, bool]]] = {}


_open = _Open()


class autocast:
    """A context manager or decorator, within which each operator runs in a dtype that suits it.

    Products and convolutions of this device type's tensors run in ``dtype``, and what needs the
    range runs in float32. ``enabled=False`` turns that off within an outer block.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        _check_type("autocast", device_type)
        self.device = device_type
        self.fast_dtype = _state.get_autocast_dtype(device_type) if dtype is None else dtype
        self._cache_enabled = cache.enabled if cache_enabled is None else cache_enabled
        self._enabled = enabled and _is_usable("autocast", device_type)
        if self._enabled:
            supported = device_types[device(device_type).type].dtypes
            choices = [low for low in (dtypes.bfloat16, dtypes.float16) if low in supported]
            if self.fast_dtype not in choices:
                message = f"{device_type} can lower to {choices}, and not to {self.fast_dtype}"
                warnings.warn(f"autocast is disabled, since {message}", stacklevel=2)
                self._enabled = False

    def _set(self, enabled: bool, dtype: dtypes.dtype, cache_enabled: bool) -> None:
        _state.set_autocast_dtype(self.device, dtype)
        _state.set_autocast_enabled(self.device, bool(enabled))
        cache.enabled = bool(cache_enabled)

    def __enter__(self) -> Self:
        was_enabled = _state.is_autocast_enabled(self.device)
        previous = was_enabled, _state.get_autocast_dtype(self.device), cache.enabled
        self._set(self._enabled, self.fast_dtype, self._cache_enabled)
        _open.blocks.setdefault(self, []).append(previous)
        cache.depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        cache.depth -= 1
        self._set(*_open.blocks[self].pop())
        if not _open.blocks[self]:
            del _open.blocks[self]
        if not cache.depth:
            _state.clear_autocast_cache()

    def __call__(self, func: _Function) -> _Function:
        if not callable(func):
            raise TypeError(f"autocast: expected a function to decorate, got {type(func).__name__}")

        @functools.wraps(func)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return cast(_Function, decorated)


def _map_nested(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply a function to the tensors in lists, tuples and mappings, and keep all else."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: _map_nested(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        rebuild = getattr(value, "_make", type(value))
        return rebuild([_map_nested(function, item) for item in value])
    return value


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: dtypes.dtype | None = None,
) -> Any:
    """Decorate a ``Function.forward``, so that ``custom_bwd`` knows how it ran.

    With ``cast_inputs``, and within autocast, it gets that dtype and runs with autocast off.
    """
    _check_type("custom_fwd", device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def convert(tensor: Tensor) -> Tensor:
        return tensor.to(cast_inputs) if is_eligible(tensor, device_type) else tensor

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = _state.is_autocast_enabled(device_type)
        ctx._dtype = _state.get_autocast_dtype(device_type)
        ctx._fwd_used_autocast = is_on and cast_inputs is None
        if not is_on or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            return fwd(ctx, *_map_nested(convert, args), **_map_nested(convert, kwargs))

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a ``Function.backward``, to run under the autocast that its forward ran under."""
    _check_type("custom_bwd", device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *args, **kwargs)

    return backward
