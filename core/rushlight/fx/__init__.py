"""Programs as graphs: capturing, editing and running them."""

from typing import Any

from rushlight.compat import _placeholders
from rushlight.fx import graph, graph_module, node
from rushlight.fx.graph_module import GraphModule
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, has_side_effect, map_arg

__all__ = [
    "Graph",
    "GraphModule",
    "Node",
    "graph",
    "graph_module",
    "has_side_effect",
    "map_arg",
    "node",
]


def __getattr__(name: str) -> Any:
    return _placeholders.table()["fx"].get(name) or _placeholders.submodule(__name__, name)
