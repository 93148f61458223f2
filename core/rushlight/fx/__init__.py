"""Programs as graphs: capturing, editing and running them."""

from rushlight.fx import experimental, graph, graph_module, interpreter, node, passes, proxy
from rushlight.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from rushlight.fx.graph_module import GraphModule
from rushlight.fx.interpreter import Interpreter, Transformer
from rushlight.fx.proxy import Proxy
from rushlight.fx.subgraph_rewriter import replace_pattern
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, has_side_effect, map_arg

__all__ = [
    "PH",
    "Graph",
    "GraphModule",
    "Interpreter",
    "Node",
    "Proxy",
    "Tracer",
    "Transformer",
    "experimental",
    "graph",
    "graph_module",
    "has_side_effect",
    "interpreter",
    "map_arg",
    "node",
    "passes",
    "proxy",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]
