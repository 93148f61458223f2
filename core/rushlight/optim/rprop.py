"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from typing import Any

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    numbers,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["Rprop"]


class Rprop(Elementwise):
    """Descent by the gradient's sign alone, with a step size for each element.

    The size starts at ``lr``. It is multiplied by ``etas[0]`` when the sign flips and by
    ``etas[1]`` when it holds, and stays between the two ``step_sizes``.
    """

    _BUFFERS = "prev", "step_size"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr"))
        self._require(0 < etas[0] < 1 < etas[1], f"needs 0 < etas[0] < 1 < etas[1], got {etas}")

    def _initial_values(self, group: Group) -> dict[str, Any]:
        return {"step_size": numbers(group, "lr")[0]}

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        return updates._rprop_, (bool(group["maximize"]), *numbers(group, "etas", "step_sizes"))
