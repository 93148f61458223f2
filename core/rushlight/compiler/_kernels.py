"""Lowering a group of loops to one kernel, with the arguments of its launch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.compiler._fusion import Access, Group
from rushlight.compiler._staging import VIEW
from rushlight.graph.graph import Graph, Node
from rushlight.loops import iteration
from rushlight.loops.ir import Geometry, Kernel, Value
from rushlight.loops.lowering import ROW_LENGTH, Lowering
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import dtype

#: A member's body, whether it has rows, and where each operand comes from: an array by its number,
#: or an earlier member's result. Its other placeholders are scalars.
_Part = tuple[Graph, bool, tuple[tuple[str, int | tuple[int, int]], ...]]


@dataclass
class Fused:
    """The kernel's arrays are the ``results``, and then what it ``reads``."""

    kernel: Kernel
    geometry: Geometry
    device: device
    results: list[Access]
    reads: list[Access]
    scalars: list[Any]
    errors: Sequence[tuple[type[Exception], str]]
    head: Node | None


@functools.lru_cache(maxsize=4096)
def _kernel(
    parts: tuple[_Part, ...],
    arrays: tuple[tuple[dtype, bool], ...],
    stored: tuple[tuple[int, int], ...],
    has_rows: bool,
) -> tuple[Kernel, Lowering]:
    """Nothing here depends on a size, so a group is lowered once for all shapes."""
    lowering, made = Lowering(has_rows), list[list[Value]]()
    flow = lowering.flow
    for number, (kind, is_swept) in enumerate(arrays):
        flow.array(kind, number < len(stored), is_swept)

    def source(sources: dict[str, Any], node: Node) -> Value:
        where = sources.get(node.target)
        if where is None:
            return lowering.scalar((len(made), node.target), node.meta["impl"].dtype)
        return flow.load(where) if isinstance(where, int) else made[where[0]][where[1]]

    for body, is_rowwise, sources in parts:
        made.append(lowering.inline(body, functools.partial(source, dict(sources)), is_rowwise))
    for array, (member, slot) in enumerate(stored):
        flow.store(array, made[member][slot])
    return flow.fuse(), lowering


def lower(group: Group) -> Fused:
    """Only the results that something outside the group reads are stored."""
    space, inside = group.space, set(group.nodes)

    def escapes(node: Node) -> bool:
        return any(
            user not in inside and (escapes(user) if user.target is VIEW else True)
            for user in node.users
        )

    placed = [member.within(space) or {} for member in group.members]
    made = {
        access.base: (number, slot)
        for number, arrays in enumerate(placed)
        for slot, access in arrays.items()
        if isinstance(slot, int)
    }
    stored = tuple([where for node, where in made.items() if escapes(node)])
    results, reads, parts = (
        [placed[number][slot] for number, slot in stored],
        dict[Access, int](),
        [],
    )
    for member, arrays in zip(group.members, placed, strict=True):
        sources = [
            (name, made.get(each.base) or reads.setdefault(each, len(stored) + len(reads)))
            for name, each in arrays.items()
            if isinstance(name, str)
        ]
        parts.append((member.form.lowered.graph, member.space.dims is not None, tuple(sources)))
    accesses = [*results, *reads]
    kinds = [
        (each.base.meta["impl"].dtype, any(each.strides[dim] for dim in space.dims or ()))
        for each in accesses
    ]
    kernel, lowering = _kernel(tuple(parts), tuple(kinds), stored, space.dims is not None)

    def scalar(number: int, name: str) -> Any:
        node = group.nodes[number]
        return node.args[node.target.schema.positions[name]]

    scalars = [space.row_length if x == ROW_LENGTH else scalar(*x) for x in lowering.scalars]
    steps = [each.strides for each in accesses]
    steps += [iteration.position_strides(*space)] * kernel.positions
    geometry = iteration.plan_geometry(*space, steps)
    where = group.members[0].form.device
    return Fused(
        kernel, geometry, where, results, list(reads), scalars, lowering.errors, group.head
    )
