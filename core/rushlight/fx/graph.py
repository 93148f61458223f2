"""The graph type, under PyTorch's name for its module."""

from rushlight.graph.codegen import PythonCode
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, map_arg

__all__ = ["Graph", "Node", "PythonCode", "map_arg"]
