"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.ops.updates import _sgd_, _sgd_momentum_
from rushlight.optim import _common
from rushlight.optim.optimizer import Optimizer, ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["SGD"]

# What a saved group means by leaving an option out.
_IMPLIED = {
    "nesterov": False,
    "maximize": False,
    "foreach": None,
    "differentiable": False,
    "fused": False,
}


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    With ``g = grad + weight_decay * param``, a step is::

        buffer = momentum * buffer + (1 - dampening) * g  # the first time, g itself
        param -= lr * (g + momentum * buffer if nesterov else buffer)

    ``maximize`` negates ``grad``. Without momentum the step is ``lr * g``, and there is no state.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        _common.check_options(self, defaults, "lr", "momentum", "weight_decay")
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError(
                f"{type(self).__name__}: nesterov needs a positive momentum and no dampening, "
                f"got momentum={momentum} and dampening={dampening}"
            )
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option, value in _IMPLIED.items():
                group.setdefault(option, value)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return _common.run_step(self, self._update_group, closure)

    def _update_group(self, group: dict[str, Any]) -> None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        decay, dampening = float(group["weight_decay"]) or None, float(group["dampening"])
        nesterov, maximize = bool(group["nesterov"]), bool(group["maximize"])
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if not momentum:
                _sgd_.call(param, grad, decay, maximize, lr)
                continue
            state, grad_weight = self.state[param], 1 - dampening
            if (buffer := state.get("momentum_buffer")) is None:
                buffer = state["momentum_buffer"] = _common.zero_state(param)
                grad_weight = 1.0
            _sgd_momentum_.call(
                param, buffer, grad, decay, maximize, lr, momentum, grad_weight, nesterov
            )
