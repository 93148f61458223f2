"""Recurrent networks, and their single steps: Elman's, the LSTM and the GRU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from rushlight.ops._cells import CELLS
from rushlight.ops._declare import composite
from rushlight.ops._recurrence import States, Weights, check_layer, run_layer
from rushlight.ops.joining import cat, stack
from rushlight.ops.products import check_dtypes
from rushlight.ops.random import dropout as drop
from rushlight.tensors import dtypes
from rushlight.tensors.devices import CPU
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def step_sizes(name: str, data: Tensor, batch_sizes: Tensor) -> Shape:
    """The number of rows in each step of a packed sequence, checked against its data."""
    if batch_sizes.ndim != 1 or batch_sizes.dtype is not dtypes.int64 or batch_sizes.device != CPU:
        raise RuntimeError(
            f"{name}: batch_sizes must be an int64 vector on the CPU, got {batch_sizes._impl}"
        )
    sizes = tuple(batch_sizes.tolist())
    if not sizes or sizes[-1] <= 0 or any(a < b for a, b in itertools.pairwise(sizes)):
        raise RuntimeError(f"{name}: batch_sizes must be positive and never grow, got {sizes}")
    if data._impl.shape[:1] != (sum(sizes),):
        raise RuntimeError(
            f"{name}: batch_sizes counts {sum(sizes)} rows, but the data is {data._impl}"
        )
    return sizes


def _check_call(name: str, input: Tensor, rank: int, states: States, count: int) -> None:
    if input.ndim != rank:
        raise RuntimeError(f"{name}: the input must have {rank} dimensions, got {input._impl}")
    if not input.is_floating_point():
        raise NotImplementedError(f"{name}: not implemented for {input.dtype}")
    if len(states) != count:
        raise RuntimeError(f"{name}: hx must hold {count} states, got {len(states)}")


def _converted(dtype: dtypes.dtype, tensors: Sequence[Any]) -> list[Any]:
    return [x if x is None or x._impl.dtype is dtype else x.to(dtype) for x in tensors]


def _group(mode: str, params: Sequence[Tensor], has_biases: bool, count: int) -> list[Weights]:
    """The weights of each layer and direction, from a flat list."""
    usual = 4 if has_biases else 2
    each = usual + (mode == "lstm" and len(params) == count * (usual + 1))
    if count <= 0 or len(params) != count * each:
        raise RuntimeError(
            f"{mode}: expected {usual} parameters for each of {count} layers and directions, "
            f"got {len(params)} in all"
        )
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    return [(*x[:usual], *[None] * (4 - usual), x[-1] if each > usual else None) for x in groups]


def _network(
    mode: str,
    input: Tensor,
    sizes: Shape,
    states: States,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """Run the layers over an input of ``(steps, batch, features)``, or of ``(rows, features)``."""
    check_dtypes(mode, input, *states, *params)
    dtype, directions = input.dtype, 1 + bidirectional
    wide, count = dtypes.widened(dtype), num_layers * directions
    groups = _group(mode, _converted(wide, params), has_biases, count)
    for state in states:
        if state.ndim != 3 or len(state) != count:
            raise RuntimeError(
                f"{mode}: a state must have shape ({count}, batch, size), got {state._impl.shape}"
            )
    initial = list(zip(*[x.unbind() for x in _converted(wide, states)], strict=True))
    x, lasts = input.to(wide), []
    for layer in range(num_layers):
        rows, outputs = (drop(x, dropout, train) if layer else x).flatten(0, -2), []
        for direction in range(directions):
            at = layer * directions + direction
            own = initial[at], groups[at]
            check_layer(mode, CELLS[mode].gates, (sizes[0], rows.shape[1]), *own)
            output, *last = run_layer(mode, rows, *own, sizes, bool(direction))
            outputs.append(output.view(*input.shape[:-1], output.shape[1]))
            lasts.append(last)
        # The final output is a copy even for one direction, so that the caller may write to it.
        x = cat(outputs, -1) if bidirectional or layer == num_layers - 1 else outputs[0]
    return tuple(_converted(dtype, [x, *map(stack, zip(*lasts, strict=True))]))


def _declare_family(mode: str, what: str) -> None:
    count = 2 if mode == "lstm" else 1

    def listed(hx: Any) -> States:
        return hx if count == 2 else (hx,)

    def padded(input: Tensor, hx: Any, *options: Any) -> tuple[Tensor, ...]:
        *shared, batch_first = options
        _check_call(mode, input, 3, listed(hx), count)
        input = input.transpose(0, 1) if batch_first else input
        steps, batch, _ = input.shape
        if not steps:
            raise RuntimeError(f"{mode}: the sequence has no steps")
        output, *last = _network(mode, input, (batch,) * steps, listed(hx), *shared)
        return output.transpose(0, 1) if batch_first else output, *last

    def packed(data: Tensor, batch_sizes: Tensor, hx: Any, *shared: Any) -> tuple[Tensor, ...]:
        _check_call(mode, data, 2, listed(hx), count)
        return _network(mode, data, step_sizes(mode, data, batch_sizes), listed(hx), *shared)

    def cell(input: Tensor, hx: Any, *weights: Tensor | None) -> Any:
        name, states, weights = f"{mode}_cell", listed(hx), (*weights, None)
        _check_call(name, input, 2, states, count)
        check_dtypes(name, input, *states, *weights)
        check_layer(name, CELLS[mode].gates, input._impl.shape, states, weights)
        x, *rest = _converted(dtypes.widened(input.dtype), (input, *states, *weights))
        results = run_layer(mode, x, rest[:count], rest[count:], (len(x),), False)
        last = _converted(input.dtype, results[1:])
        return tuple(last) if count == 2 else last[0]

    padded.__doc__ = (
        f"The outputs and the last states of layers of {what}. ``params`` has, for each layer and "
        "direction, the weights for the input and for the hidden state, and then any biases"
        + (" and any projection." if count == 2 else ".")
    )
    packed.__doc__ = "The same for the data and the batch sizes of a packed sequence."
    cell.__doc__ = f"The state of {what} after one step."
    hx, states = ("Tensor[] hx", "Tensor, Tensor") if count == 2 else ("Tensor hx", "Tensor")
    shared = (
        f"{hx}, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
        "bool bidirectional"
    )
    returns = f"-> (Tensor, {states})"
    composite(f"{mode}.input(Tensor input, {shared}, bool batch_first) {returns}")(padded)
    on_packed = composite(f"{mode}.data(Tensor data, Tensor batch_sizes, {shared}) {returns}")
    on_packed(packed).crosses_devices = True
    composite(
        f"{mode}_cell(Tensor input, {hx}, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
        f"Tensor? b_hh=None) -> {f'({states})' if count == 2 else states}"
    )(cell)


_declare_family("rnn_tanh", "an Elman network with tanh")
_declare_family("rnn_relu", "an Elman network with ReLU")
_declare_family("lstm", "an LSTM")
_declare_family("gru", "a GRU")
