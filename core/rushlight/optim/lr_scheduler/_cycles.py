"""Schedules that swing between two rates, some with a momentum that swings the other way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from rushlight.optim.lr_scheduler._base import (
    ANNEALINGS,
    LRScheduler,
    Rates,
    _format_param,
    _warn_get_lr_called_within_step,
    cosine,
    linear,
    rates,
    require,
    require_choice,
    require_count,
    restore_callable,
    saved_callable,
    set_rates,
)
from rushlight.optim.optimizer import Optimizer, StateDict

_PerGroup = float | list[float]


class CosineAnnealingLR(LRScheduler):
    """Fall to ``eta_min`` along half a cosine in ``T_max`` epochs, and then rise again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        current, epoch, floor = rates(self.optimizer), self.last_epoch, self.eta_min
        if self._is_initial:
            return current
        if self._step_count == 1 and epoch > 0:
            return self._get_closed_form_lr()
        height = cosine(1, 0, epoch / self.T_max)
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # no ratio leads up from the floor
            pairs = zip(current, self.base_lrs, strict=True)
            return [rate + (base - floor) * height for rate, base in pairs]
        ratio = height / cosine(1, 0, (epoch - 1) / self.T_max)
        return [floor + (rate - floor) * ratio for rate in current]

    def _get_closed_form_lr(self) -> Rates:
        return [cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Fall to ``eta_min`` along half a cosine in ``T_0`` epochs, and start again from the top.

    Each fall takes ``T_mult`` times as long as the last. ``step`` may be given a fractional epoch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        require_count(self, "T_0", T_0)
        require_count(self, "T_mult", T_mult)
        require(
            self, isinstance(eta_min, (int, float)), f"eta_min must be a number, got {eta_min!r}"
        )
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            epoch = epoch or 0
            require(self, 0 <= epoch < math.inf, f"epoch must be finite and >= 0, got {epoch}")
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._apply_rates(self.get_lr)


class _WithMomentum(LRScheduler):
    """A schedule that may also set "momentum", or else the first of the "betas"."""

    def _prepare_momentum(
        self, base: _PerGroup, most: _PerGroup, fresh: bool
    ) -> tuple[list[Any], list[Any]]:
        optimizer = self.optimizer
        self.use_beta1 = "betas" in optimizer.defaults
        has_momentum = self.use_beta1 or "momentum" in optimizer.defaults
        require(self, has_momentum, "the optimizer has no momentum; give cycle_momentum=False")
        lows = _format_param("base_momentum", optimizer, base)
        highs = _format_param("max_momentum", optimizer, most)
        if fresh:
            for group, low, high in zip(optimizer.param_groups, lows, highs, strict=True):
                group.update(max_momentum=high, base_momentum=low)
        return lows, highs

    def _set_momentums(self, values: list[Any]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            if self.use_beta1:
                group["betas"] = (value, *group["betas"][1:])
            else:
                group["momentum"] = value


# For each mode: what its amplitude is a function of, and that function of it and gamma.
_AMPLITUDES: dict[str, tuple[str, Callable[[float, float], float]]] = {
    "triangular": ("cycle", lambda x, gamma: 1.0),
    "triangular2": ("cycle", lambda x, gamma: 0.5 ** (x - 1)),
    "exp_range": ("iterations", lambda x, gamma: gamma**x),
}


class CyclicLR(_WithMomentum):
    """Rise evenly from ``base_lr`` to ``max_lr`` and fall back, over and over (Smith, 2017).

    The amplitude holds ("triangular"), halves each cycle ("triangular2"), shrinks by ``gamma`` each
    step ("exp_range"), or is ``scale_fn`` of the count of "cycle"s or "iterations".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: _PerGroup,
        max_lr: _PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.8,
        max_momentum: _PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None:
            require_choice(self, "mode", mode, _AMPLITUDES)
            scale_mode = _AMPLITUDES[mode][0]
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn_custom, self.cycle_momentum = scale_fn, cycle_momentum
        down = step_size_up if step_size_down is None else step_size_down
        require(
            self,
            step_size_up > 0 and down >= 0,
            f"the step sizes must be positive, got {step_size_up} and {down}",
        )
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        base_lrs = _format_param("base_lr", optimizer, base_lr)
        self.max_lrs = _format_param("max_lr", optimizer, max_lr)
        if cycle_momentum:
            bounds = self._prepare_momentum(base_momentum, max_momentum, last_epoch == -1)
            self.base_momentums, self.max_momentums = bounds
        if last_epoch == -1:
            set_rates(optimizer, base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The amplitude, as a share of the distance between the bounds."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return _AMPLITUDES[self.mode][1](x, self.gamma)

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        cycles, steps = divmod(self.last_epoch, self.total_size)
        phase, peak = steps / self.total_size, self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            momentums = zip(self.max_momentums, self.base_momentums, strict=True)
            self._set_momentums([linear(high, low, height) for high, low in momentums])
        bounds = zip(self.base_lrs, self.max_lrs, strict=True)
        return [linear(low, high, height) for low, high in bounds]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_scale_fn_custom": saved_callable(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: StateDict) -> None:
        restore_callable(self._scale_fn_custom, state_dict["_scale_fn_custom"])
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_WithMomentum):
    """Rise to ``max_lr`` for ``pct_start`` of the steps, and then fall (Smith and Topin, 2019).

    It starts at ``max_lr / div_factor``, and ends ``final_div_factor`` times lower than that.
    With ``three_phase`` it first falls back to the start as fast as it rose.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: _PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.85,
        max_momentum: _PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or epochs and steps_per_epoch")
            require_count(self, "epochs", epochs)
            require_count(self, "steps_per_epoch", steps_per_epoch)
            total_steps = epochs * steps_per_epoch
        require_count(self, "total_steps", total_steps)
        is_share = isinstance(pct_start, float) and 0 <= pct_start <= 1
        require(self, is_share, f"pct_start must be a float in [0, 1], got {pct_start!r}")
        require_choice(self, "anneal_strategy", anneal_strategy, ANNEALINGS)
        self.total_steps, self.cycle_momentum = total_steps, cycle_momentum
        self._anneal_func_type = anneal_strategy
        self._schedule_phases = _phases(pct_start * total_steps - 1, total_steps - 1, three_phase)
        max_lrs = _format_param("max_lr", optimizer, max_lr)
        if cycle_momentum:
            self._prepare_momentum(base_momentum, max_momentum, last_epoch == -1)
        if last_epoch == -1:
            for group, most in zip(optimizer.param_groups, max_lrs, strict=True):
                start = most / div_factor
                group.update(initial_lr=start, max_lr=most, min_lr=start / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        _warn_get_lr_called_within_step(self)
        step, start, total = self.last_epoch, 0.0, self.total_steps
        require(self, step <= total, f"was stepped {step} times, but total_steps is {total}")
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        progress, anneal = (
            (step - start) / length if length else 1.0,
            ANNEALINGS[self._anneal_func_type],
        )

        def values(kind: str) -> list[Any]:
            first, last = phase[f"start_{kind}"], phase[f"end_{kind}"]
            return [anneal(x[first], x[last], progress) for x in self.optimizer.param_groups]

        if self.cycle_momentum:
            self._set_momentums(values("momentum"))
        return values("lr")


def _phases(peak: float, last: int, three_phase: bool) -> list[dict[str, Any]]:
    """Each phase's last step, and the options of a group between which it moves."""
    corners = [
        (0, "initial_lr", "max_momentum"),
        (peak, "max_lr", "base_momentum"),
        *([(2 * peak, "initial_lr", "max_momentum")] if three_phase else []),
        (last, "min_lr", "max_momentum"),
    ]
    return [
        {
            "end_step": b[0],
            "start_lr": a[1],
            "end_lr": b[1],
            "start_momentum": a[2],
            "end_momentum": b[2],
        }
        for a, b in itertools.pairwise(corners)
    ]
