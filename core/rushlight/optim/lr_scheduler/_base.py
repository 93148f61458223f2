"""The base of all schedulers, and the reading and writing of rates, which may be tensors."""

from __future__ import annotations

import contextlib
import math
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.optim.optimizer import Optimizer, StateDict
from rushlight.tensors.tensor import Tensor

#: One for each parameter group: a float, or a tensor if the group's rate is one.
Rates = list[Any]

EPOCH_WARNING = "step(epoch) is deprecated; call step() without one"


class LRScheduler:
    """The base of all schedulers. A subclass sets its attributes first, and defines ``get_lr``.

    Constructing one takes the first step. A ``last_epoch`` other than -1 resumes after that epoch,
    and needs the "initial_lr" that an earlier scheduler left in each parameter group.
    """

    _get_lr_called_within_step = False
    _is_initial = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _copied(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: parameter group {number} has no 'initial_lr' to "
                    "resume from; load the optimizer's state first, or leave last_epoch at -1"
                )
        self.base_lrs = rates(optimizer, "initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            name, given = type(self).__name__, type(optimizer).__name__
            raise TypeError(f"{name}: expected an Optimizer, got {given}")
        self.optimizer = optimizer

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def get_lr(self) -> Rates:
        """The rates for ``last_epoch``, which ``step`` has just advanced."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> Rates:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Set the next epoch's rates. Call it after the optimizer's step."""
        if self._step_count == 1 and not getattr(self.optimizer, "_opt_called", True):
            # Libraries silence this warning by its opening words, so those are PyTorch's.
            warnings.warn(
                "Detected call of `lr_scheduler.step()` before `optimizer.step()`, so the "
                "schedule's first rate goes unused; step the optimizer first",
                stacklevel=2,
            )
        self._step_count += 1
        if epoch is not None:
            warnings.warn(EPOCH_WARNING, stacklevel=2)
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._apply_rates(closed_form or self.get_lr)

    def _apply_rates(self, compute: Callable[[], Rates]) -> None:
        with _enable_get_lr_call(self):
            set_rates(self.optimizer, compute())
        self._last_lr = rates(self.optimizer)

    def state_dict(self) -> StateDict:
        """The attributes, less the optimizer. That holds the current rates, so save it too."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take the attributes from what ``state_dict`` returned."""
        vars(self).update(state_dict)


class _LRScheduler(LRScheduler):
    """The older name of the base class."""


@contextlib.contextmanager
def _enable_get_lr_call(scheduler: LRScheduler) -> Iterator[None]:
    scheduler._get_lr_called_within_step = True
    try:
        yield
    finally:
        scheduler._get_lr_called_within_step = False


def _warn_get_lr_called_within_step(scheduler: LRScheduler) -> None:
    if not scheduler._get_lr_called_within_step:
        message = "get_lr() computes a step; for the current rates, use get_last_lr()"
        warnings.warn(message, stacklevel=3)


def _format_param(name: str, optimizer: Optimizer, param: Any) -> list[Any]:
    """An argument that is either one value for all parameter groups, or one for each."""
    count = len(optimizer.param_groups)
    values = param if isinstance(param, (list, tuple)) else [param] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values, for {count} parameter groups")
    return [_copied(value) for value in values]


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def rates(optimizer: Optimizer, key: str = "lr") -> Rates:
    return [_copied(group[key]) for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, values: Rates) -> None:
    """A rate that is a tensor is filled in place, since others may hold it."""
    values, groups = list(values), optimizer.param_groups
    if len(values) != len(groups):
        raise ValueError(
            f"the scheduler has {len(values)} rates, for {len(groups)} parameter groups; "
            "add every group before making the scheduler"
        )
    for group, value in zip(groups, values, strict=True):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(value.reshape(()) if isinstance(value, Tensor) else value)
        else:
            group["lr"] = value


def require(scheduler: LRScheduler, condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(f"{type(scheduler).__name__}: {message}")


def require_choice(scheduler: LRScheduler, name: str, value: Any, choices: Any) -> None:
    require(scheduler, value in choices, f"{name} must be one of {list(choices)}, got {value!r}")


def require_count(scheduler: LRScheduler, name: str, value: Any, least: int = 1) -> None:
    valid = isinstance(value, int) and value >= least
    require(scheduler, valid, f"{name} must be an integer >= {least}, got {value!r}")


def saved_callable(function: Any) -> dict[str, Any] | None:
    """A callable object's attributes. A plain function has no state, and may not pickle."""
    if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__"):
        return None
    return dict(vars(function))


def restore_callable(function: Any, saved: dict[str, Any] | None) -> None:
    if saved:
        vars(function).update(saved)


def cosine(start: Any, end: Any, progress: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def linear(start: Any, end: Any, progress: float) -> Any:
    return start + (end - start) * progress


#: The ways from one value to another, by their ``anneal_strategy``.
ANNEALINGS = {"cos": cosine, "linear": linear}
