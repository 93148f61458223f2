"""Autograd ahead of time: from a segment's steps to a forward graph, and each region's backward.

The backward formulas run on the trace's stand-ins, which adds their nodes to the same joint graph.
The partitioner then chooses what passes from one part to the other.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._views import edge_of
from rushlight.compiler import _partition, _passes, _regions
from rushlight.compiler._decomposition import Untraceable
from rushlight.compiler._passes import base_of
from rushlight.compiler._regions import Region
from rushlight.compiler._steps import Step
from rushlight.compiler._tracing import Trace
from rushlight.dispatch.state import DEFAULT
from rushlight.graph.graph import Graph, Node
from rushlight.tensors.impl import TensorImpl


@dataclass
class Backward:
    """A region's graph, from what is saved and the root's gradients to those at its exits."""

    region: Region
    graph: Graph
    #: These are places in the forward's inputs followed by its results.
    saved: list[int]
    #: The user's tensors that eager mode would have saved, and that must stay as they are.
    checked: list[int]
    frees: bool  # whether eager mode would have saved anything
    #: From what is saved to each of the region's ``kept`` tensors, or to None if it is never read.
    restore: Graph


@dataclass
class Joint:
    """The forward returns the outputs, then what the written inputs become, and then the rest."""

    forward: Graph
    inputs: list[int]  # the numbers of the values
    written: list[int]  # places among the inputs
    versions: list[int | None]  # of the outputs; None for one that has none
    #: The root and the slot of each value that gets its history from a region.
    edges: dict[int, tuple[int, int]]
    backwards: list[Backward]
    #: The positions of the scalars whose values are built in.
    fixed: list[int]


def gradient_impl(impl: TensorImpl) -> TensorImpl:
    """The layout in which a backward graph takes the gradient of a result."""
    return TensorImpl.dense(impl.shape, impl.dtype, impl.device, impl.order)


class _Traced(NamedTuple):
    """A region's part of the joint graph."""

    gradients: list[Node]  # the placeholders
    results: list[Node | None]
    nodes: list[Node]
    kept: Node  # holds the nodes of what eager mode saves, so that passes keep them up to date
    held: set[Node]  # the forward's values that its formulas read


def _trace_backward(trace: Trace, nodes: Sequence[Any], region: Region) -> _Traced:
    graph, gradients, given = trace.graph, list[Any]([None] * len(region.results)), []
    kept = graph.call_function(list, ([trace.node(x) for x in region.kept(nodes)],))
    for slot in sorted(region.slots):
        node, gradients[slot] = trace.input("grad", gradient_impl(region.results[slot]))
        given.append(node)
    try:
        with trace.active(DEFAULT.for_backward[False]):
            leaving = region.run(nodes, gradients)
    except Exception as error:  # if it is the user's, an eager backward raises it in its turn
        raise Untraceable(f"the backward cannot be traced: {error}") from error
    results = [None if each is None else trace.node(each) for each in leaving]
    added = list(itertools.takewhile(lambda node: node is not kept, reversed(graph.nodes)))[::-1]
    held = _partition.read_by(set(added), list(filter(None, results)))
    return _Traced(given, results, added, kept, held)


def _cut(
    trace: Trace, tracked: Collection[int], views: Collection[int]
) -> tuple[list[Any], list[Region], dict[int, tuple[int, int]]]:
    """The nodes by rank, the regions, and the root and the slot for each value that has one."""
    edges: dict[int, Any] = {number: edge_of(trace.values[number]) for number in tracked}
    leaves = {edge[0]: number for number in trace.inputs if (edge := trace.values[number]._edge)}
    nodes = _regions.ranked(edges.values(), lambda node: node not in leaves)
    ranks = {node: rank for rank, node in enumerate(nodes)}
    for number in views:  # one that feeds an output must receive that output's gradient
        if (edge := edge_of(trace.values[number])) and edge[0] in ranks:
            edges[number] = edge
    regions = _regions.cut(nodes, edges.values(), leaves)
    return nodes, regions, {number: (ranks[node], slot) for number, (node, slot) in edges.items()}


def differentiate(
    steps: Sequence[Step],
    scalars: Sequence[Any],
    outputs: Sequence[int],
    tracked: Collection[int],
    views: Collection[int] = (),
) -> Joint:
    """``outputs`` are the values to compute, of which those in ``tracked`` need their history.

    ``views`` are views of those that need theirs too.
    """
    trace = Trace.of(steps, scalars)
    nodes, regions, edges = _cut(trace, tracked, views)
    values, inputs = trace.values, list(trace.inputs.values())
    now = [trace.node(values[number]) for number in trace.inputs]
    written = [place for place, node in enumerate(now) if node is not inputs[place]]
    results = [trace.node(values[number]) for number in outputs] + [now[at] for at in written]
    # The place of the tensor that the user holds for each. A written input has its last value.
    visible = {base_of(node): place for place, node in enumerate(inputs + results)}
    visible |= {base_of(now[place]): place for place in written}
    forward = list(trace.graph.nodes)
    parts = [_trace_backward(trace, nodes, region) for region in regions]

    _passes.eliminate_common_subexpressions(forward, {*visible, *results})
    order = {node: rank for rank, node in enumerate(trace.graph.nodes)}
    places = {node: place for place, node in enumerate(inputs + results)}
    backwards = []
    for region, part in zip(regions, parts, strict=True):
        wanted = list(filter(None, part.results))
        _passes.eliminate_common_subexpressions(part.nodes, wanted)
        live = _passes.ancestors(wanted, set(forward)).intersection(part.nodes)
        needed = _partition.read_by(live, wanted)
        saved = sorted(
            _partition.choose_saved(live, needed, visible, part.held), key=order.__getitem__
        )
        for node in saved:
            if node not in places:
                places[node] = len(inputs) + len(results)
                results.append(node)
        kept = [node if base_of(node) in needed else None for node in part.kept.args[0]]
        backward = Backward(
            region,
            _passes.extract(order, saved + part.gradients, part.results),
            [places[node] for node in saved],
            [visible[node] for node in part.held if node in visible],
            bool(kept),
            _passes.extract(order, saved, kept),
        )
        backwards.append(backward)

    counters = [values[number]._counter for number in outputs]
    return Joint(
        _passes.extract(order, inputs, results, [x for x in forward if x.meta.get("raises")]),
        list(trace.inputs),
        written,
        [None if counter is UNVERSIONED else counter[0] for counter in counters],
        edges,
        backwards,
        [each.position for each in trace.scalars if each.is_read],
    )
