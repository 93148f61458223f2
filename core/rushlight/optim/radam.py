"""Rectified Adam (Liu and others, 2020)."""

from __future__ import annotations

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    adam_terms,
    numbers,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["RAdam"]


class RAdam(Elementwise):
    """``Adam`` that trusts the average square more as steps pass, and at first not at all."""

    _BUFFERS = "exp_avg", "exp_avg_sq"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "eps", "weight_decay"))

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, beta1, beta2, eps = numbers(group, "lr", "betas", "eps")
        terms, step_size = adam_terms(group, lr, beta1, beta2), lr / (1 - beta1**count)
        # How many terms the average square amounts to: in the limit, and by now.
        limit, filled = 2 / (1 - beta2) - 1, 1 - beta2**count
        length = limit - 2 * count * beta2**count / filled
        if length <= 5:
            return updates._radam_warmup_, (*terms, step_size)
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return updates._adam_, (*terms, step_size * (trust * filled) ** 0.5, 1.0, eps)
