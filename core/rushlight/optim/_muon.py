"""Muon (Jordan and others, 2024)."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.ops._sparse import is_sparse
from rushlight.optim._common import (
    Builtin,
    Group,
    numbers,
    zero_state,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.tensor import Tensor

__all__ = ["Muon"]


class Muon(Builtin):
    """Momentum for matrices, whose singular values are brought near 1 before each step.

    That takes ``ns_steps`` of a Newton-Schulz iteration, in bfloat16. ``adjust_lr_fn`` scales the
    rate by the matrix's shape: "original", or "match_rms_adamw" to reuse AdamW's settings.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "momentum", "weight_decay"))

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        try:
            self._check_group(param_group)
        except ValueError:
            self.param_groups.pop()
            raise

    def _check_group(self, group: Group) -> None:
        scaling, steps, terms = group["adjust_lr_fn"], group["ns_steps"], group["ns_coefficients"]
        known = scaling is None or scaling in _SCALINGS
        self._require(known, f"adjust_lr_fn must be one of {list(_SCALINGS)}, got {scaling!r}")
        self._require(steps < 100, f"ns_steps must be below 100, got {steps}")
        self._require(len(terms) == 3, f"ns_coefficients must be three numbers, got {terms}")
        for param in group["params"]:
            shape = tuple(param.shape)
            self._require(len(shape) == 2, f"takes only matrices, got a parameter of shape {shape}")
            if param.is_complex():
                raise RuntimeError("Muon: complex parameters are not supported")

    def _update_group(self, group: Group) -> None:
        lr, decay, momentum = numbers(group, "lr", "weight_decay", "momentum")
        scaling = _SCALINGS[group["adjust_lr_fn"] or "original"]
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if is_sparse(grad):
                self._update_sparsely(param, grad, group)
                continue
            state = self.state[param]
            if "momentum_buffer" not in state:
                state["momentum_buffer"] = zero_state(param)
            buffer = state["momentum_buffer"].lerp_(grad, 1 - momentum)
            direction = grad.lerp(buffer, momentum) if group["nesterov"] else buffer
            update = _orthogonalized(direction, group)
            param.mul_(1 - lr * decay).add_(update, alpha=-lr * scaling(*param.shape))


_SCALINGS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / max(1, columns))),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Apply ``a * s + b * s**3 + c * s**5`` again and again to each singular value ``s``."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the shorter side is the smaller
        return _orthogonalized(matrix.t(), group).t()
    a, b, c, eps = numbers(group, "ns_coefficients", "eps")
    x = matrix.bfloat16()
    x = x / x.norm().clamp(min=eps)
    for _ in range(group["ns_steps"]):
        gram = x @ x.t()
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
