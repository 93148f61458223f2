"""Pointwise operators, reductions and rows: put the batch in front, and move ``dim`` past it."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator, tensors_in
from rushlight.func._levels import Vmap, map_results
from rushlight.func._rules._common import Rule, aligned, past_batch, rule
from rushlight.ops._loop import Call, Loop
from rushlight.ops._promotion import NONE
from rushlight.tensors.tensor import Tensor


def _scalar_changes(loop: Loop, call: Call, samples: tuple[Any, ...]) -> dict[int, dict[str, Any]]:
    """A batch of 0-dim tensors has a dimension, which must not give it a say in dtype or device."""
    changes: dict[int, dict[str, Any]] = {}
    promoted = [at for at, each in enumerate(loop.op.schema.arguments) if loop.promotes(each)]
    kinds = {samples[at].dtype for at in promoted if isinstance(samples[at], Tensor)}
    for at, x in enumerate(samples):
        if isinstance(x, Tensor) and not x.ndim and at not in loop.op.schema.written:
            if len(kinds) > 1 and loop.promotion is not NONE and at in promoted:
                changes[at] = {"dtype": call.common}
            if x.device is not call.device:
                changes[at] = changes.get(at, {}) | {"device": call.device}
    return changes


def for_loop(op: Operator, samples: tuple[Any, ...]) -> Rule:
    loop: Loop = op.loop
    call = loop.analyse(samples)
    if op.schema.written:
        loop.check_targets(samples, call)
    changes, rank = _scalar_changes(loop, call, samples), len(call.shape)

    def pointwise(level: Vmap, op: Operator, *args: Any) -> Any:
        operands = [aligned(level, x, rank) for x in args]
        for at, change in changes.items():
            operands[at] = operands[at].to(**change)
        return op.apply(operands)

    if loop.along is None or call.dims is None:
        return pointwise
    position = op.schema.positions[loop.along]
    is_list, moved = op.schema.arguments[position].is_list, past_batch(op, call.dims, rank)
    if rank and (is_list or len(moved) == 1):
        dim = moved if is_list else moved[0]
        # A body may reduce any operand that has all the dimensions, and a derivative the first.
        tensors = [at for at, x in enumerate(samples) if isinstance(x, Tensor)]
        full = [at for at in tensors if at == tensors[0] or samples[at].ndim == rank]

        def by_rows(level: Vmap, op: Operator, *args: Any) -> Any:
            operands = [level.spread(x) if at in full else x for at, x in enumerate(args)]
            operands[position] = dim
            return pointwise(level, op, *operands)

        return by_rows
    kept = (1,) * rank if loop.argument(samples, "keepdim") else ()

    def as_one_row(level: Vmap, op: Operator, *args: Any) -> Any:
        """The sample has no dimension, or the operator cannot name all of them."""
        rows = [x.expand(call.shape).flatten() if isinstance(x, Tensor) else x for x in args]
        for at, change in changes.items():
            rows[at] = rows[at].to(**change)
        rows[position] = (1,) if is_list else 1
        returned = op.apply(list(map(level.whole, rows)))
        return map_results(lambda x: x.view((level.size, *kept)), returned)

    return as_one_row


@rule("prims.check")
def primitive(level: Vmap, op: Operator, *args: Any) -> Any:
    """The same for the primitives, which the decompositions of other operators call."""
    rank = max([x.ndim for x in tensors_in(args)])
    operands = [aligned(level, x, rank) for x in args]
    if (position := op.schema.positions.get("dims")) is not None:
        operands[position] = past_batch(op, args[position], rank)
    return op.apply(operands)
