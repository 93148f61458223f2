"""The optimizers' update rules: each is one pass over a parameter, its gradient and its state.

Factors such as ``1 - beta2`` arrive ready made, since float32 would lose most of their digits in
the subtraction. A ``weight_decay`` of None leaves the term out, where 0 would turn inf into NaN.
"""

from __future__ import annotations

from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING
from rushlight.tensors.tensor import Tensor

_OBJECTIVE = "Tensor grad, float? weight_decay, bool maximize"


def _gradient(param: Tensor, grad: Tensor, weight_decay: Tensor | None, maximize: bool) -> Tensor:
    """The gradient of what is minimised: the objective or its negative, plus the L2 penalty."""
    grad = -grad if maximize else grad
    return grad if weight_decay is None else grad + weight_decay * param


@pointwise(f"_sgd_(Tensor(a!) param, {_OBJECTIVE}, float lr) -> Tensor(a!)", accepts=FLOATING)
def _sgd_(
    param: Tensor, grad: Tensor, weight_decay: Tensor | None, maximize: bool, lr: Tensor
) -> Tensor:
    return param - lr * _gradient(param, grad, weight_decay, maximize)


@pointwise(
    f"_sgd_momentum_(Tensor(a!) param, Tensor(b!) velocity, {_OBJECTIVE}, float lr, "
    "float momentum, float grad_weight, bool nesterov) -> (Tensor(a!), Tensor(b!))",
    accepts=FLOATING,
)
def _sgd_momentum_(
    param: Tensor,
    velocity: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    momentum: Tensor,
    grad_weight: Tensor,
    nesterov: bool,
) -> tuple[Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    velocity = momentum * velocity + grad_weight * grad
    direction = grad + momentum * velocity if nesterov else velocity
    return param - lr * direction, velocity


# Adam multiplies the parameter by ``shrink``, which is AdamW's decay. Each average moves towards
# its new term at its ``rate``, which is 1 - beta. The averages start at zero, and so are biased:
# ``step_size`` makes up for that in the first, and ``root_correction`` in the root of the second.
_MOMENTS = "Tensor(a!) param, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq"
_FACTORS = (
    "float shrink, float rate1, float beta2, float rate2, float step_size, "
    "float root_correction, float eps"
)


@pointwise(
    f"_adam_({_MOMENTS}, {_OBJECTIVE}, {_FACTORS}) -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    accepts=FLOATING,
)
def _adam_(
    param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    shrink: Tensor,
    rate1: Tensor,
    beta2: Tensor,
    rate2: Tensor,
    step_size: Tensor,
    root_correction: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    exp_avg, exp_avg_sq = _moments(exp_avg, exp_avg_sq, grad, rate1, beta2, rate2)
    change = _adam_change(exp_avg, exp_avg_sq, step_size, root_correction, eps)
    return shrink * param - change, exp_avg, exp_avg_sq


@pointwise(
    f"_amsgrad_({_MOMENTS}, Tensor(d!) max_exp_avg_sq, {_OBJECTIVE}, {_FACTORS}) "
    "-> (Tensor(a!), Tensor(b!), Tensor(c!), Tensor(d!))",
    accepts=FLOATING,
)
def _amsgrad_(
    param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    max_exp_avg_sq: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    shrink: Tensor,
    rate1: Tensor,
    beta2: Tensor,
    rate2: Tensor,
    step_size: Tensor,
    root_correction: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    exp_avg, exp_avg_sq = _moments(exp_avg, exp_avg_sq, grad, rate1, beta2, rate2)
    max_exp_avg_sq = max_exp_avg_sq.maximum(exp_avg_sq)
    change = _adam_change(exp_avg, max_exp_avg_sq, step_size, root_correction, eps)
    return shrink * param - change, exp_avg, exp_avg_sq, max_exp_avg_sq


def _moments(
    first: Tensor, second: Tensor, grad: Tensor, rate1: Tensor, beta2: Tensor, rate2: Tensor
) -> tuple[Tensor, Tensor]:
    return first.lerp(grad, rate1), beta2 * second + rate2 * grad * grad


def _adam_change(
    first: Tensor, second: Tensor, step_size: Tensor, root_correction: Tensor, eps: Tensor
) -> Tensor:
    return step_size * first / (root_correction * second.sqrt() + eps)
