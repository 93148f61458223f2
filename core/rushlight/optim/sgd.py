"""Stochastic gradient descent."""

from __future__ import annotations

from rushlight.dispatch.keys import SPARSE
from rushlight.ops import updates
from rushlight.optim._common import (
    Builtin,
    Group,
    numbers,
    objective,
    runner,
    zero_state,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["SGD"]


class SGD(Builtin):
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
        super().__init__(params, self._checked(locals(), "lr", "momentum", "weight_decay"))
        self._require(
            not nesterov or (momentum > 0 and dampening == 0),
            "nesterov needs a positive momentum and no dampening, "
            f"got momentum={momentum} and dampening={dampening}",
        )

    def _update_sparsely(self, param: Tensor, grad: Tensor, group: Group) -> None:
        """The buffer is sparse too, with an entry for whatever has ever had a gradient."""
        lr, momentum, dampening, decay = numbers(
            group, "lr", "momentum", "dampening", "weight_decay"
        )
        grad = -grad if group["maximize"] else grad
        if SPARSE not in param._impl.keys:
            self._check_no_decay(group)
        elif decay:
            grad = grad + param * decay
        if momentum:
            state, grad = self.state[param], grad.coalesce() if grad.is_sparse else grad
            if (buffer := state.get("momentum_buffer")) is None:
                buffer = state["momentum_buffer"] = grad.clone()
            else:
                buffer.mul_(momentum).add_(grad * (1 - dampening))
            grad = buffer * momentum + grad if group["nesterov"] else buffer
        param.sub_(grad * lr)

    def _update_group(self, group: Group) -> None:
        lr, momentum, dampening = numbers(group, "lr", "momentum", "dampening")
        (decay, maximize), nesterov = objective(group), bool(group["nesterov"])
        plain = not momentum
        run = runner(updates._sgd_ if plain else updates._sgd_momentum_, group)
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if SPARSE in grad._impl.keys:
                self._update_sparsely(param, grad, group)
                continue
            if plain:
                run(param, grad, decay, maximize, lr)
                continue
            state, grad_weight = self.state[param], 1 - dampening
            if (buffer := state.get("momentum_buffer")) is None:
                buffer = state["momentum_buffer"] = zero_state(param)
                grad_weight = 1.0
            elif SPARSE in buffer._impl.keys:
                buffer = state["momentum_buffer"] = buffer.to_dense()
            run(param, buffer, grad, decay, maximize, lr, momentum, grad_weight, nesterov)
