"""A straight-line program of operator calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any


def map_arg(value: Any, function: Callable[[Node], Any]) -> Any:
    """Apply a function to each node in a structure of tuples and lists."""
    if isinstance(value, Node):
        return function(value)
    if isinstance(value, (tuple, list)):
        return type(value)([map_arg(item, function) for item in value])
    return value


class Node:
    """One step. ``op`` is ``placeholder``, ``call_function`` or ``output``."""

    def __init__(self, name: str, op: str, target: Any, args: tuple[Any, ...]) -> None:
        self.name, self.op, self.target, self.args = name, op, target, args
        self.meta: dict[str, Any] = {}

    @property
    def all_input_nodes(self) -> list[Node]:
        found: list[Node] = []
        map_arg(self.args, found.append)
        return list(dict.fromkeys(found))

    def is_impure(self) -> bool:
        """Whether it matters even if its result is not used."""
        return self.op != "call_function" or bool(getattr(self.target, "has_effects", False))

    def __repr__(self) -> str:
        return self.name

    def format_node(self) -> str:
        if self.op == "output":
            return f"return {self.args[0]}"
        result = f"{self.name}: {self.meta['impl']}" if "impl" in self.meta else self.name
        if self.op == "placeholder":
            return result
        return f"{result} = {self.target}({', '.join(map(repr, self.args))})"


class Graph:
    """Nodes in the order that they run."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._uses: Counter[str] = Counter()

    def _append(self, stem: str, op: str, target: Any, args: tuple[Any, ...]) -> Node:
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        self.nodes.append(Node(name, op, target, args))
        return self.nodes[-1]

    def placeholder(self, name: str) -> Node:
        return self._append(name, "placeholder", name, ())

    def call_function(self, target: Any, args: tuple[Any, ...] = ()) -> Node:
        stem = getattr(target, "name", None) or target.__name__
        return self._append(stem, "call_function", target, args)

    def output(self, result: Any) -> Node:
        return self._append("output", "output", "output", (result,))

    def eliminate_dead_code(self) -> bool:
        """Remove the pure calls that the output does not depend on, and say if there were any."""
        live: set[Node] = set()
        for node in reversed(self.nodes):
            if node.is_impure() or node in live:
                live.update([node, *node.all_input_nodes])
        before, self.nodes = len(self.nodes), [node for node in self.nodes if node in live]
        return len(self.nodes) < before

    def __str__(self) -> str:
        return "\n".join(node.format_node() for node in self.nodes)
