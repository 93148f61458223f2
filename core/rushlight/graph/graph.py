"""A straight-line program: nodes in the order that they run, and the means to edit them."""

from __future__ import annotations

import builtins
import keyword
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

from rushlight.graph.node import Node as Node
from rushlight.graph.node import map_aggregate
from rushlight.graph.node import map_arg as map_arg

if TYPE_CHECKING:
    from rushlight.graph.codegen import PythonCode

_KINDS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_RESERVED = frozenset({*keyword.kwlist, *vars(builtins), "self", "torch", "inf", "nan"})


class Names:
    """Hands out identifiers that differ from each other, and from Python's own."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        if not stem.isidentifier():
            stem = re.sub(r"\W+", "_", stem.lstrip("*"))
            stem = stem if stem.isidentifier() else f"_{stem}"
        name = stem
        while name in self.taken or name in _RESERVED:
            if name == stem and (numbered := re.fullmatch(r"(.+)_\d+", stem)):
                stem = numbered[1]
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name


class _Nodes:
    """A graph's nodes as a sequence. The graph may be edited during a loop over it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _walk(self, link: str) -> Iterator[Node]:
        node = root = self._graph._root
        while (node := getattr(node, link)) is not root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("_next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("_prev")

    def __len__(self) -> int:
        return self._graph._length

    def __getitem__(self, index: Any) -> Any:
        return self._graph._root._prev if index == -1 and len(self) else list(self)[index]

    def __repr__(self) -> str:
        return repr(list(self))


def _stem(target: Any) -> str:
    if not isinstance(target, str):
        name = getattr(target, "name", None) or getattr(target, "__name__", None)
        target = name if isinstance(name, str) else type(target).__name__
    return str(target[2:-2] if target.startswith("__") and target.endswith("__") else target)


class Graph:
    """Nodes in the order that they run. New ones go to the end, unless ``inserting_*`` says not."""

    def __init__(self, owning_module: Any = None, tracer_cls: type | None = None) -> None:
        self.owning_module, self._tracer_cls = owning_module, tracer_cls
        self._root = Node(self, "", "root", "", (), {})  # closes the ring of nodes
        self._insert: Callable[[Node], None] = self._root.prepend
        self._names = Names()
        self._length = 0

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Any = None, sort: bool = True) -> list[Node]:
        """The nodes of one kind, and with one target if that is given, in order."""
        return [n for n in self.nodes if n.op == op and (target is None or n.target == target)]

    def output_node(self) -> Node:
        for node in reversed(self.nodes):
            if node.op == "output":
                return node
        raise RuntimeError("the graph has no output node")

    # Adding nodes

    def create_node(
        self,
        op: str,
        target: Any,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        if op not in _KINDS:
            raise ValueError(f"create_node: op must be one of {', '.join(_KINDS)}, got {op!r}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            wanted = "callable" if op == "call_function" else "a string"
            raise TypeError(f"the target of a {op} node must be {wanted}, got {target!r}")
        if not isinstance(args, (tuple, list, type(None))):
            raise TypeError(f"a node's args must be a tuple, got {type(args).__name__}")
        name = self._names.fresh(name or _stem(target))
        node = Node(self, name, op, target, args or (), kwargs or {}, type_expr)
        self._insert(node)
        self._length += 1
        return node

    def placeholder(self, name: str, type_expr: Any = None, default_value: Any = _Nodes) -> Node:
        """An input. A name such as ``*args`` gathers several."""
        # Any value may be a default, so a private class stands for there being none.
        is_absent = default_value is _Nodes or getattr(default_value, "__name__", "") == "_empty"
        args = () if is_absent else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_function(
        self,
        the_function: Any,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def call_method(
        self,
        method_name: str,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        type_expr: Any = None,
    ) -> Node:
        """A call of a method of ``args[0]``."""
        if not args:
            raise ValueError(f"call_method: args must begin with the object of {method_name!r}")
        return self.create_node("call_method", method_name, args, kwargs, None, type_expr)

    def call_module(
        self,
        module_name: str,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        type_expr: Any = None,
    ) -> Node:
        return self.create_node("call_module", module_name, args, kwargs, None, type_expr)

    def output(self, result: Any, type_expr: Any = None) -> Node:
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda x: x) -> Node:
        """Add a copy of a node. ``arg_transform`` gives this graph's node for each of its own."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        copy = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        copy.meta = dict(node.meta)
        return copy

    def graph_copy(
        self, g: Graph, val_map: dict[Node, Any], return_output_node: bool = False
    ) -> Any:
        """Add copies of the nodes of ``g`` that ``val_map`` lacks, and give what ``g`` returns."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    # Editing

    def _inserting(self, n: Node, insert: Callable[[Node], None]) -> AbstractContextManager[Any]:
        if n.graph is not self:
            raise RuntimeError(f"nothing can be inserted next to {n}, which is in another graph")
        restore = ExitStack()
        restore.callback(setattr, self, "_insert", self._insert)
        self._insert = insert
        return restore

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Put new nodes just before ``n``, or at the start; for good, or for a ``with`` block."""
        return self.inserting_after(self._root) if n is None else self._inserting(n, n.prepend)

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Put each new node just after ``n``, and so before the last one made; or at the end."""
        return self.inserting_before(self._root) if n is None else self._inserting(n, n.append)

    def erase_node(self, to_erase: Node) -> None:
        """Remove a node that nothing uses."""
        if to_erase.graph is not self:
            raise RuntimeError(f"erase_node: {to_erase} is in another graph")
        if to_erase.users:
            raise RuntimeError(f"erase_node: {to_erase} is still used by {list(to_erase.users)}")
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._erased = True
            to_erase._assign(*map_arg((to_erase.args, to_erase.kwargs), lambda node: None))
            self._length -= 1

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Remove the pure nodes that the output does not depend on, and say if there were any."""
        before = self._length
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._length < before

    def lint(self) -> None:
        """Raise unless the nodes are in order and distinctly named, and their targets exist."""
        seen: dict[str, Node] = {}
        for node in self.nodes:
            for used in node.all_input_nodes:
                if used.graph is not self:
                    raise RuntimeError(f"{node} uses {used}, which belongs to another graph")
                if seen.get(used.name) is not used:
                    raise RuntimeError(f"{node} uses {used} before it has been defined")
            if seen.setdefault(node.name, node) is not node:
                raise RuntimeError(f"two nodes are named {node.name}")
            if node.op not in _KINDS:
                raise RuntimeError(f"{node} has the unknown op {node.op!r}")
            if node.op in ("get_attr", "call_module") and self.owning_module is not None:
                try:
                    fetch(self.owning_module, node.target)
                except AttributeError as error:
                    raise RuntimeError(f"{node} refers to what is not there: {error}") from None

    # Copying and showing

    def __getstate__(self) -> list[tuple[Any, ...]]:
        """A flat list, since following the links would recurse once for each node."""
        from rushlight.graph.codegen import public_path

        def flat(node: Node) -> Any:
            return map_arg((node.args, node.kwargs), lambda used: _Reference(used.name))

        # Pickle cannot find a generated function by its name, so ours go by their public paths.
        return [(n.op, public_path(n.target) or n.target, *flat(n), n.name) for n in self.nodes]

    def __setstate__(self, state: list[tuple[Any, ...]]) -> None:
        Graph.__init__(self)
        made: dict[str, Node] = {}
        for op, target, *arguments, name in state:
            args, kwargs = map_aggregate(
                arguments, lambda leaf: made[leaf] if isinstance(leaf, _Reference) else leaf
            )
            if op == "call_function" and isinstance(target, str):
                target = fetch(sys.modules["rushlight"], target)
            made[name] = self.create_node(op, target, args, kwargs, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        copy, copies = Graph(tracer_cls=self._tracer_cls), dict[Node, Node]()
        for node in self.nodes:
            memo[id(node)] = copies[node] = copy.node_copy(node, copies.__getitem__)
        return copy

    def python_code(self, root_module: str = "self", *, verbose: bool = False) -> PythonCode:
        """The source of a ``forward`` that runs the graph, and the globals that it needs."""
        from rushlight.graph.codegen import generate

        return generate(self, root_module, verbose)

    def print_tabular(self) -> None:
        """Print a row for each node."""
        rows = [("opcode", "name", "target", "args", "kwargs")]
        for n in self.nodes:
            target = getattr(n.target, "__qualname__", None) or str(n.target)
            rows.append((n.op, n.name, target, str(n.args), str(n.kwargs)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __str__(self) -> str:
        return "\n".join(node.format_node() for node in self.nodes)


class _Reference(str):
    """A node's name, in its place in a pickle."""

    __slots__ = ()


def fetch(root: Any, path: str) -> Any:
    """What a dotted path leads to."""
    for name in path.split("."):
        root = getattr(root, name)
    return root
