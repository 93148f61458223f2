"""One recurrent layer in one direction, over a whole sequence, as one node of the backward graph.

A sequence is a matrix with the rows of one step after another, and ``sizes`` has the number of rows
in each. Those never grow, so that packed and ordinary batches are the same thing here. Whatever
does not depend on the step before is one product for all steps. That leaves one product and one
kernel for each step, in the forward and again in the backward, unless a device has its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import autograd
from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import tensors_in
from rushlight.ops._cells import CELLS
from rushlight.ops._declare import composite
from rushlight.ops.joining import cat
from rushlight.ops.products import check_dtypes, linear, mm
from rushlight.ops.views import alias, split_with_sizes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, contiguous_format
from rushlight.tensors.tensor import Tensor, assemble

#: The hidden state, and for an LSTM the cell.
States = Sequence[Tensor]
#: For the input and for the hidden state, their two biases, and the projection. Three may be None.
Weights = Sequence[Any]

_WEIGHT_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
_LONG = 8  # steps, which repay copying a weight into the order that a product reads it in


def check_layer(name: str, gates: int, shape: Shape, states: States, weights: Weights) -> None:
    """``shape`` is that of the first step's input."""
    (batch, features), rows = shape, weights[1]._impl.shape[:1] or (0,)
    width = rows[0] // gates
    out = width if weights[4] is None else (weights[4]._impl.shape or (0,))[0]
    rows = (gates * width,)
    wanted = (*rows, features), (*rows, out), rows, rows, (out, width), (batch, out), (batch, width)
    roles = *_WEIGHT_NAMES, "the hidden state", "the cell state"
    for role, tensor, expected in zip(roles, (*weights, *states), wanted, strict=False):
        if tensor is not None and tensor._impl.shape != expected:
            raise RuntimeError(
                f"{name}: for {batch} inputs of {features} features and a hidden size of {width}, "
                f"{role} must have shape {expected}, got {tensor._impl.shape}"
            )


def _scan(
    step: Callable[..., States], initial: States, sizes: Shape, reverse: bool
) -> list[Tensor]:
    """Thread states through ``step(time, *states)``, and return each row's last, in new tensors.

    A row starts from its initial state at the first step that has it.
    """
    times = range(len(sizes))[:: -1 if reverse else 1]
    rows = sizes[times[0]]
    states: States = initial if rows == sizes[0] else [x[:rows] for x in initial]
    ended: list[States] = []
    for time in times:
        size = sizes[time]
        if size > rows:
            states = [cat([x, first[rows:size]]) for x, first in zip(states, initial, strict=True)]
        elif size < rows:
            ended.append([x[size:] for x in states])
            states = [x[:size] for x in states]
        rows, states = size, step(time, *states)
    return [cat(parts) for parts in zip(states, *reversed(ended), strict=True)]


def _by_step(sizes: Shape, *sequences: Tensor) -> list[tuple[Tensor, ...]]:
    """For each step, its rows of each sequence."""
    if len(sizes) == 1:
        return [sequences]
    return list(zip(*[split_with_sizes.call(x, sizes) for x in sequences], strict=True))


