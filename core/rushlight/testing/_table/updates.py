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


def _nadam(param: Array, first: Array, second: Array, *rest: Any) -> tuple[Array, ...]:
    *common, grad_step = rest
    grad, (root_correction, eps) = _gradient(param, *rest[:3]), common[-2:]
    param, first, second = _adam(param, first, second, *common)
    return param - grad_step * grad / (root_correction * np.sqrt(second) + eps), first, second


def _radam_warmup(*args: Any) -> tuple[Array, ...]:
    return _adam(*args, 0, 1)


def _adamax(param: Array, first: Array, peak: Array, *rest: Any) -> tuple[Array, ...]:
    *objective, rate1, beta2, step_size, eps = rest
    grad = _gradient(param, *objective)
    first, peak = (1 - rate1) * first + rate1 * grad, np.maximum(beta2 * peak, abs(grad) + eps)
    return param - step_size * first / peak, first, peak


def _asgd(param: Array, average: Array, *rest: Any) -> tuple[Array, Array]:
    *objective, shrink, eta, mu = rest
    param = shrink * param - eta * _gradient(param, *objective)
    return param, (1 - mu) * average + mu * param


def _rprop(param: Array, prev: Array, size: Array, grad: Array, *rest: Any) -> tuple[Array, ...]:
    maximize, shrink, grow, least, most = rest
    grad = -grad if maximize else grad
    size = np.clip(
        size * np.select([grad * prev < 0, grad * prev > 0], [shrink, grow], 1), least, most
    )
    grad = np.where(grad * prev < 0, 0, grad)
    return param - np.sign(grad) * size, grad, size


def _adagrad(param: Array, total: Array, *rest: Any) -> tuple[Array, Array]:
    *objective, lr, eps = rest
    return _rmsprop(param, total, *objective, lr, 1, 1, eps)


def _adadelta(param: Array, squares: Array, deltas: Array, *rest: Any) -> tuple[Array, ...]:
    *objective, lr, rho, rate, eps = rest
    grad = _gradient(param, *objective)
    squares = rho * squares + rate * grad**2
    delta = grad * np.sqrt((deltas + eps) / (squares + eps))
    return param - lr * delta, squares, rho * deltas + rate * delta**2


def _rmsprop_in_full(
    param: Array, squares: Array, velocity: Array, mean: Array | None, *rest: Any
) -> tuple[Array, ...]:
    *objective, lr, alpha, rate, eps, momentum = rest
    grad = _gradient(param, *objective)
    squares = alpha * squares + rate * grad**2
    mean = 0 if mean is None else (1 - rate) * mean + rate * grad
    velocity = momentum * velocity + grad / (np.sqrt(squares - mean**2) + eps)
    return param - lr * velocity, squares, velocity, mean


def _rmsprop(param: Array, squares: Array, *rest: Any) -> tuple[Array, Array]:
    return _rmsprop_momentum(param, squares, 0, *rest, 0)[:2]


def _rmsprop_momentum(
    param: Array, squares: Array, velocity: Array, *rest: Any
) -> tuple[Array, ...]:
    return _rmsprop_in_full(param, squares, velocity, None, *rest)[:3]


def _rmsprop_centered(param: Array, squares: Array, mean: Array, *rest: Any) -> tuple[Array, ...]:
    param, squares, _, mean = _rmsprop_in_full(param, squares, 0, mean, *rest, 0)
    return param, squares, mean


# The range of each kind of state: signed, positive, and a square that exceeds any signed one's.
_RANGES = {"s": (-3, 3), "p": (0.1, 3), "l": (12, 16)}
_OBJECTIVES = (None, False), (0.1, True)


def _update(
    name: str,
    reference: Reference,
    states: str,
    *settings: tuple[Any, ...],
    objectives: tuple[tuple[Any, ...], ...] = _OBJECTIVES,
) -> Row:
    """``states`` has a letter of ``_RANGES`` for each tensor of state."""

    def samples(make: Make) -> Samples:
        for shape in ((3, 19), (), (0,)):
            for objective, factors in zip(objectives, settings * 2, strict=False):
                state = [make(*shape, low=_RANGES[x][0], high=_RANGES[x][1]) for x in states]
                yield call(make(*shape), *state, make(*shape), *objective, *factors)

    return Row(name, reference, samples, accepts=FLOATING, tolerance=SUMMED, differentiable=False)


_ADAM = 0.99, 0.1, 0.95, 0.05, 0.3, 1.5, 0.01
_RMSPROP = 0.1, 0.9, 0.1, 0.01

ROWS = [
    _update("_sgd_", _sgd, "", (0.1,)),
    _update("_sgd_momentum_", _sgd_momentum, "s", (0.1, 0.9, 0.8, False), (0.1, 0.9, 1.0, True)),
    _update("_adam_", _adam, "sp", _ADAM),
    _update("_amsgrad_", _amsgrad, "spp", _ADAM),
    _update("_nadam_", _nadam, "sp", (*_ADAM, 0.2)),
    _update("_radam_warmup_", _radam_warmup, "sp", _ADAM[:5]),
    _update("_adamax_", _adamax, "sp", (0.1, 0.95, 0.3, 0.01)),
    _update("_asgd_", _asgd, "s", (0.99, 0.1, 1.0), (0.99, 0.1, 0.25)),
    _update("_rprop_", _rprop, "sp", (0.5, 1.25, 0.25, 2.0), objectives=((False,), (True,))),
    _update("_adagrad_", _adagrad, "p", (0.1, 0.01)),
    _update("_adadelta_", _adadelta, "pp", _RMSPROP),
    _update("_rmsprop_", _rmsprop, "p", _RMSPROP),
    _update("_rmsprop_momentum_", _rmsprop_momentum, "ps", (*_RMSPROP, 0.8)),
    _update("_rmsprop_centered_", _rmsprop_centered, "ls", _RMSPROP),
    _update("_rmsprop_centered_momentum_", _rmsprop_in_full, "lss", (*_RMSPROP, 0.8)),
]
