"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    numbers,
    objective,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["Adadelta"]


class Adadelta(Elementwise):
    """Descent scaled by the root mean square of recent steps over that of recent gradients."""

    _BUFFERS = "square_avg", "acc_delta"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "eps", "weight_decay", "rho"))
        self._require(rho <= 1, f"rho must be in [0, 1], got {rho}")

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, rho, eps = numbers(group, "lr", "rho", "eps")
        return updates._adadelta_, (*objective(group), lr, rho, 1 - rho, eps)
