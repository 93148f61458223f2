"""Cutting a segment's backward graph into regions, each of which becomes one node.

A region is a root, and all the nodes whose gradients come through that root alone. Every output's
node is a root. So the regions form a coarser graph with the same answers: independent losses go
backward apart, an unused input gets no gradient, and an output that feeds another gets all of its.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rushlight.autograd._engine import conform
from rushlight.autograd._node import Edge, Node
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor


@dataclass(eq=False)
class Region:
    """Nodes are known by rank, from the youngest, which is the same however they were recorded."""

    root: int
    results: Sequence[TensorImpl]
    #: The slots of the root that can receive a gradient.
    slots: set[int] = field(default_factory=set)
    #: Where gradients leave for: the number of an input, or another root and its slot.
    exits: list[int | tuple[int, int]] = field(default_factory=list)
    #: For each member, where each of its edges leads: to a member's slot, an exit, or nowhere.
    routes: dict[int, list[tuple[int, int] | int | None]] = field(default_factory=dict)

    def kept(self, nodes: Sequence[Node]) -> list[Tensor]:
        """The tensors that the members have saved."""
        return [x for rank in self.routes for x, _ in getattr(nodes[rank], "versions", ())]

    def run(self, nodes: Sequence[Node], gradients: list[Any]) -> list[Tensor | None]:
        """Send the root's gradients through the members, and return those at the exits."""
        waiting, leaving = {self.root: list(gradients)}, list[Any]([None] * len(self.exits))
        for rank, routes in self.routes.items():
            if rank not in waiting:
                continue
            node = nodes[rank]
            computed = node._apply(waiting.pop(rank), node._edges)
            for edge, route, gradient in zip(node._edges, routes, computed, strict=True):
                if edge is None or route is None or gradient is None:
                    continue
                have, want = gradient._impl, edge[0]._results[edge[1]]
                if (have.shape, have.dtype, have.device) != (want.shape, want.dtype, want.device):
                    gradient = conform(gradient, want)
                if isinstance(route, int):
                    sums, at = leaving, route
                else:
                    sums, at = waiting.setdefault(route[0], [None] * len(edge[0]._results)), edge[1]
                sums[at] = gradient if sums[at] is None else sums[at] + gradient
        return leaving


def ranked(outputs: Iterable[Edge], is_inside: Callable[[Node], bool]) -> list[Node]:
    """The segment's nodes that the outputs lead to, from the youngest."""
    found = {node for node, _ in outputs}
    stack = list(found)
    while stack:
        for edge in stack.pop()._edges:
            if edge is not None and edge[0] not in found and is_inside(edge[0]):
                found.add(edge[0])
                stack.append(edge[0])
    return sorted(found, key=lambda node: -node._order)


def cut(nodes: Sequence[Node], outputs: Iterable[Edge], inputs: dict[Node, int]) -> list[Region]:
    """The regions, from the oldest. ``inputs`` has the number of the input behind each leaf."""
    ranks = {node: rank for rank, node in enumerate(nodes)}
    senders: dict[Node, set[int]] = {node: set() for node in nodes}
    for node, _ in (outputs := list(outputs)):
        senders[node].add(ranks[node])
    owners = {}
    for node, rank in ranks.items():
        owners[node] = min(senders[node]) if len(senders[node]) == 1 else rank
        for edge in node._edges:
            if edge is not None and edge[0] in senders:
                senders[edge[0]].add(owners[node])
    regions = {rank: Region(rank, nodes[rank]._results) for rank in owners.values()}
    for node, slot in outputs:
        regions[ranks[node]].slots.add(slot)
    exits: dict[int, dict[Any, int]] = {rank: {} for rank in regions}

    def route(owner: int, edge: Edge) -> tuple[int, int] | int:
        node, slot = edge
        if owners.get(node) == owner:
            return ranks[node], slot
        if node in ranks:
            regions[ranks[node]].slots.add(slot)
        place = (ranks[node], slot) if node in ranks else inputs[node]
        return exits[owner].setdefault(place, len(exits[owner]))

    for node, owner in owners.items():
        regions[owner].routes[ranks[node]] = [edge and route(owner, edge) for edge in node._edges]
    for rank, region in regions.items():
        region.exits = list(exits[rank])
    return [regions[rank] for rank in sorted(regions, reverse=True)]