def _columns(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return split_with_sizes.call(x, (x._impl.shape[1] // count,) * count, 1)  # type: ignore[return-value]


def _composed(
    mode: str, input: Tensor, states: States, weights: Weights, sizes: Shape, reverse: bool
) -> list[Tensor]:
    """The outputs and the last states from ordinary operators, which any transform can follow."""
    cell, (w_ih, w_hh, b_ih, b_hh, w_hr) = CELLS[mode], weights
    driven = _by_step(sizes, *_columns(linear(input, w_ih, b_ih), cell.gates))
    outputs: dict[int, Tensor] = {}

    def step(time: int, *states: Tensor) -> States:
        recurrent = _columns(linear(states[0], w_hh, b_hh), cell.gates)
        output, *tape = cell.formula(*driven[time], *recurrent, states[-1])
        outputs[time] = output if w_hr is None else linear(output, w_hr)
        return (outputs[time], tape[-1])[: len(states)]

    last = _scan(step, states, sizes, reverse)
    return [cat([outputs[time] for time in range(len(sizes))]), *last]


def _is_transformed(*values: Any) -> bool:
    """Whether ``vmap`` or ``grad`` is at work, which cannot follow writes to shared buffers."""
    return any(x._impl.level for x in tensors_in(values))


def _composed_gradients(
    grads: list[Any], needs: Sequence[object], mode: str, inputs: list[Any], *order: Any
) -> list[Tensor | None]:
    """Run the layer again in ordinary operators, and differentiate those."""
    again = autograd.is_grad_enabled()
    with autograd.enable_grad():
        # An alias stands for this one use of an input, which may also lie behind another input.
        inputs = [alias(x) if need else x for x, need in zip(inputs, needs, strict=True)]
        results = _composed(mode, inputs[0], inputs[1:-5], inputs[-5:], *order)
    used = [slot for slot, x in enumerate(results) if grads[slot] is not None and x.requires_grad]
    wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
    if not used:
        return [None] * len(needs)
    outputs, seeds = [results[slot] for slot in used], [grads[slot] for slot in used]
    found = iter(autograd.grad(outputs, wanted, seeds, create_graph=again, allow_unused=True))
    return [next(found) if need else None for need in needs]


def _gradients(
    grads: list[Any],
    needs: Sequence[object],
    mode: str,
    input: Tensor,
    states: States,
    weights: Weights,
    sizes: Shape,
    reverse: bool,
    output: Tensor,
    gates: Tensor,
    memory: Tensor,
) -> list[Tensor | None]:
    if autograd.is_grad_enabled() or _is_transformed(*grads):
        return _composed_gradients(grads, needs, mode, [input, *states, *weights], sizes, reverse)
    grad, *final = [
        like.new_zeros(like.shape) if each is None else each.contiguous()
        for each, like in zip(grads, (output, *states), strict=False)
    ]
    saved = states, weights, sizes, reverse, output, gates, memory
    driven, recurrent, projected, before, *initial = _backward.call(mode, grad, final, *saved)
    needs_ih, needs_hh, needs_b_ih, needs_b_hh, needs_hr = needs[-5:]
    bias_ih = bias_hh = driven.sum(0) if needs_b_ih or needs_b_hh else None
    if CELLS[mode].is_gated:
        bias_hh = recurrent.sum(0) if needs_b_hh else None
    else:
        recurrent = driven
    return [
        mm(driven, weights[0]) if needs[0] else None,
        *initial,
        mm(driven.t(), input) if needs_ih else None,
        mm(recurrent.t(), before) if needs_hh else None,
        bias_ih,
        bias_hh,
        mm(projected.t(), _columns(gates, 4)[3] * memory.tanh()) if needs_hr else None,
    ]


def _described(like: Tensor, *shapes: Shape) -> tuple[TensorImpl, ...]:
    return tuple([TensorImpl.dense(shape, like.dtype, like.device) for shape in shapes])


def _forward_shapes(
    mode: str, input: Tensor, states: States, weights: Weights, sizes: Shape, reverse: bool
) -> tuple[TensorImpl, ...]:
    cell, shape = CELLS[mode], input._impl.shape
    fits = sizes and sizes[-1] >= 0 and list(sizes) == sorted(sizes, reverse=True)
    if not fits or shape[:-1] != (sum(sizes),):
        raise RuntimeError(f"{mode}: steps of {sizes} rows do not fit an input of shape {shape}")
    if len(states) != 1 + (mode == "lstm") or len(weights) != len(_WEIGHT_NAMES):
        raise RuntimeError(f"{mode}: got {len(states)} states and {len(weights)} weights")
    check_dtypes(mode, input, *states, *weights)
    check_layer(mode, cell.gates, (sizes[0], shape[1]), states, weights)
    hidden, last, rows = states[0]._impl.shape, states[-1]._impl.shape, shape[0]
    tape = (rows, cell.gates * last[1]), (rows, last[1]) if cell.has_memory else (0,)
    return _described(input, (rows, hidden[1]), hidden, last if states[1:] else (0,), *tape)


def _backward_shapes(
    mode: str,
    grad: Tensor,
    final: States,
    states: States,
    weights: Weights,
    sizes: Shape,
    reverse: bool,
    *saved: Tensor,
) -> tuple[TensorImpl, ...]:
    input = assemble(_described(grad, (sum(sizes), weights[0].shape[-1]))[0], None)
    results = _forward_shapes(mode, input, states, weights, sizes, reverse)
    output, *lasts, gates, memory = [each.shape for each in results]
    lasts, given = lasts[: len(states)], (grad, *final, *saved)
    check_dtypes(mode, *given)
    if [x._impl.shape for x in given] != [output, *lasts, output, gates, memory]:
        raise RuntimeError(f"{mode}: {[x._impl for x in given]} do not fit results of {results}")
    recurrent = gates if CELLS[mode].is_gated else (0,)
    return _described(
        grad, gates, recurrent, (0,) if weights[4] is None else output, output, *lasts
    )


_LAYER = "Tensor[] states, Tensor?[] weights, int[] sizes, bool reverse"


@composite(
    f"_recurrence(str mode, Tensor input, {_LAYER}) "
    "-> (Tensor output, Tensor last_hidden, Tensor last_cell, Tensor gates, Tensor memory)",
    shape=_forward_shapes,
    derivative=Derivative("RecurrenceBackward0", (("input", "states", "weights"), _gradients)),
)
def _recurrence(
    mode: str, input: Tensor, states: States, weights: Weights, sizes: Shape, reverse: bool
) -> tuple[Tensor, ...]:
    """The outputs, the last states and the tape. What this kind of cell lacks is empty."""
    cell, (w_ih, w_hh, b_ih, b_hh, w_hr) = CELLS[mode], weights
    if len(sizes) >= _LONG:
        w_hh = w_hh.t().contiguous().t()
    gates = linear.call(input, w_ih, b_ih)
    shape = len(input), states[-1].shape[1]
    output, memory = input.new_empty(shape), input.new_empty(shape if cell.has_memory else (0,))
    written = _by_step(sizes, output, *_columns(gates, cell.gates), *[memory] * cell.has_memory)
    projected: dict[int, Tensor] = {}

    def step(time: int, *states: Tensor) -> States:
        recurrent = _columns(linear.call(states[0], w_hh, b_hh), cell.gates)
        hidden, *tape = cell.step.call(*written[time], *recurrent, states[-1])
        if w_hr is not None:
            hidden = projected[time] = linear.call(hidden, w_hr)
        return (hidden, tape[-1])[: len(states)]

    last = _scan(step, states, sizes, reverse)
    if w_hr is not None:
        output = cat([projected[time] for time in range(len(sizes))])
    return output, last[0], last[1] if last[1:] else input.new_empty(0), gates, memory


def _states_before(
    histories: States, initial: States, sizes: Shape, reverse: bool
) -> list[tuple[Tensor, ...]]:
    """The states that each step began with, given those that they all ended with."""
    steps = _by_step(sizes, *histories)

    def step(time: int, *states: Tensor) -> States:
        after, steps[time] = steps[time], states
        return after

    _scan(step, initial, sizes, reverse)
    return steps


@composite(
    f"_recurrence_backward(str mode, Tensor grad, Tensor[] final, {_LAYER}, Tensor output, "
    "Tensor gates, Tensor memory) -> Tensor[]",
    shape=_backward_shapes,
)
def _backward(
    mode: str,
    grad: Tensor,
    final: States,
    states: States,
    weights: Weights,
    sizes: Shape,
    reverse: bool,
    output: Tensor,
    gates: Tensor,
    memory: Tensor,
) -> tuple[Tensor, ...]:
    """A recurrence the other way, which starts from the gradients of the last states.

    Returns, for all steps, the gradients of the gates' two terms and of the projection's result,
    and the hidden state before the step. The gradients of the initial states follow. What this
    kind of cell lacks is empty, and so is the second term if it equals the first.
    """
    cell, w_hh, w_hr = CELLS[mode], weights[1].t(), weights[4]
    driven = recurrent = gates.new_empty(gates.shape)
    columns = _columns(driven, cell.gates)
    if cell.is_gated:
        recurrent = gates.new_empty(gates.shape)
        columns += _columns(recurrent, cell.gates)
    slopes, rows = _by_step(sizes, *columns), _by_step(sizes, grad, recurrent)
    tape = _by_step(sizes, *_columns(gates, cell.gates), *[memory] * cell.has_memory)
    before = _states_before((output, memory)[: len(states)], states, sizes, reverse)
    projected: dict[int, Tensor] = {}

    def step(time: int, *grads: Tensor) -> States:
        (own, terms), carried = rows[time], grads[-1]
        later = grads[0] if len(grads) == 2 else None
        if w_hr is not None:
            projected[time] = own + grads[0]
            own, later = mm.call(projected[time], w_hr), None
        cell.backward.call(carried, *slopes[time], own, later, *tape[time], before[time][-1])
        return linear.call(terms, w_hh, carried if cell.is_gated else None), *grads[1:]

    final = [x.clone(memory_format=contiguous_format) for x in final]  # the kernel writes to them
    initial = _scan(step, final, sizes, not reverse)
    totals = cat([projected[t] for t in range(len(sizes))]) if projected else grad.new_empty(0)
    recurrent = recurrent if cell.is_gated else grad.new_empty(0)
    return driven, recurrent, totals, cat([each[0] for each in before]), *initial


def run_layer(
    mode: str, input: Tensor, states: States, weights: Weights, sizes: Shape, reverse: bool
) -> Sequence[Tensor]:
    """The outputs, which the backward reads, and then the last states. Nothing is checked here."""
    if _is_transformed(input, *states, *weights):
        return _composed(mode, input, states, weights, sizes, reverse)
    results: Any = _recurrence.call(mode, input, states, weights, sizes, reverse)
    return results[: 1 + len(states)]  # type: ignore[no-any-return]
