"""Batching rules: for the families of operators, and for those whose parts would be slower.

A rule takes the level, the operator and the call's arguments, of which the level wraps some. It
returns plain batches, or NotImplemented to leave the call to the operator's decomposition.
"""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.func._rules import (  # noqa: F401  (they fill the table)
    indexing,
    loops,
    memory,
    products,
    random,
    views,
    windows,
)
from rushlight.func._rules._common import RULES, Rule


def find(op: Operator, samples: tuple[Any, ...]) -> Rule | None:
    """The rule for calls with arguments like these, which it may check."""
    name, parameters = op.qualified_name, op.schema.positions
    if (own := op.batching) is not None:
        return lambda level, op, *args: own(
            list(map(level.unwrap, args)), list(map(level.owns, args))
        )
    if op.layout is not None:
        return views.for_view(op)
    if name in RULES:
        return RULES[name]
    if op.mutating is not None:
        return None
    if op.loop is not None:
        return random.seeded if "draw" in parameters else loops.for_loop(op, samples)
    if op.namespace == "prims" and op.generic is not None:
        return loops.primitive
    if op.namespace == "aten" and "generator" in parameters and "size" in parameters:
        return random.sized
    return None
