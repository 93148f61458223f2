"""Small passes over functional graphs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import getitem
from typing import Any

from rushlight.compiler._scalars import Scalar
from rushlight.compiler._staging import BLANK, VIEW
from rushlight.graph.graph import Graph, Node, map_arg


def base_of(node: Node) -> Node:
    """The node whose memory a node shows."""
    while node.target is VIEW:
        node = node.args[0]
    return node


def readers(node: Node) -> Iterator[Node]:
    """The calls that read a node's memory, through any view."""
    for user in node.users:
        if "impl" in user.meta:  # else it only holds the node
            yield from readers(user) if user.target is VIEW else (user,)


def _hashable(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_hashable, value))
    return repr(value) if isinstance(value, (Scalar, int, float)) else value  # 0.0 is not -0.0


def eliminate_common_subexpressions(nodes: Iterable[Node], kept: Collection[Node]) -> None:
    """Use the first of equal nodes for the others, apart from those that must be ``kept`` apart."""
    first: dict[Any, Node] = {}
    apart = {*kept, *[node.args[0] for node in kept if node.target is getitem]}
    for node in nodes:
        if node.op == "call_function" and node not in apart:
            same = first.setdefault((node.target, _hashable(node.args)), node)
            if same is not node:
                node.replace_all_uses_with(same)


def ancestors(results: Iterable[Node], given: Collection[Node] = ()) -> set[Node]:
    """The results, and all that they are computed from, as far back as what is ``given``."""
    found = set(results)
    stack = list(found)
    while stack:
        if (node := stack.pop()) not in given:
            new = [each for each in node.all_input_nodes if each not in found]
            found.update(new)
            stack += new
    return found


def extract(
    order: dict[Node, int],
    given: Sequence[Node],
    results: Sequence[Any],
    effects: Sequence[Node] = (),
) -> Graph:
    """A graph that computes some nodes of another from others. ``order`` ranks that one's nodes."""
    graph, copies = Graph(), dict[Node, Node]()
    for node in given:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["impl"] = node.meta["impl"]
    wanted = [node for node in (*results, *effects) if node is not None]
    for node in sorted(ancestors(wanted, copies) - copies.keys(), key=order.__getitem__):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(map_arg(tuple(results), copies.__getitem__))
    return graph


def is_free(node: Node) -> bool:
    """Whether it costs no computation."""
    return node.target in (VIEW, BLANK) or node.op == "get_attr"
