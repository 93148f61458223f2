"""The node type, under PyTorch's name for its module."""

from rushlight.graph.node import Argument, Node, Target, has_side_effect, map_aggregate, map_arg

__all__ = ["Argument", "Node", "Target", "has_side_effect", "map_aggregate", "map_arg"]
