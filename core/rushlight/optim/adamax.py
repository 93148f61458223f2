"""Adamax (Kingma and Ba, 2015)."""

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

__all__ = ["Adamax"]


class Adamax(Elementwise):
    """``Adam`` that divides by a decaying maximum of ``|grad|``, in place of a root mean square."""

    _BUFFERS = "exp_avg", "exp_inf"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "eps", "weight_decay"))

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, beta1, beta2, eps = numbers(group, "lr", "betas", "eps")
        return updates._adamax_, (*objective(group), 1 - beta1, beta2, lr / (1 - beta1**count), eps)
