"""What the built-in optimizers share: the frame of a step, step counts, and checks of options."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from rushlight.autograd import enable_grad, no_grad
from rushlight.ops.creation import empty_like, full
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors import dtypes
from rushlight.tensors.devices import CPU
from rushlight.tensors.tensor import Tensor

Group = dict[str, Any]

_FLOAT32 = struct.Struct("f")
_UNSUPPORTED = {
    "differentiable": "the update is not recorded by autograd",
    "capturable": "the step count is kept on the host",
}


def run_step(
    optimizer: Optimizer, update: Callable[[Group], None], closure: Callable[[], Any] | None
) -> Any:
    """Call the closure with grad mode on, and then update each group with it off."""
    for group in optimizer.param_groups:  # which may have been edited or loaded since
        _refuse_unsupported(optimizer, group)
    loss = None
    if closure is not None:
        with enable_grad():
            loss = closure()
    with no_grad():
        for group in optimizer.param_groups:
            update(group)
    return loss


def zero_state(param: Tensor) -> Tensor:
    """Zeros that are laid out like the parameter, so that an update reads both in one order."""
    return empty_like(param).zero_()


def step_count(value: float) -> Tensor:
    """The "step" of a parameter's state: a 0-dim CPU tensor, whatever the parameter's device."""
    return full((), value, dtype=dtypes.widened(dtypes.get_default_dtype()), device=CPU)


def advance(count: Tensor) -> float:
    """Add one to a step count, and return it."""
    impl = count._impl
    if impl.dtype is not dtypes.float32 or impl.device is not CPU or impl.numel != 1:
        return float(count.add_(1))
    # Straight through host memory: 0.3 µs, where the two operators take 1.5.
    buffer, start = count._storage.buffer, count._offset * _FLOAT32.size
    value: float = _FLOAT32.unpack_from(buffer, start)[0] + 1
    _FLOAT32.pack_into(buffer, start, value)
    return value


def check_options(optimizer: Optimizer, options: Group, *non_negative: str) -> None:
    """Check a constructor's options. ``foreach`` and ``fused`` change nothing: all are fused."""
    for option in non_negative:
        if not (value := as_float(optimizer, option, options[option])) >= 0:
            raise ValueError(f"{type(optimizer).__name__}: {option} must be >= 0, got {value}")
    if options["fused"] and options["foreach"]:
        raise RuntimeError(f"{type(optimizer).__name__}: give fused=True or foreach=True, not both")
    _refuse_unsupported(optimizer, options)


def as_float(optimizer: Optimizer, option: str, value: float | Tensor) -> float:
    name = type(optimizer).__name__
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"{name}: a tensor {option} must have one element, got {value.numel()}")
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name}: {option} must be a number, got {value!r}")
    return float(value)


def _refuse_unsupported(optimizer: Optimizer, options: Group) -> None:
    for option, reason in _UNSUPPORTED.items():
        if options.get(option):
            raise NotImplementedError(
                f"{type(optimizer).__name__}: {option}=True is not supported, since {reason}"
            )
