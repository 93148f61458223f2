"""Scaling the loss, so that small float16 gradients do not round to zero."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.amp.autocast_mode import _is_usable
from rushlight.ops._families import reduction
from rushlight.ops._promotion import FLOATING
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape

__all__ = ["GradScaler", "OptState"]


@reduction(
    "_count_overflows(Tensor grad, Tensor factor, int[1]? dim=None, bool keepdim=False) -> Tensor",
    accepts=FLOATING,
    keep=("factor",),
)
def _count_overflows(grad: Tensor, factor: Tensor, dim: Shape) -> Tensor:
    """How many of the products are not finite: one kernel, which stores none of them."""
    return (~(grad * factor.to(grad.dtype)).isfinite()).to(grad.dtype).sum(dim, keepdim=True)


def _elements(grad: Tensor) -> Tensor:
    """Of a sparse gradient, the stored ones, with duplicates summed, since that may overflow."""
    return grad if grad.layout is rushlight.strided else grad.to_sparse().coalesce().values()


class OptState(enum.Enum):
    """How far an optimizer has come since the last ``update``."""

    READY = 0
    UNSCALED = 1
    STEPPED = 2


def _fresh_state() -> dict[str, Any]:
    return {"stage": OptState.READY, "found_inf_per_device": {}}


def _overflowed(state: dict[str, Any]) -> bool:
    """The one read from the device, which ``step`` and ``update`` share."""
    if "overflowed" not in state:
        state["overflowed"] = any(state["found_inf_per_device"].values())
    return bool(state["overflowed"])


def _times(scale: Tensor, factor: float) -> Tensor:
    """Rounded once, where the device has the float64 to hold the factor."""
    has_double = rushlight.float64 in device_types[scale.device.type].dtypes
    return ((scale.double() if has_double else scale) * factor).float()


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips steps that overflow.

    Each iteration is ``scale(loss).backward()``, ``step(optimizer)`` and ``update()``. An overflow
    multiplies the scale by ``backoff_factor``, and ``growth_interval`` iterations in a row without
    one multiply it by ``growth_factor``. When it is disabled, ``step`` just steps.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._device = device
        self._enabled = enabled and _is_usable("GradScaler", device)
        if self._enabled and not growth_factor > 1 > backoff_factor:
            raise AssertionError(
                "GradScaler: growth_factor must be above 1 and backoff_factor below, got "
                f"{growth_factor} and {backoff_factor}"
            )
        self._init_scale, self._growth_interval = init_scale, growth_interval
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._scale: Tensor | None = None  # made on the device of the first loss
        self._clean_steps = 0
        self._per_optimizer_states: dict[int, dict[str, Any]] = defaultdict(_fresh_state)

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each in an iterable of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            if self._scale is None:
                self._scale = outputs.new_full((), self._init_scale, dtype=rushlight.float32)
            return outputs * self._scale.to(outputs.device)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"GradScaler.scale: expected tensors, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled

    def _current_scale(self, caller: str) -> Tensor:
        if self._scale is None:
            raise AssertionError(f"GradScaler.{caller}: call scale(loss).backward() first")
        return self._scale

    @rushlight.no_grad()
    def _unscale_grads_(
        self, optimizer: Any, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[rushlight.device, Tensor]:
        """For each device, ``found_inf`` plus the number of values that are not finite."""
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None]
        if not allow_fp16 and any(grad.dtype is rushlight.float16 for grad in grads):
            raise ValueError(
                "GradScaler: float16 gradients would underflow when unscaled; keep the parameters "
                "in float32, and let autocast lower them"
            )
        found = {}
        for device in dict.fromkeys(grad.device for grad in grads):
            inverse, found[device] = inv_scale.to(device), found_inf.to(device, copy=True)
            for grad in grads:
                if grad.device is device:
                    found[device] += _count_overflows(_elements(grad), inverse)
                    grad.mul_(inverse)
        return found

    def unscale_(self, optimizer: Any) -> None:
        """Divide an optimizer's gradients by the scale now, to clip them before ``step``."""
        if not self._enabled:
            return
        scale, state = self._current_scale("unscale_"), self._per_optimizer_states[id(optimizer)]
        if state["stage"] is not OptState.READY:
            raise RuntimeError(
                f"GradScaler.unscale_: this optimizer was {state['stage'].name.lower()} already "
                "since the last update()"
            )
        found = self._unscale_grads_(optimizer, scale.reciprocal(), scale.new_zeros(()), False)
        state.update(found_inf_per_device=found, stage=OptState.UNSCALED)

    def _maybe_opt_step(
        self, optimizer: Any, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        return None if _overflowed(optimizer_state) else optimizer.step(*args, **kwargs)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale, unless that is done; then step, unless a gradient is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure's gradients would not be unscaled")
        self._current_scale("step")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.STEPPED:
            raise RuntimeError("GradScaler.step: call update() between two steps of an optimizer")
        if state["stage"] is OptState.READY:
            self.unscale_(optimizer)
        if not state["found_inf_per_device"]:
            raise AssertionError("GradScaler.step: no parameter of this optimizer has a gradient")
        result = self._maybe_opt_step(optimizer, state, *args, **kwargs)
        state["stage"] = OptState.STEPPED
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration, and adapt the scale, or set it to ``new_scale``."""
        if not self._enabled:
            return
        scale, states = self._current_scale("update"), self._per_optimizer_states.values()
        if isinstance(new_scale, Tensor):
            if new_scale.numel() != 1 or new_scale.requires_grad:
                raise AssertionError("GradScaler.update: expected one number with no gradient")
            scale.copy_(new_scale.reshape(()))
        elif new_scale is not None:
            scale.fill_(new_scale)
        elif not any(state["found_inf_per_device"] for state in states):
            raise AssertionError("GradScaler.update: call step(optimizer) first")
        elif any(map(_overflowed, states)):
            self._clean_steps = 0
            scale.copy_(_times(scale, self._backoff_factor))
        elif self._clean_steps + 1 < self._growth_interval:
            self._clean_steps += 1
        else:
            self._clean_steps, grown = 0, _times(scale, self._growth_factor)
            scale.copy_(grown.where(grown.isfinite(), scale))
        self._per_optimizer_states.clear()

    def _get_scale_async(self) -> Tensor | None:
        return self._scale

    def _get_growth_tracker(self) -> int:
        return self._clean_steps

    def _found_inf_per_device(self, optimizer: Any) -> Any:
        return self._per_optimizer_states[id(optimizer)]["found_inf_per_device"]

    def get_scale(self) -> float:
        """The scale, read from the device; 1 when disabled."""
        if not self._enabled:
            return 1.0
        return self._init_scale if self._scale is None else float(self._scale)

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers; none when disabled. Take it after ``update``."""
        if not self._enabled:
            return {}
        return {"scale": self.get_scale()} | {k: getattr(self, x) for k, x in _SAVED.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from a ``state_dict``, unless disabled."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty, as that of a disabled scaler is")
        loaded = {attribute: state_dict[key] for key, attribute in _SAVED.items()}
        vars(self).update(loaded, _init_scale=state_dict["scale"])
        if self._scale is not None:
            self._scale.fill_(self._init_scale)

    def __getstate__(self) -> dict[str, Any]:
        if self._per_optimizer_states:
            raise AssertionError("GradScaler: call update() before pickling or copying")
        return vars(self) | {
            "_init_scale": self.get_scale(),
            "_scale": None,
            "_per_optimizer_states": defaultdict(_fresh_state),
        }


#: The attribute behind each key of the state, beside the scale.
_SAVED = {
    "growth_factor": "_growth_factor",
    "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval",
    "_growth_tracker": "_clean_steps",
}
