"""Schedules that multiply the rates by a factor.

Most scale the current rate and not the initial one, so that several can act on one optimizer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rushlight.optim.lr_scheduler._base import (
    LRScheduler,
    Rates,
    _format_param,
    _warn_get_lr_called_within_step,
    rates,
    require,
    restore_callable,
    saved_callable,
)
from rushlight.optim.optimizer import Optimizer, StateDict

_Lambda = Callable[[int], float]


class _ByLambdas(LRScheduler):
    """A schedule with a function of the epoch for each parameter group."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: _Lambda | Sequence[_Lambda], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = _format_param("lr_lambda", optimizer, lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be callable, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _scaled(self, values: Rates) -> Rates:
        require(
            self, len(values) == len(self.lr_lambdas), "each parameter group needs an lr_lambda"
        )
        return [x * f(self.last_epoch) for x, f in zip(values, self.lr_lambdas, strict=True)]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"lr_lambdas": list(map(saved_callable, self.lr_lambdas))}

    def load_state_dict(self, state_dict: StateDict) -> None:
        for function, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=False):
            restore_callable(function, saved)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class LambdaLR(_ByLambdas):
    """The initial rate times ``lr_lambda(epoch)``."""

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_ByLambdas):
    """At each step, multiply the rate by ``lr_lambda(epoch)``."""

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        current = rates(self.optimizer)
        return current if self._is_initial else self._scaled(current)


class _ByFactor(LRScheduler):
    """A schedule that scales all groups alike."""

    def _step_factor(self, epoch: int) -> float:
        """The rate in this epoch over that in the one before."""
        raise NotImplementedError

    def _total_factor(self, epoch: int) -> float:
        """The rate in this epoch over the initial one."""
        raise NotImplementedError

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        factor = self._step_factor(self.last_epoch)
        return [rate * factor for rate in rates(self.optimizer)]

    def _get_closed_form_lr(self) -> Rates:
        return [rate * self._total_factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_ByFactor):
    """Multiply the rate by ``gamma`` every ``step_size`` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1

    def _total_factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_ByFactor):
    """Multiply the rate by ``gamma`` at each of the ``milestones``."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)

    def _total_factor(self, epoch: int) -> float:
        return self.gamma ** sum(times for at, times in self.milestones.items() if at <= epoch)


class ExponentialLR(_ByFactor):
    """Multiply the rate by ``gamma`` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma

    def _total_factor(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_ByFactor):
    """Scale the rate by ``factor`` for the first ``total_iters`` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 <= factor <= 1, f"factor must be in [0, 1], got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1

    def _total_factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_ByFactor):
    """Scale the rate by a factor that moves evenly to ``end_factor`` in ``total_iters`` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 < start_factor <= 1, f"start_factor must be in (0, 1], got {start_factor}")
        require(self, 0 <= end_factor <= 1, f"end_factor must be in [0, 1], got {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        if self._is_initial or epoch > self.total_iters:
            return 1
        return self._total_factor(epoch) / self._total_factor(epoch - 1)

    def _total_factor(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1)
        return self.start_factor * (1 - progress) + self.end_factor * progress


class PolynomialLR(_ByFactor):
    """Scale the rate by ``(1 - epoch / total_iters) ** power``, until it is zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _step_factor(self, epoch: int) -> float:
        if self._is_initial or epoch > self.total_iters:
            return 1
        left = self.total_iters - epoch
        return float((left / (left + 1)) ** self.power)

    def _total_factor(self, epoch: int) -> float:
        return float(max(1 - epoch / self.total_iters, 0) ** self.power)
