"""RMSprop (Tieleman and Hinton, 2012), and its centered variant (Graves, 2013)."""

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

__all__ = ["RMSprop"]


class RMSprop(Elementwise):
    """Descent along ``grad / (sqrt(square_avg) + eps)``, where the average decays by ``alpha``.

    ``centered`` divides by the standard deviation instead. Momentum gathers the scaled gradients.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, self._checked(locals(), "lr", "eps", "weight_decay", "momentum", "alpha")
        )

    def _buffer_names(self, group: Group) -> tuple[str, ...]:
        names = ("square_avg", "momentum_buffer") if group["momentum"] > 0 else ("square_avg",)
        return (*names, "grad_avg") if group["centered"] else names

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, alpha, eps, momentum = numbers(group, "lr", "alpha", "eps", "momentum")
        scalars, centered = (*objective(group), lr, alpha, 1 - alpha, eps), group["centered"]
        if momentum > 0:
            rule = updates._rmsprop_centered_momentum_ if centered else updates._rmsprop_momentum_
            return rule, (*scalars, momentum)
        return updates._rmsprop_centered_ if centered else updates._rmsprop_, scalars
