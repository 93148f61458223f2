"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from typing import Any

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    assign,
    numbers,
    objective,
    read,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["ASGD"]


class ASGD(Elementwise):
    """Descent at the falling rate ``lr / (1 + lambd * lr * t) ** alpha``, with decay ``lambd``.

    The state "ax" holds the average of the parameter's values since step ``t0``.
    """

    _BUFFERS = ("ax",)
    _HOST_SCALARS = "eta", "mu"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "weight_decay"))

    def _initial_values(self, group: Group) -> dict[str, Any]:
        return {"eta": numbers(group, "lr")[0], "mu": 1.0}

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, lambd, alpha, t0 = numbers(group, "lr", "lambd", "alpha", "t0")
        eta, mu = read(state["eta"]), read(state["mu"])
        assign(state, "eta", lr / (1 + lambd * lr * count) ** alpha)
        assign(state, "mu", 1 / max(1, count - t0))
        return updates._asgd_, (*objective(group), 1 - lambd * eta, eta, mu)
