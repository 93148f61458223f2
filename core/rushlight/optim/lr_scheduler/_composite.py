"""Schedules made of other schedules: one after another, or all at once."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from rushlight.optim.lr_scheduler._base import LRScheduler, rates, require, set_rates
from rushlight.optim.lr_scheduler._plateau import ReduceLROnPlateau
from rushlight.optim.optimizer import Optimizer, StateDict


class _Composite(LRScheduler):
    def _adopt(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        require(self, len(schedulers), "needs at least one scheduler")
        for number, each in enumerate(schedulers):
            if not hasattr(each, "optimizer"):
                raise TypeError(f"{type(self).__name__}: expected a scheduler, got {each!r}")
            optimizer = optimizer or each.optimizer
            require(self, each.optimizer == optimizer, f"scheduler {number} has another optimizer")
            needs_metric = isinstance(each, ReduceLROnPlateau)
            require(self, not needs_metric, "has no metric to pass to a ReduceLROnPlateau")
        self.optimizer, self._schedulers = schedulers[0].optimizer, schedulers

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        saved, own = state_dict["_schedulers"], self._schedulers
        require(
            self, len(saved) <= len(own), f"has {len(own)} schedulers, but {len(saved)} were saved"
        )
        super().load_state_dict({**state_dict, "_schedulers": own})
        for scheduler, state in zip(own, saved, strict=False):
            scheduler.load_state_dict(state)


class SequentialLR(_Composite):
    """Follow each scheduler in turn, starting the next from its epoch 0 at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: list[LRScheduler],
        milestones: list[int],
        last_epoch: int = -1,
    ) -> None:
        self._adopt(schedulers, optimizer)
        wanted, given = len(schedulers) - 1, len(milestones)
        require(self, given == wanted, f"needs {wanted} milestones for its schedulers, got {given}")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        # Each scheduler took a step when it was made, and only the first to run should have.
        set_rates(optimizer, rates(optimizer, "initial_lr"))
        self.recursive_undo()
        first = schedulers[bisect.bisect_right(milestones, 0)]
        first._initial_step()
        self._last_lr = first.get_last_lr()

    def recursive_undo(self, sched: Any = None) -> None:
        """Take back the epoch that each scheduler counted when it was made."""
        sched = self if sched is None else sched
        if hasattr(sched, "_schedulers"):
            for inner in sched._schedulers:
                self.recursive_undo(inner)
        elif hasattr(sched, "last_epoch"):
            sched.last_epoch -= 1

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            current._update_lr(0)
        else:
            current.step()
        self._last_lr = current.get_last_lr()

    def _update_lr(self, epoch: int | None = None) -> None:
        """Start, as a later stage of an outer sequence."""
        self.last_epoch = 0
        first = self._schedulers[bisect.bisect_right(self._milestones, 0)]
        first._update_lr(0)
        self._last_lr = first.get_last_lr()


class ChainedScheduler(_Composite):
    """Step all the schedulers at every step, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._adopt(schedulers, optimizer)
        self._last_lr = rates(self.optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = rates(self.optimizer)

    def _update_lr(self, epoch: int | None = None) -> None:
        """Start, as a later stage of a sequence."""
        set_rates(self.optimizer, rates(self.optimizer, "initial_lr"))
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = rates(self.optimizer)
