"""Adam with Nesterov momentum (Dozat, 2016)."""

from __future__ import annotations

from typing import Any

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    adam_terms,
    assign,
    numbers,
    read,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["NAdam"]


class NAdam(Elementwise):
    """``Adam`` that looks a step ahead, with a momentum that grows from half of ``beta1``.

    At step ``t`` the momentum is ``beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)``.
    """

    _BUFFERS = "exp_avg", "exp_avg_sq"
    _HOST_SCALARS = ("mu_product",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, self._checked(locals(), "lr", "eps", "weight_decay", "momentum_decay")
        )

    def _initial_values(self, group: Group) -> dict[str, Any]:
        return {"mu_product": 1.0}

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, beta1, beta2, eps, decay = numbers(group, "lr", "betas", "eps", "momentum_decay")
        mu = beta1 * (1 - 0.5 * 0.96 ** (count * decay))
        mu_next = beta1 * (1 - 0.5 * 0.96 ** ((count + 1) * decay))
        product = assign(state, "mu_product", read(state["mu_product"]) * mu)
        step_size, grad_step = lr * mu_next / (1 - product * mu_next), lr * (1 - mu) / (1 - product)
        factors = step_size, (1 - beta2**count) ** -0.5, eps, grad_step
        return updates._nadam_, (*adam_terms(group, lr, beta1, beta2), *factors)
