"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

import math

from rushlight.ops._sparse import is_sparse
from rushlight.ops.reductions import vector_norm
from rushlight.optim._common import (
    Builtin,
    Group,
    State,
    advance,
    host_scalar,
    numbers,
    zero_state,
)
from rushlight.optim.optimizer import ParamsT
from rushlight.tensors.dtypes import finfo, widened
from rushlight.tensors.tensor import Tensor

__all__ = ["Adafactor"]


class Adafactor(Builtin):
    """Descent scaled by a mean square that a matrix keeps only for its rows and its columns.

    A step's root mean square is at most ``d * min(lr, t**-0.5)`` times the parameter's own, which
    counts as at least ``eps[1]``. ``eps[0]`` bounds the divisor, and defaults to the dtype's.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, self._checked(locals(), "lr", "weight_decay"))
        self._require(beta2_decay <= 0, f"beta2_decay must be <= 0, got {beta2_decay}")
        self._require((eps[0] or 0) >= 0 and eps[1] >= 0, f"eps must be >= 0, got {eps}")
        self._require(d >= 1, f"d must be >= 1, got {d}")

    def _update_group(self, group: Group) -> None:
        lr, beta2_decay, d, decay = numbers(group, "lr", "beta2_decay", "d", "weight_decay")
        floor, least_size = group["eps"]
        sign = 1 if group["maximize"] else -1
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if is_sparse(grad):
                self._update_sparsely(param, grad, group)
                continue
            if param.is_complex():
                raise RuntimeError("Adafactor: complex parameters are not supported")
            state = self.state[param]
            if not state:
                state.update(_initial_state(param))
            count = advance(state["step"])
            eps = finfo(param.dtype).eps if floor is None else floor
            variance = _variance(state, grad, count**beta2_decay, eps)
            update = variance.clamp(min=eps * eps).rsqrt_().mul_(grad)
            # The two sizes stay on the device, so that it never waits for the host.
            size = _root_mean_square(param).clamp_(min=least_size)
            excess = _root_mean_square(update).div_(d).clamp_(min=1.0)
            if decay:
                param.mul_(1 - lr * decay)
            param.addcmul_(update, size.div_(excess), value=sign * min(lr, count**-0.5))


def _initial_state(param: Tensor) -> State:
    if param.ndim < 2:
        return {"step": host_scalar(0.0), "variance": zero_state(param)}
    *batch, rows, columns = param.shape
    row_var, col_var = param.new_zeros((*batch, rows, 1)), param.new_zeros((*batch, 1, columns))
    return {"step": host_scalar(0.0), "row_var": row_var, "col_var": col_var}


def _variance(state: State, grad: Tensor, rate: float, eps: float) -> Tensor:
    """Move the averages towards the squared gradient, and estimate each element's from them."""
    rows: Tensor = state["variance" if grad.ndim < 2 else "row_var"]
    if grad.ndim < 2:
        return rows.lerp_(grad * grad, rate)
    columns: Tensor = state["col_var"]
    for average, dim in ((rows, -1), (columns, -2)):
        average.lerp_(vector_norm(grad, 2, dim, True).square_().div_(grad.shape[dim]), rate)
    return (rows * columns).div_(rows.mean(-2, keepdim=True).clamp_(min=eps))


def _root_mean_square(tensor: Tensor) -> Tensor:
    norm: Tensor = vector_norm(tensor.to(widened(tensor.dtype)), 2)
    return norm.div_(math.sqrt(tensor.numel()))
