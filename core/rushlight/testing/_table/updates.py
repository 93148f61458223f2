"""Rows for the optimizers' update rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.testing._table.row import (
    FLOATING,
    SUMMED,
    Array,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def _gradient(param: Array, grad: Array, weight_decay: float | None, maximize: bool) -> Array:
    return (-grad if maximize else grad) + (weight_decay or 0) * param


def _sgd(param: Array, *rest: Any) -> Array:
    *objective, lr = rest
    return param - lr * _gradient(param, *objective)


def _sgd_momentum(param: Array, velocity: Array, *rest: Any) -> tuple[Array, Array]:
    *objective, lr, momentum, grad_weight, nesterov = rest
    grad = _gradient(param, *objective)
    velocity = momentum * velocity + grad_weight * grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


def _amsgrad(
    param: Array, first: Array, second: Array, most: Array, *rest: Any
) -> tuple[Array, ...]:
    *objective, shrink, rate1, beta2, rate2, step_size, root_correction, eps = rest
    grad = _gradient(param, *objective)
    first, second = (1 - rate1) * first + rate1 * grad, beta2 * second + rate2 * grad**2
    most = np.maximum(most, second)
    param = shrink * param - step_size * first / (root_correction * np.sqrt(most) + eps)
    return param, first, second, most


def _adam(param: Array, first: Array, second: Array, *rest: Any) -> tuple[Array, ...]:
    return _amsgrad(param, first, second, 0, *rest)[:3]


def _update(name: str, reference: Reference, states: int, *settings: tuple[Any, ...]) -> Row:
    """The first state is an average of gradients, and any others are averages of squares."""

    def samples(make: Make) -> Samples:
        for shape in ((3, 19), (), (0,)):
            for objective, factors in zip(((None, False), (0.1, True)), settings * 2, strict=False):
                state = [make(*shape, low=0.1 if n else -3) for n in range(states)]
                yield call(make(*shape), *state, make(*shape), *objective, *factors)

    return Row(name, reference, samples, accepts=FLOATING, tolerance=SUMMED, differentiable=False)


_ADAM = 0.99, 0.1, 0.95, 0.05, 0.3, 1.5, 0.01

ROWS = [
    _update("_sgd_", _sgd, 0, (0.1,)),
    _update("_sgd_momentum_", _sgd_momentum, 1, (0.1, 0.9, 0.8, False), (0.1, 0.9, 1.0, True)),
    _update("_adam_", _adam, 2, _ADAM),
    _update("_amsgrad_", _amsgrad, 3, _ADAM),
]
