"""The arithmetic of each kind of recurrent cell: one kernel for a step, and one for its backward.

A step gets each gate's term from the input and its term from the hidden state, and ``last``: the
state that it updates elementwise. It writes its output, and leaves the gates' values in place of
the input's terms. Those, with a ``memory`` if it has one, are the *tape* that its backward reads.

The backward writes the gradients of the terms. ``carried`` is the gradient of the state that was
updated, and becomes that of ``last``, less what reaches it through the weights.
"""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.dispatch.operator import Operator
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.tensors.tensor import Tensor

Formula = Callable[..., tuple[Tensor, ...]]


class Cell(NamedTuple):
    gates: int
    formula: Formula  # the step as ordinary tensor code, which autograd can follow
    step: Operator
    backward: Operator
    has_memory: bool = False
    #: Whether a gate scales the hidden state's term, so that the two terms' gradients differ.
    is_gated: bool = False


def _kernel(body: Callable[..., Any], parameters: str) -> Operator:
    """Fuse a body that returns new values for those of the parameters that are marked ``!``."""
    declared = []
    for letter, word in zip(string.ascii_lowercase, parameters.split(), strict=False):
        kind = {"!": f"Tensor({letter}!)", "?": "Tensor?"}.get(word[-1], "Tensor")
        declared.append((kind, word.rstrip("!?")))
    arguments = ", ".join(f"{kind} {name}" for kind, name in declared)
    results = ", ".join(kind for kind, _ in declared if "!" in kind)
    return pointwise(f"{body.__name__}_({arguments}) -> ({results})", accepts=FLOATING)(body)


def _tanh_step(gate: Tensor, recurrent: Tensor, last: Tensor) -> tuple[Tensor, ...]:
    hidden = (gate + recurrent).tanh()
    return hidden, hidden


def _tanh_step_backward(carried: Tensor, grad: Tensor, gate: Tensor) -> Tensor:
    return (carried + grad) * (1 - gate * gate)


def _relu_step(gate: Tensor, recurrent: Tensor, last: Tensor) -> tuple[Tensor, ...]:
    hidden = (gate + recurrent).relu()
    return hidden, hidden


def _relu_step_backward(carried: Tensor, grad: Tensor, gate: Tensor) -> Tensor:
    return where(gate <= 0, 0, carried + grad)


def _elman(formula: Formula, backward: Callable[..., Tensor]) -> Cell:
    step = _kernel(formula, "output! gate! recurrent last")
    return Cell(1, formula, step, _kernel(backward, "carried slope! grad later? gate last"))


# The gates are the input, the forget, the candidate and the output gate. The memory is the cell.
def _lstm_step(
    i: Tensor,
    f: Tensor,
    g: Tensor,
    o: Tensor,
    hi: Tensor,
    hf: Tensor,
    hg: Tensor,
    ho: Tensor,
    last: Tensor,
) -> tuple[Tensor, ...]:
    i, f, g, o = (i + hi).sigmoid(), (f + hf).sigmoid(), (g + hg).tanh(), (o + ho).sigmoid()
    cell = f * last + i * g
    return o * cell.tanh(), i, f, g, o, cell


def _lstm_step_backward(
    carried: Tensor,
    grad: Tensor,
    later: Tensor | None,  # what the output gets from the next step, unless that is in ``grad``
    i: Tensor,
    f: Tensor,
    g: Tensor,
    o: Tensor,
    memory: Tensor,
    last: Tensor,
) -> tuple[Tensor, ...]:
    grad = grad if later is None else grad + later
    squashed = memory.tanh()
    total = carried + grad * o * (1 - squashed * squashed)
    di, df, dg = total * g * i * (1 - i), total * last * f * (1 - f), total * i * (1 - g * g)
    return total * f, di, df, dg, grad * squashed * o * (1 - o)


# The gates are the reset, the update and the new gate. The memory is the term that is reset.
def _gru_step(
    r: Tensor, z: Tensor, n: Tensor, hr: Tensor, hz: Tensor, hn: Tensor, last: Tensor
) -> tuple[Tensor, ...]:
    r, z = (r + hr).sigmoid(), (z + hz).sigmoid()
    n = (n + r * hn).tanh()
    return n + z * (last - n), r, z, n, hn


def _gru_step_backward(
    carried: Tensor, grad: Tensor, r: Tensor, z: Tensor, n: Tensor, memory: Tensor, last: Tensor
) -> tuple[Tensor, ...]:
    total = carried + grad
    dn = total * (1 - z) * (1 - n * n)
    dr, dz = dn * memory * r * (1 - r), total * (last - n) * z * (1 - z)
    return total * z, dr, dz, dn, dr, dz, dn * r


CELLS = {
    "rnn_tanh": _elman(_tanh_step, _tanh_step_backward),
    "rnn_relu": _elman(_relu_step, _relu_step_backward),
    "lstm": Cell(
        4,
        _lstm_step,
        _kernel(_lstm_step, "output! i! f! g! o! memory! hi hf hg ho last"),
        _kernel(_lstm_step_backward, "carried! di! df! dg! do! grad later? i f g o memory last"),
        has_memory=True,
    ),
    "gru": Cell(
        3,
        _gru_step,
        _kernel(_gru_step, "output! r! z! n! memory! hr hz hn last"),
        _kernel(
            _gru_step_backward, "carried! dr! dz! dn! dhr! dhz! dhn! grad later? r z n memory last"
        ),
        has_memory=True,
        is_gated=True,
    ),
}
