"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

from typing import Any

from rushlight.ops import updates
from rushlight.optim._common import (
    Elementwise,
    Group,
    State,
    Update,
    advance,
    numbers,
    objective,
    runner,
    update_entries,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["Adagrad"]


class Adagrad(Elementwise):
    """Descent that divides each element by the root of the sum of all its squared gradients.

    Step number ``t`` has the rate ``lr / (1 + (t - 1) * lr_decay)``.
    """

    _BUFFERS = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            self._checked(
                locals(), "lr", "eps", "weight_decay", "lr_decay", "initial_accumulator_value"
            ),
        )
        for group in self.param_groups:  # at once, so that share_memory has something to share
            for param in group["params"]:
                self.state[param] = self._initial_state(param, group)

    def share_memory(self) -> None:
        """Move the sums to memory that other processes can map."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _initial_values(self, group: Group) -> dict[str, Any]:
        return {"sum": group["initial_accumulator_value"]}

    def _update_sparsely(self, param: Tensor, grad: Tensor, group: Group) -> None:
        self._check_no_decay(group)
        state = self.state[param]
        if not state:
            state.update(self._initial_state(param, group))
        rule, scalars = self._plan_update(group, advance(state["step"]), state)
        update_entries(runner(rule, group), [param, state["sum"]], grad, *scalars)

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, lr_decay, eps = numbers(group, "lr", "lr_decay", "eps")
        return updates._adagrad_, (*objective(group), lr / (1 + (count - 1) * lr_decay), eps)
