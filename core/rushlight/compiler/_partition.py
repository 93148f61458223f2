"""Choosing what the forward saves for a backward, which computes the cheap rest again.

It is a minimum cut between the values that must not be computed twice and those that the backward
reads, where cutting a value costs the memory traffic of saving it.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

from rushlight.compiler._passes import base_of, is_free, readers
from rushlight.graph.graph import Node

_SOURCE = object()


def _is_loop(node: Node) -> bool:
    return getattr(node.target, "loop", None) is not None


def _is_cheap(node: Node) -> bool:
    """Whether it can be fused into whatever reads it."""
    is_pointwise = _is_loop(node) and node.target.loop.along is None
    return is_pointwise and not isinstance(node.meta["impl"], tuple) and not node.meta["raises"]


def read_by(backward: Collection[Node], results: Collection[Node]) -> set[Node]:
    """The forward's values that a backward's nodes and results use."""
    used = {base_of(each) for node in backward for each in node.all_input_nodes}
    used.update(map(base_of, results))
    return {node for node in used if node not in backward and not is_free(node)}


def choose_saved(
    backward: Collection[Node],
    needed: Collection[Node],
    visible: Collection[Node],
    allowed: Collection[Node],
) -> set[Node]:
    """The values to save, from which those that the backward has ``needed`` can be computed.

    The user holds the ``visible`` ones, so they cost nothing. But they can be written too, so only
    those are ``allowed`` that eager mode would have saved.
    """

    def cost(node: Node) -> float:
        if node in visible:
            return 0.5 if node in allowed else math.inf
        impl = node.meta["impl"]
        forward = [each for each in readers(node) if each not in backward]
        # One that a reduction shares with others, as a residual stream does, is in memory too.
        is_stored = not _is_cheap(node) or not all(
            map(_is_cheap if forward[1:] else _is_loop, forward)
        )
        return float(impl.span * impl.dtype.itemsize * (1 if is_stored else 2) + 1)

    # Each value is an edge from (node, 0) to (node, 1). The search goes against the edges.
    room: dict[Any, dict[Any, float]] = defaultdict(dict)
    stack, seen = list(needed), set(needed)
    while stack:
        node = stack.pop()
        room[node, 1][node, 0] = cost(node)
        # What a kernel that cannot be fused reads must be in memory anyway.
        is_wanted_whole = any(x in backward and not _is_loop(x) for x in readers(node))
        if not _is_cheap(node) or (is_wanted_whole and node in needed):
            room[node, 0][_SOURCE] = math.inf
            continue
        for each in map(base_of, node.all_input_nodes):
            if not is_free(each):
                room[node, 0][each, 1] = math.inf
                if each not in seen:
                    seen.add(each)
                    stack.append(each)
    reached: set[Any] = set()
    for node in sorted(needed, key=lambda node: node.name):
        while _augment(room, (node, 1), reached):
            pass
    return {node for node in seen if (node, 1) in reached and (node, 0) not in reached}


def _augment(room: dict[Any, dict[Any, float]], start: Any, dead_ends: set[Any]) -> bool:
    """Use up one path to the source; or else add all that can be reached to the dead ends."""
    came_from, queue = {start: start}, deque([start])
    while queue and _SOURCE not in came_from:
        here = queue.popleft()
        for there, left in room[here].items():
            if left > 0 and there not in came_from and there not in dead_ends:
                came_from[there] = here
                queue.append(there)
    if _SOURCE not in came_from:
        dead_ends.update(came_from)
        return False
    path, here = [], _SOURCE
    while here != start:
        path.append((came_from[here], here))
        here = came_from[here]
    flow = min(room[here][there] for here, there in path)
    assert flow < math.inf, "what eager mode saves is always a finite cut"
    for here, there in path:
        room[here][there] -= flow
        room[there][here] = room[there].get(here, 0) + flow
    return True
