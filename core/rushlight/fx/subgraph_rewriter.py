"""Finding a pattern in a graph, and putting another in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rushlight.fx._symbolic_trace import symbolic_trace, unused_name
from rushlight.fx.graph_module import GraphModule, _assign_attr
from rushlight.graph.graph import Graph, fetch
from rushlight.graph.node import Node, leaves_of, map_arg
from rushlight.tensors.tensor import Tensor

__all__ = ["Match", "replace_pattern"]

#: From a pattern's nodes to the graph's; an input of the pattern may also stand for a literal.
Pairs = dict[Node, Any]


class Match(NamedTuple):
    """``anchor`` is the pattern's result, and ``nodes_map`` says what each of its nodes met."""

    anchor: Node
    nodes_map: Pairs


def _results(value: Any) -> list[Node]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Node)]


def _same_target(ours: Node, theirs: Node) -> bool:
    if ours.op != "get_attr":
        return bool(ours.target == theirs.target)
    one, other = (fetch(node.graph.owning_module, node.target) for node in (ours, theirs))
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        is_alike = (one.dtype, one.device) == (other.dtype, other.device)
        return is_alike and one.equal(other)
    return one is other


def _unify(ours: Any, theirs: Any, pairs: Pairs) -> bool:
    """Whether an argument in the pattern fits one in the graph. ``pairs`` gains what that takes."""
    if isinstance(ours, Node):
        if ours in pairs:
            return bool(pairs[ours] == theirs)
        if ours.op == "placeholder":
            pairs[ours] = theirs
            return True
        if not isinstance(theirs, Node) or ours.op != theirs.op or not _same_target(ours, theirs):
            return False
        if any(met is theirs and node.op != "placeholder" for node, met in pairs.items()):
            return False
        pairs[ours] = theirs
        return _unify((ours.args, ours.kwargs), (theirs.args, theirs.kwargs), pairs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_unify(ours[k], theirs[k], pairs) for k in ours)
    if isinstance(ours, slice) and isinstance(theirs, slice):
        return _unify(leaves_of(ours), leaves_of(theirs), pairs)
    if isinstance(ours, (tuple, list)) and isinstance(theirs, (tuple, list)):
        both = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(_unify(a, b, pairs) for a, b in both)
    return type(ours) is type(theirs) and bool(ours == theirs)


def _candidates(results: list[Node], graph: Graph, pairs: Pairs) -> Iterator[Pairs]:
    if not results:
        yield pairs
        return
    for node in graph.nodes:
        if _unify(results[0], node, extended := dict(pairs)):
            yield from _candidates(results[1:], graph, extended)


def _computed(pairs: Pairs) -> set[Node]:
    return {met for node, met in pairs.items() if node.op != "placeholder"}


def _place(pairs: Pairs, results: list[Node], graph: Graph) -> Node | None:
    """The node before which a replacement can go, unless the match cannot be taken out whole."""
    inside, outputs = _computed(pairs), {pairs[node] for node in results}
    inputs = set(_results([met for node, met in pairs.items() if node.op == "placeholder"]))
    if inputs & inside or any(not inside.issuperset(node.users) for node in inside - outputs):
        return None
    order = {node: index for index, node in enumerate(graph.nodes)}
    users = [user for node in outputs for user in node.users if user not in inside]
    # As late as the match ends, so that it stays on the same side of writes, but before any use.
    place = min([max(inside, key=order.__getitem__), *users], key=order.__getitem__)
    return place if all(order[node] < order[place] for node in inputs) else None


def _adopt(gm: GraphModule, replacement: GraphModule) -> dict[str, str]:
    """Give ``gm`` what the replacement fetches or calls, and say under which paths."""
    paths: dict[str, str] = {}
    for node in replacement.graph.nodes:
        if node.op in ("get_attr", "call_module") and node.target not in paths:
            value, path = fetch(replacement, node.target), node.target
            if hasattr(gm, path.partition(".")[0]):
                path = unused_name(gm, path.replace(".", "_") + "_")
            _assign_attr(value, gm, path)
            paths[node.target] = path
    return paths


def replace_pattern(
    gm: GraphModule, pattern: Callable[..., Any], replacement: Callable[..., Any]
) -> list[Match]:
    """Put ``replacement`` wherever the graph computes ``pattern``, and recompile.

    Both take the same arguments. Of overlapping matches the first wins, and a match is left alone
    if the rest of the graph uses a value that the pattern does not return.
    """
    old, new = (
        each if isinstance(each, GraphModule) else symbolic_trace(each)
        for each in (pattern, replacement)
    )
    old_inputs, new_inputs = (each.graph.find_nodes(op="placeholder") for each in (old, new))
    results, new_results = (_results(each.graph.output_node().args) for each in (old, new))
    if (len(old_inputs), len(results)) != (len(new_inputs), len(new_results)):
        raise ValueError("replace_pattern: the two must take as many values, and return as many")
    unused = [node for node in old.graph.nodes if not node.users and node.op != "output"]
    if unused or not results or any(node.op == "placeholder" for node in results):
        raise ValueError(
            "replace_pattern: the pattern must compute its results, and use all of its inputs and "
            f"values; unused are {unused}"
        )
    graph, matches, paths = gm.graph, [], None
    successors: dict[Node, Node] = {}
    for pairs in list(_candidates(results, graph, {})):
        if any(node._erased for node in _computed(pairs)):
            continue
        for node in old_inputs:
            pairs[node] = map_arg(pairs[node], lambda met: successors.get(met, met))
        if (place := _place(pairs, results, graph)) is None:
            continue
        paths = _adopt(gm, new) if paths is None else paths
        copies = {ours: pairs[theirs] for ours, theirs in zip(new_inputs, old_inputs, strict=True)}
        with graph.inserting_before(place):
            graph.graph_copy(new.graph, copies)
        for node, copy in copies.items():
            if node.op in ("get_attr", "call_module"):
                copy.target = paths[node.target]
        for gone, made in zip(results, new_results, strict=True):
            pairs[gone].replace_all_uses_with(copies[made])
            successors[pairs[gone]] = copies[made]
        for node in reversed(old.graph.nodes):
            if node.op not in ("placeholder", "output"):
                graph.erase_node(pairs[node])
        matches.append(Match(results[0], pairs))
    gm.recompile()
    return matches
