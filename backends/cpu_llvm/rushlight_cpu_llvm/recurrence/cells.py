"""Each kind of cell on vectors. The tape is that of the core's decomposition, so the two mix."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rushlight_cpu_llvm import vmath
from rushlight_cpu_llvm.values import Value

Values = list[Value]


class Cell(NamedTuple):
    """``last`` is the last state before the step: an LSTM's cell, and else the hidden state."""

    gates: int
    states: int
    has_memory: bool
    is_gated: bool  # whether the gradients of a gate's two terms differ
    #: From the input's terms, the hidden state's and ``last``: the new states, and the tape.
    step: Callable[[Values, Values, Value], tuple[Values, Values]]
    #: From the new states' gradients, the tape and ``last``: those of the terms, with the hidden
    #: state's after the input's if they differ; and that of ``last``, if it has one of its own.
    backward: Callable[[Values, Values, Value], tuple[Values, Value | None]]


def _sigmoid(x: Value) -> Value:
    return 1.0 / (vmath.exp(-x) + 1.0)


def _elman(activate: Callable[[Value], Value], slope: Callable[[Value, Value], Value]) -> Cell:
    def step(driven: Values, recurrent: Values, last: Value) -> tuple[Values, Values]:
        hidden = [activate(driven[0] + recurrent[0])]
        return hidden, hidden

    return Cell(1, 1, False, False, step, lambda grads, tape, last: ([slope(*grads, *tape)], None))


def _lstm(driven: Values, recurrent: Values, last: Value) -> tuple[Values, Values]:
    squashes = _sigmoid, _sigmoid, vmath.tanh, _sigmoid
    i, f, g, o = (squash(x + h) for squash, x, h in zip(squashes, driven, recurrent, strict=True))
    cell = f * last + i * g
    return [o * vmath.tanh(cell), cell], [i, f, g, o, cell]


def _lstm_backward(grads: Values, tape: Values, last: Value) -> tuple[Values, Value]:
    (of_hidden, of_cell), (i, f, g, o, cell) = grads, tape
    bounded = vmath.tanh(cell)
    of_cell += of_hidden * o * (1 - bounded * bounded)
    slopes = [of_cell * g * i * (1 - i), of_cell * last * f * (1 - f), of_cell * i * (1 - g * g)]
    return [*slopes, of_hidden * bounded * o * (1 - o)], of_cell * f


def _gru(driven: Values, recurrent: Values, last: Value) -> tuple[Values, Values]:
    reset, update = (_sigmoid(driven[at] + recurrent[at]) for at in range(2))
    new = vmath.tanh(driven[2] + reset * recurrent[2])
    return [new + update * (last - new)], [reset, update, new, recurrent[2]]


def _gru_backward(grads: Values, tape: Values, last: Value) -> tuple[Values, Value]:
    (grad,), (reset, update, new, term) = grads, tape
    of_new = grad * (1 - update) * (1 - new * new)
    shared = [of_new * term * reset * (1 - reset), grad * (last - new) * update * (1 - update)]
    return [*shared, of_new, *shared, of_new * reset], grad * update


CELLS = {
    "rnn_tanh": _elman(vmath.tanh, lambda grad, y: grad * (1 - y * y)),
    "rnn_relu": _elman(
        lambda x: x.builder.select(x < 0.0, 0.0, x),
        lambda grad, y: y.builder.select(y <= 0.0, 0.0, grad),
    ),
    "lstm": Cell(4, 2, True, False, _lstm, _lstm_backward),
    "gru": Cell(3, 1, True, True, _gru, _gru_backward),
}
