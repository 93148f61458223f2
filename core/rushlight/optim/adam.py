"""Adam (Kingma and Ba, 2015), and its AMSGrad variant (Reddi, Kale and Kumar, 2018)."""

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

__all__ = ["Adam"]


class Adam(Elementwise):
    """Descent along the average gradient, divided by the root of its average square.

    With ``g = grad + weight_decay * param``, step number ``t`` is::

        exp_avg = beta1 * exp_avg + (1 - beta1) * g
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * g**2
        param -= lr * exp_avg / (1 - beta1**t) / (sqrt(exp_avg_sq / (1 - beta2**t)) + eps)

    ``amsgrad`` divides by the largest ``exp_avg_sq`` so far, and ``maximize`` negates ``grad``.
    ``decoupled_weight_decay`` applies the decay as ``AdamW`` does.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        betas = tuple(betas)  # type: ignore[assignment]
        super().__init__(params, self._checked(locals(), "lr", "eps", "weight_decay"))
        alike = any(all(isinstance(beta, kind) for beta in betas) for kind in (float, Tensor))
        self._require(alike, f"betas must be two floats or two tensors, got {betas}")

    def _buffer_names(self, group: Group) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2]

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        lr, beta1, beta2, eps = numbers(group, "lr", "betas", "eps")
        corrections = lr / (1 - beta1**count), (1 - beta2**count) ** -0.5
        rule = updates._amsgrad_ if group["amsgrad"] else updates._adam_
        return rule, (*adam_terms(group, lr, beta1, beta2), *corrections, eps)
