"""Fusion: gathering a graph's loops into groups, each of which becomes one kernel.

A group has one iteration space. A loop fits it if it has that space; or if it is pointwise over
contiguous tensors, with an element for each point or for each row. A value passes from one member
to another in registers if both find the same element of it at every point.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import getitem
from typing import Any, NamedTuple

from rushlight.compiler._decomposition import backend_of
from rushlight.compiler._passes import base_of, is_free, readers
from rushlight.compiler._staging import VIEW
from rushlight.graph.graph import Graph, Node, map_arg
from rushlight.ops._loop import Form
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, broadcast_strides, dense_strides
from rushlight.tensors.tensor import assemble

_MOST_MEMBERS, _MOST_OPERANDS = 48, 64
# Fewer rows than this may leave threads idle, unless long ones are cut up, which takes one sweep.
_FEW_ROWS, _LONG_ROW = 16, 1 << 14


class Space(NamedTuple):
    shape: Shape
    dims: Shape | None  # those of a row

    @property
    def row_length(self) -> int:
        return math.prod([self.shape[dim] for dim in self.dims or ()])

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        """How a tensor that broadcasts to the space is read; with zero where it does not matter."""
        steps = broadcast_strides(shape, strides, self.shape)
        return tuple([step * (size > 1) for size, step in zip(self.shape, steps, strict=True)])


_NO_SPACE = Space((), None)


class Access(NamedTuple):
    """Where a member finds the element of an array for a point of some space."""

    base: Node
    offset: int
    strides: Shape


def offset_of(node: Node) -> int:
    return node.args[3] + offset_of(node.args[0]) if node.target is VIEW else 0


def examples(node: Node) -> tuple[Any, ...]:
    """A node's arguments as a planner takes them."""
    return tuple(map_arg(node.args, lambda each: assemble(each.meta["impl"], None)))


def results_of(node: Node) -> list[Node | None]:
    """The node for each result of a call, or None for one that nothing reads."""
    if isinstance(node.meta["impl"], TensorImpl):
        return [node]
    used = {user.args[1]: user for user in node.users}
    return [used.get(slot) for slot in range(len(node.meta["impl"]))]


@dataclass(eq=False)
class Member:
    """One loop. Its arrays are its operands, by the names in its body, and then its results."""

    node: Node
    form: Form
    space: Space
    arrays: dict[Any, Access]
    is_flat: bool

    def within(self, space: Space) -> dict[Any, Access] | None:
        """Its arrays in another space, if it fits that."""
        own, is_pointwise = self.space, self.space.dims is None
        if is_pointwise and space.dims is not None and self.form.lowered.kernel.positions:
            return None  # a position counts through the whole, or else through a row
        if own.shape == space.shape and own.dims in (None, space.dims):
            return self.arrays
        rows = tuple([1 if dim in (space.dims or ()) else n for dim, n in enumerate(space.shape)])
        for shape in (space.shape, rows) if self.is_flat else ():
            if math.prod(shape) == math.prod(own.shape):
                steps, still = space.strides(shape, dense_strides(shape)), (0,) * len(shape)
                return {
                    name: each._replace(strides=steps if any(each.strides) else still)
                    for name, each in self.arrays.items()
                }
        return None


def _member(node: Node) -> Member | None:
    loop, args = getattr(node.target, "loop", None), examples(node)
    if loop is None or (loop.guard and loop.guard(*args)):
        return None
    backend = backend_of(node.target, args)
    if backend.renderer is None or backend.replaces(loop.op):
        return None
    call, form = loop.form(args, backend.renderer.extras)
    space, described = Space(call.shape, call.dims), node.meta["impl"]
    devices = {each.meta["impl"].device for each in node.all_input_nodes}
    if 0 in call.shape or (call.dims is not None and space.row_length < 2) or len(devices) > 1:
        return None
    arrays: dict[Any, Access] = {}
    for name, position in zip(form.lowered.inputs, form.wiring.inputs, strict=True):
        operand, impl = node.args[position], args[position]._impl
        steps = space.strides(impl.shape, impl.strides)
        arrays[name] = Access(base_of(operand), offset_of(operand), steps)
    impls = described if isinstance(described, tuple) else [described]
    if call.dims is not None:
        impls = loop.results(args, call, form.lowered)  # with the reduced dimensions kept
    for slot, (result, impl) in enumerate(zip(results_of(node), impls, strict=True)):
        if result is not None:
            arrays[slot] = Access(result, 0, space.strides(impl.shape, impl.strides))
    flat = space.strides(call.shape, dense_strides(call.shape)), (0,) * len(call.shape)
    is_flat = call.dims is None and all(each.strides in flat for each in arrays.values())
    return Member(node, form, space, arrays, is_flat)


