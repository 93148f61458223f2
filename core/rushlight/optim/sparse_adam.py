"""Adam for sparse gradients, such as those of ``Embedding(sparse=True)``."""

from __future__ import annotations

from typing import Any

from rushlight.ops import updates
from rushlight.ops._sparse import is_sparse
from rushlight.optim._common import Builtin, Group, numbers, update_entries, zero_state
from rushlight.optim.optimizer import Optimizer, ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["SparseAdam"]


class SparseAdam(Builtin):
    """Adam on only those elements that a gradient names. The others, and their averages, stay.

    Step number ``t`` moves the averages as ``Adam`` does, and then::

        param -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * exp_avg / (sqrt(exp_avg_sq) + eps)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "eps"))
        self._require(lr > 0 and eps > 0, f"lr and eps must be positive, got {lr} and {eps}")
        listed = [param for group in self.param_groups for param in group["params"]]
        is_plain = not any(is_sparse(param) or param.is_complex() for param in listed)
        self._require(is_plain, "the parameters themselves must be strided and real")

    def __setstate__(self, state: dict[str, Any]) -> None:
        Optimizer.__setstate__(self, state)  # here the step count is an int, as in PyTorch's files

    def _update_group(self, group: Group) -> None:
        params = [param for param in group["params"] if param.grad is not None]
        if not all(is_sparse(param.grad) for param in params):
            raise RuntimeError("SparseAdam does not support dense gradients; use Adam")
        for param in params:
            self._update_sparsely(param, param.grad, group)

    def _update_sparsely(self, param: Tensor, grad: Tensor, group: Group) -> None:
        state = self.state[param]
        if not state:
            state.update(step=0, exp_avg=zero_state(param), exp_avg_sq=zero_state(param))
        count = state["step"] = int(state["step"]) + 1
        lr, beta1, beta2, eps = numbers(group, "lr", "betas", "eps")
        step_size = lr * (1 - beta2**count) ** 0.5 / (1 - beta1**count)
        terms = None, bool(group.get("maximize")), 1.0, 1 - beta1, beta2, 1 - beta2
        targets = [param, state["exp_avg"], state["exp_avg_sq"]]
        update_entries(updates._adam_, targets, grad, *terms, step_size, 1.0, eps)
