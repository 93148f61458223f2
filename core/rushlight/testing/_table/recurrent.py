"""Rows for recurrent networks. The reference takes the sequences of a batch one at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.testing._table.losses import layer
from rushlight.testing._table.random import dropout
from rushlight.testing._table.row import Array, Make, Samples, call

_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "lstm": 4, "gru": 3}


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _step(
    mode: str, x: Array, hx: Any, w_ih: Array, w_hh: Array, b_ih: Array = 0, b_hh: Array = 0
) -> Any:
    driven, recurrent = x @ w_ih.T + b_ih, (hx[0] if mode == "lstm" else hx) @ w_hh.T + b_hh
    total = driven + recurrent
    if mode == "lstm":
        i, f, g, o = np.split(total, 4, -1)
        cell = _sigmoid(f) * hx[1] + _sigmoid(i) * np.tanh(g)
        return _sigmoid(o) * np.tanh(cell), cell
    if mode == "gru":
        reset, update, _ = np.split(_sigmoid(total), 3, -1)
        new = np.tanh(np.split(driven, 3, -1)[2] + reset * np.split(recurrent, 3, -1)[2])
        return (1 - update) * new + update * hx
    return np.tanh(total) if mode == "rnn_tanh" else np.maximum(total, 0)


def _sweep(mode: str, xs: Array, states: list[Array], weights: Sequence[Array]) -> Any:
    """The outputs and the last states for one sequence."""
    outputs, projects = [], len(weights) % 2
    for x in xs:
        if mode == "lstm":
            hidden, cell = _step(mode, x, states, *weights[: len(weights) - projects])
            states = [weights[-1] @ hidden if projects else hidden, cell]
        else:
            states = [_step(mode, x, states[0], *weights)]
        outputs.append(states[0])
    return np.array(outputs), states


def network(mode: str, x: Array, *args: Any) -> tuple[Array, ...]:
    if x.ndim == 3:
        *args, batch_first = args  # type: ignore[assignment]
        x = x.swapaxes(0, 1) if batch_first else x
        sizes = np.full(len(x), x.shape[1])
    else:
        sizes, *args = args  # type: ignore[assignment]
    hx, params, _, layers, p, train, bidirectional = args
    lasts = [state.copy() for state in (hx if mode == "lstm" else [hx])]
    ways, width = 1 + bidirectional, lasts[0].shape[-1]
    rows, each = x.reshape(-1, x.shape[-1]), len(params) // (layers * ways)
    for depth in range(layers):
        rows = dropout(rows, p, train) if depth else rows
        outputs = np.empty((len(rows), ways, width))
        for way, which in np.ndindex(ways, sizes[0]):
            at = depth * ways + way
            places = ((np.cumsum(sizes) - sizes)[sizes > which] + which)[:: -1 if way else 1]
            first, weights = [last[at, which] for last in lasts], params[at * each :][:each]
            outputs[places, way], states = _sweep(mode, rows[places], first, weights)
            for last, state in zip(lasts, states, strict=True):
                last[at, which] = state
        rows = outputs.reshape(len(rows), ways * width)
    output = rows.reshape(*x.shape[:-1], ways * width)
    return output.swapaxes(0, 1) if x.ndim == 3 and batch_first else output, *lasts


def _small(make: Make, *shape: int) -> Array:
    return make(*shape, low=-1, high=1)


def _weights(make: Make, mode: str, features: int, size: int, out: int, bias: bool) -> list[Array]:
    rows = _GATES[mode] * size
    shapes = [(rows, features), (rows, out), *[(rows,)] * 2 * bias, *[(out, size)] * (out != size)]
    # As a layer draws them. Larger ones would magnify the rounding errors at every step.
    return [make(*shape, low=-(size**-0.5), high=size**-0.5) for shape in shapes]


def _networks(mode: str, make: Make) -> Samples:
    def options(
        batch: int, size: int = 2, out: int = 0, bias: bool = True, layers: int = 1, ways: int = 1
    ) -> list[Any]:
        out = out or size
        widths = [2] * ways + [out * ways] * ways * (layers - 1)
        params = [w for width in widths for w in _weights(make, mode, width, size, out, bias)]
        hidden, cell = (_small(make, layers * ways, batch, n) for n in (out, size))
        return [[hidden, cell] if mode == "lstm" else hidden, params, bias, layers]

    plain, both = (0.0, True, False), (0.0, True, True)
    yield call(_small(make, 3, 2, 2), *options(2), *plain, False)
    yield call(_small(make, 2, 2, 2), *options(2, 1, 0, False, 2, 2), *both, True).plainly()
    if mode == "lstm":
        yield call(_small(make, 2, 2, 2), *options(2, out=1), *plain, False).plainly()
    if make.thorough:
        yield call(_small(make, 9, 3, 2), *options(3, 19), *plain, False).plainly()
        yield call(_small(make, 2, 2, 2), *options(2, layers=2), 0.25, True, False, False).plainly()
        yield call(_small(make, 2, 0, 2), *options(0), *plain, False).plainly()
    yield call(_small(make, 0, 2, 2), *options(2), *plain, False).raises(RuntimeError)
    yield call(_small(make, 3, 2, 3), *options(2), *plain, False).raises(RuntimeError)
    yield call(_small(make, 3, 2, 2), *options(1), *plain, False).raises(RuntimeError)
    yield call(_small(make, 3, 2, 2), *options(2), *both, False).raises(RuntimeError)


def _cells(mode: str, make: Make) -> Samples:
    def state(batch: int) -> Any:
        hidden, cell = _small(make, batch, 2), _small(make, batch, 2)
        return [hidden, cell] if mode == "lstm" else hidden

    yield call(_small(make, 2, 3), state(2), *_weights(make, mode, 3, 2, 2, True))
    yield call(_small(make, 1, 3), state(1), *_weights(make, mode, 3, 2, 2, False)).plainly()
    weights = _weights(make, mode, 3, 2, 2, True)
    yield call(_small(make, 2, 3), state(1), *weights).raises(RuntimeError)
    yield call(_small(make, 2, 4), state(2), *weights).raises(RuntimeError)


ROWS = [
    layer(f"{mode}{suffix}", functools.partial(reference, mode), functools.partial(samples, mode))
    for mode in _GATES
    for suffix, reference, samples in (("", network, _networks), ("_cell", _step, _cells))
]
