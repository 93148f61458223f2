"""Running a segment's steps one by one, as eager mode would have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight.autograd._inference import UNVERSIONED
from rushlight.compiler._pending import Pending
from rushlight.compiler._steps import Step, filled, refs_in
from rushlight.dispatch.operator import tensors_in
from rushlight.dispatch.state import local


def place(values: list[Any], number: int, computed: Any) -> None:
    """Make a value known. If it is pending, whoever holds it has the result from now on."""
    if type(values[number]) is Pending:
        values[number].become(computed)
    else:
        values[number] = computed


def run_steps(steps: Iterable[Step], values: list[Any], scalars: Sequence[Any]) -> None:
    outer = local.state
    try:
        for step in steps:
            local.state = step.site.state
            returned = step.site.op.apply(filled(step.args, values, scalars))
            if step.sole is not None:
                place(values, step.count - 1, returned)
            elif step.made:
                for number, result in zip(step.results, tensors_in((returned,)), strict=True):
                    place(values, number, result)
    finally:
        local.state = outer


def uncount_writes(steps: Iterable[Step], values: Sequence[Any]) -> None:
    """Take back the versions that recording gave the inputs, since the calls will count again."""
    for step in steps:
        for position in step.site.op.schema.written:
            target = values[step.args[position].number]
            if type(target) is not Pending and target._counter is not UNVERSIONED:
                target._counter[0] -= 1


def replay(steps: Sequence[Step], values: list[Any], scalars: Sequence[Any]) -> None:
    """Run all the steps, dropping each value after its last use. An error names the user's line."""
    uncount_writes(steps, values)
    last = {number: step for step in steps for number in refs_in(step.args)}
    for step in steps:
        try:
            run_steps([step], values, scalars)
        except Exception as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{error.args[0]} (called in a compiled function, at {step.line})",)
            raise
        for number in (*refs_in(step.args), *step.results):
            if last.get(number, step) is step:
                values[number] = None


def views_behind(steps: Sequence[Step], wanted: Iterable[int]) -> tuple[list[int], list[Step]]:
    """The values that own the memory of some others, and the steps that make those of them."""
    needed, views = set(wanted), []
    for step in reversed(steps):
        if step.site.op.schema.returns_view and not needed.isdisjoint(step.results):
            needed.difference_update(step.results)
            needed.add(step.args[0].number)
            views.append(step)
    return sorted(needed), views[::-1]
