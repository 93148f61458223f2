"""Averaging a model's weights over training: equally (Izmailov and others, 2018) or with decay."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import rushlight
from rushlight.optim.lr_scheduler._base import (
    ANNEALINGS,
    LRScheduler,
    Rates,
    _format_param,
    _warn_get_lr_called_within_step,
    linear,
    require_choice,
    require_count,
)
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors.tensor import Tensor

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Both take the average, the current value and the count so far. The second works in place.
_Average = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _equal(average: Tensor, current: Tensor, count: Any) -> Tensor:
    with rushlight.no_grad():
        return average + (current - average) / (count + 1)  # type: ignore[no-any-return]


def _decaying(decay: float, average: Tensor, current: Tensor, count: Any) -> Tensor:
    with rushlight.no_grad():
        return decay * average + (1 - decay) * current


def _in_place(
    function: _Average,
    decay: float | None,
    averages: Sequence[Tensor],
    currents: Sequence[Tensor],
    count: Any,
) -> None:
    weight = 1 / (int(count) + 1) if decay is None else 1 - decay
    with rushlight.no_grad():
        for average, current in zip(averages, currents, strict=True):
            if average.dtype._is_inexact and average.dtype is current.dtype:
                average.lerp_(current, weight)
            else:
                average.copy_(function(average, current, count))


def get_swa_avg_fn() -> _Average:
    """An ``avg_fn`` that weighs all updates equally."""
    return _equal


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An ``avg_fn`` that keeps ``decay`` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be in [0, 1], got {decay}")
    return functools.partial(_decaying, decay)


def get_swa_multi_avg_fn() -> _MultiAverage:
    """A ``multi_avg_fn`` that weighs all updates equally."""
    return functools.partial(_in_place, _equal, None)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """A ``multi_avg_fn`` that keeps ``decay`` of the average at each update."""
    return functools.partial(_in_place, get_ema_avg_fn(decay), decay)


class AveragedModel(rushlight.nn.Module):
    """A copy of a model, ``module``, whose parameters are a running average of the original's.

    By default all updates weigh the same. Buffers are averaged with ``use_buffers``, else copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: rushlight.nn.Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", rushlight.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: rushlight.nn.Module) -> None:
        """Take the model's current values into the average."""
        averaged = _paired(self.module.parameters(), model.parameters())
        copied = _paired(self.module.buffers(), model.buffers())
        if self.n_averaged == 0:
            averaged, copied = [], averaged + copied
        elif self.use_buffers:
            averaged, copied = averaged + copied, []
        for own, current in copied:
            own.copy_(current)
        alike = defaultdict(list)
        for pair in averaged:
            alike[pair[0].device, pair[0].dtype].append(pair)
        for (device, _), pairs in alike.items():
            count = self.n_averaged.to(device)
            if self.avg_fn is None:
                averages, currents = map(list, zip(*pairs, strict=True))
                (self.multi_avg_fn or get_swa_multi_avg_fn())(averages, currents, count)
            else:
                for own, current in pairs:
                    own.copy_(self.avg_fn(own, current, count))
        self.n_averaged.add_(1)


def _paired(own: Iterable[Tensor], others: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    own, others = list(own), list(others)
    if len(own) != len(others):
        raise ValueError(f"update_parameters: the model has {len(others)} tensors, not {len(own)}")
    return [(a.detach(), b.detach().to(a.device)) for a, b in zip(own, others, strict=True)]


def update_bn(loader: Iterable[Any], model: rushlight.nn.Module, device: Any = None) -> None:
    """Estimate batch norms' statistics afresh, from batches that are inputs or begin with one."""
    kind = rushlight.nn.modules.batchnorm._BatchNorm
    momentums = {each: each.momentum for each in model.modules() if isinstance(each, kind)}
    if not momentums:
        return
    was_training = model.training
    try:
        with rushlight.no_grad():
            for norm in momentums:
                norm.reset_running_stats()
                norm.momentum = None  # all batches weigh the same
            model.train()
            for batch in loader:
                inputs = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momentums.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Move the rate to ``swa_lr`` in ``anneal_epochs``, by "cos" or "linear", and hold it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        require_choice(self, "anneal_strategy", anneal_strategy, ANNEALINGS)
        require_count(self, "anneal_epochs", anneal_epochs, least=0)
        targets = _format_param("swa_lr", optimizer, swa_lr)
        for group, target in zip(optimizer.param_groups, targets, strict=True):
            group["swa_lr"] = target
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _distance(self, step: int) -> float:
        """The share of the way to ``swa_lr`` that is left after so many steps."""
        progress = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return float(ANNEALINGS[self._anneal_strategy](1, 0, progress))

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        before, now = self._distance(self._step_count - 2), self._distance(self._step_count - 1)
        kept = now / before if before else 0
        return [linear(x["swa_lr"], x["lr"], kept) for x in self.optimizer.param_groups]