@dataclass(eq=False)
class Group:
    """What runs as one: loops that share a kernel, or else a single call that has no members."""

    nodes: list[Node]
    position: int
    members: list[Member] = field(default_factory=list)
    space: Space = _NO_SPACE
    #: Whether another group reads it, so that it can no longer wait for later members.
    is_read: bool = False
    #: A product or a convolution, whose kernel runs the members on each block of its result.
    head: Node | None = None

    @property
    def raises(self) -> bool:
        return (
            bool(self.head) or not self.members or any(node.meta["raises"] for node in self.nodes)
        )


def _shared_space(members: Sequence[Member]) -> Space | None:
    """The space in which the members, in order, can be one kernel, if there is one that pays."""
    space = max(members, key=lambda x: (x.space.dims is not None, not x.is_flat)).space
    operands = sum([len(each.arrays) + len(each.form.lowered.scalars) for each in members])
    if len(members) > _MOST_MEMBERS or operands - 2 * len(members) > _MOST_OPERANDS:
        return None
    if len({each.form.device for each in members}) > 1:
        return None
    sweeps = [sweep for each in members for sweep in each.form.lowered.kernel.sweeps]
    if any(value.op == "scan" for sweep in sweeps for value in sweep.body):
        return None
    # Rows that do not lie along memory would make the others' reads and writes jump about.
    if space.dims and max(d for d, n in enumerate(space.shape) if n > 1) not in space.dims:
        return None
    is_few = math.prod(space.shape) < _FEW_ROWS * space.row_length >= _FEW_ROWS * _LONG_ROW
    made: dict[Node, Access] = {}
    reduced: set[Node] = set()
    for member in members:
        if (arrays := member.within(space)) is None:
            return None
        read = [each for name, each in arrays.items() if isinstance(name, str)]
        if any(made.get(each.base, each) != each for each in read):
            return None
        is_late = not reduced.isdisjoint([each.base for each in read])
        if is_few and is_late and math.prod(member.space.shape) == math.prod(space.shape):
            return None
        results = {each.base: each for name, each in arrays.items() if isinstance(name, int)}
        made |= results
        if is_late or member.space.dims is not None:
            reduced.update(results)
    return space


def _join(groups: Iterable[Group], member: Member, order: dict[Node, int]) -> Group | None:
    members = [each for group in groups for each in group.members]
    members = [*sorted(members, key=lambda each: order[each.node]), member]
    if (space := _shared_space(members)) is None:
        return None
    return Group([each.node for each in members], order[member.node], members, space)


def _epilogue(node: Node, groups: dict[Node, Group]) -> Group | None:
    """The first group that reads a call's result, if the call's own kernel can run it."""
    renderer = backend_of(node.target, examples(node)).renderer
    if renderer is None or node.target.qualified_name not in renderer.epilogues:
        return None
    found = [groups[each] for each in readers(node) if each in groups]
    first, impl = min(found, key=lambda each: each.position, default=None), node.meta["impl"]
    if first is None or first.head or not first.members or first.space.dims is not None:
        return None
    space = Space(impl.shape, None)
    whole = Access(node, 0, space.strides(impl.shape, impl.strides))
    for member in first.members:
        if (arrays := member.within(space)) is None or member.form.lowered.kernel.positions:
            return None
        if any(each.base is node and each != whole for each in arrays.values()):
            return None
    return first


def fuse(graph: Graph, merges: bool = True) -> list[Group]:
    """The graph's calls as groups, in an order in which they can run."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    groups: dict[Node, Group] = {}
    for node in order:
        if node.op != "call_function" or is_free(node) or node.target is getitem:
            continue
        calls = [
            x.args[0] if x.target is getitem else x for x in map(base_of, node.all_input_nodes)
        ]
        producers = list(dict.fromkeys([groups[call] for call in calls if call in groups]))
        group, taken = Group([node], order[node]), list[Group]()
        if (member := _member(node)) is not None:
            group.members, group.space = [member], member.space
            candidates = [each for each in producers if each.members and merges]
            # Groups that nothing has read yet come down to this loop.
            for each in candidates:
                if not each.is_read and (joined := _join([*taken, each], member, order)):
                    group = joined
                    taken.append(each)
            # Or else it goes up to the last of those that it reads.
            last = max(producers, key=lambda each: each.position, default=None)
            if not taken and last in candidates and (joined := _join([last], member, order)):
                group, taken = joined, [last]
                group.position, group.is_read = last.position, True
        for each in producers:
            each.is_read = True
        groups |= dict.fromkeys(group.nodes, group)
    for node, group in list(groups.items()) if merges else ():
        if not group.members and (epilogue := _epilogue(node, groups)) is not None:
            epilogue.head, epilogue.space = node, Space(node.meta["impl"].shape, None)
            groups[node] = epilogue
    return sorted(set(groups.values()), key=lambda group: group.position)
