"""The optimizers' update rules: each is one pass over a parameter, its gradient and its state.

Factors such as ``1 - beta2`` arrive ready made, since float32 would lose most of their digits in
the subtraction. A ``weight_decay`` of None leaves the term out, where 0 would turn inf into NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.complex_parts import real_numbers
from rushlight.tensors.tensor import Tensor

#: Each rule as a plain function, which returns the new values and which autograd can follow.
formulas: dict[Operator, Callable[..., Any]] = {}

_SCALAR_TYPES = {"Tensor": "float", "Tensor | None": "float?", "bool": "bool"}


def _rule(body: Callable[..., Any]) -> Operator:
    """Declare a rule. It writes to the arguments before ``grad``; those after it are scalars."""
    *names, _ = types = body.__annotations__
    split = names.index("grad")
    written = [f"Tensor({alias}!)" for alias in "abcd"[:split]]
    kinds = [*written, "Tensor", *[_SCALAR_TYPES[types[name]] for name in names[split + 1 :]]]
    arguments = ", ".join([f"{kind} {name}" for kind, name in zip(kinds, names, strict=True)])
    returns = written[0] if split == 1 else f"({', '.join(written)})"
    op = pointwise(f"{body.__name__}({arguments}) -> {returns}", accepts=FLOATING)(body)
    formulas[op] = body
    op.complex = lambda *args: op.apply(tuple(map(real_numbers, args)))  # each part on its own
    return op


def _gradient(param: Tensor, grad: Tensor, weight_decay: Tensor | None, maximize: bool) -> Tensor:
    """The gradient of what is minimised: the objective or its negative, plus the L2 penalty."""
    grad = -grad if maximize else grad
    return grad if weight_decay is None else grad + weight_decay * param


def _mean_square(average: Tensor, term: Tensor, beta: Tensor, rate: Tensor) -> Tensor:
    return beta * average + rate * term * term


@_rule
def _sgd_(
    param: Tensor, grad: Tensor, weight_decay: Tensor | None, maximize: bool, lr: Tensor
) -> Tensor:
    grad = _gradient(param, grad, weight_decay, maximize)
    return param - lr * grad


@_rule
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


@_rule
def _asgd_(
    param: Tensor,
    average: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    shrink: Tensor,
    eta: Tensor,
    mu: Tensor,
) -> tuple[Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    param = shrink * param - eta * grad
    return param, average.lerp(param, mu)


@_rule
def _rprop_(
    param: Tensor,
    prev: Tensor,
    step_size: Tensor,
    grad: Tensor,
    maximize: bool,
    shrink: Tensor,
    grow: Tensor,
    least: Tensor,
    most: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = -grad if maximize else grad
    agreement = grad * prev
    step_size = (grow * step_size).where(agreement > 0, step_size)
    step_size = (shrink * step_size).where(agreement < 0, step_size).clamp(least, most)
    grad = grad.where(~(agreement < 0), 0.0)  # after an overshoot it rests for a step
    return param - grad.sign() * step_size, grad, step_size


# Adam multiplies the parameter by ``shrink``, which is AdamW's decay. Each average moves towards
# its new term at its ``rate``, which is 1 - beta. The averages start at zero, and so are biased:
# ``step_size`` makes up for that in the first, and ``root_correction`` in the root of the second.


@_rule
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
    exp_avg, exp_avg_sq = exp_avg.lerp(grad, rate1), _mean_square(exp_avg_sq, grad, beta2, rate2)
    change = step_size * exp_avg / (root_correction * exp_avg_sq.sqrt() + eps)
    return shrink * param - change, exp_avg, exp_avg_sq


@_rule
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
    exp_avg, exp_avg_sq = exp_avg.lerp(grad, rate1), _mean_square(exp_avg_sq, grad, beta2, rate2)
    max_exp_avg_sq = max_exp_avg_sq.maximum(exp_avg_sq)
    change = step_size * exp_avg / (root_correction * max_exp_avg_sq.sqrt() + eps)
    return shrink * param - change, exp_avg, exp_avg_sq, max_exp_avg_sq


@_rule
def _nadam_(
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
    grad_step: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    exp_avg, exp_avg_sq = exp_avg.lerp(grad, rate1), _mean_square(exp_avg_sq, grad, beta2, rate2)
    change = (step_size * exp_avg + grad_step * grad) / (root_correction * exp_avg_sq.sqrt() + eps)
    return shrink * param - change, exp_avg, exp_avg_sq


@_rule
def _radam_warmup_(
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
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    exp_avg, exp_avg_sq = exp_avg.lerp(grad, rate1), _mean_square(exp_avg_sq, grad, beta2, rate2)
    return shrink * param - step_size * exp_avg, exp_avg, exp_avg_sq


@_rule
def _adamax_(
    param: Tensor,
    exp_avg: Tensor,
    exp_inf: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    rate1: Tensor,
    beta2: Tensor,
    step_size: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    exp_avg, exp_inf = exp_avg.lerp(grad, rate1), (beta2 * exp_inf).maximum(grad.abs() + eps)
    return param - step_size * exp_avg / exp_inf, exp_avg, exp_inf


@_rule
def _adagrad_(
    param: Tensor,
    total: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    total = total + grad * grad
    return param - lr * grad / (total.sqrt() + eps), total


@_rule
def _adadelta_(
    param: Tensor,
    square_avg: Tensor,
    acc_delta: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    rho: Tensor,
    rate: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    square_avg = _mean_square(square_avg, grad, rho, rate)
    delta = (acc_delta + eps).sqrt() / (square_avg + eps).sqrt() * grad
    return param - lr * delta, square_avg, _mean_square(acc_delta, delta, rho, rate)


# A kernel writes a fixed set of tensors, so RMSprop has a rule for each set that it may keep.


@_rule
def _rmsprop_(
    param: Tensor,
    square_avg: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    alpha: Tensor,
    rate: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    square_avg = _mean_square(square_avg, grad, alpha, rate)
    return param - lr * grad / (square_avg.sqrt() + eps), square_avg


@_rule
def _rmsprop_momentum_(
    param: Tensor,
    square_avg: Tensor,
    velocity: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    alpha: Tensor,
    rate: Tensor,
    eps: Tensor,
    momentum: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    square_avg = _mean_square(square_avg, grad, alpha, rate)
    velocity = momentum * velocity + grad / (square_avg.sqrt() + eps)
    return param - lr * velocity, square_avg, velocity


@_rule
def _rmsprop_centered_(
    param: Tensor,
    square_avg: Tensor,
    grad_avg: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    alpha: Tensor,
    rate: Tensor,
    eps: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    square_avg, grad_avg = _mean_square(square_avg, grad, alpha, rate), grad_avg.lerp(grad, rate)
    deviation = (square_avg - grad_avg * grad_avg).sqrt()
    return param - lr * grad / (deviation + eps), square_avg, grad_avg


@_rule
def _rmsprop_centered_momentum_(
    param: Tensor,
    square_avg: Tensor,
    velocity: Tensor,
    grad_avg: Tensor,
    grad: Tensor,
    weight_decay: Tensor | None,
    maximize: bool,
    lr: Tensor,
    alpha: Tensor,
    rate: Tensor,
    eps: Tensor,
    momentum: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad = _gradient(param, grad, weight_decay, maximize)
    square_avg, grad_avg = _mean_square(square_avg, grad, alpha, rate), grad_avg.lerp(grad, rate)
    deviation = (square_avg - grad_avg * grad_avg).sqrt()
    velocity = momentum * velocity + grad / (deviation + eps)
    return param - lr * velocity, square_avg, velocity, grad_avg
