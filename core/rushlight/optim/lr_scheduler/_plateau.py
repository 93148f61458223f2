"""The schedule that follows a metric, and not the epoch."""

from __future__ import annotations

import math
import warnings
from typing import SupportsFloat

from rushlight.optim.lr_scheduler._base import (
    EPOCH_WARNING,
    LRScheduler,
    _format_param,
    rates,
    require,
    require_choice,
    set_rates,
)
from rushlight.optim.optimizer import Optimizer, StateDict


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by ``factor`` once a metric has stalled for more than ``patience`` epochs.

    To improve is to pass the best so far by ``threshold``, which is "rel"ative or "abs"olute.
    After a cut, ``cooldown`` epochs go uncounted. A cut of ``eps`` or less is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: list[float] | float = 0,
        eps: float = 1e-8,
    ) -> None:
        require(self, factor < 1, f"factor must be below 1, got {factor}")
        self._attach(optimizer)
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = _format_param("min_lr", optimizer, min_lr)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self.last_epoch, self._last_lr = 0, rates(optimizer)
        self._init_is_better(mode, threshold, threshold_mode)
        self._reset()

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        require_choice(self, "mode", mode, ("min", "max"))
        require_choice(self, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = math.inf if mode == "min" else -math.inf

    def _reset(self) -> None:
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric, and cut the rates if it is time."""
        current = float(metrics)
        if epoch is not None:
            warnings.warn(EPOCH_WARNING, stacklevel=2)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(current, self.best):
            self.best, self.num_bad_epochs = current, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = rates(self.optimizer)

    def _reduce_lr(self, epoch: int) -> None:
        current = rates(self.optimizer)
        if len(current) != len(self.min_lrs):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"{type(self).__name__}: min_lrs has {len(self.min_lrs)} values, but the "
                    f"optimizer now has {len(current)} parameter groups; extend it"
                )
            self.min_lrs = [self.default_min_lr] * len(current)
        for number, (rate, least) in enumerate(zip(map(float, current), self.min_lrs, strict=True)):
            if rate - (cut := max(rate * self.factor, least)) > self.eps:
                current[number] = cut
        set_rates(self.optimizer, current)

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict)
        self._init_is_better(self.mode, self.threshold, self.threshold_mode)
