"""Stand-ins for values, which add a node to a graph for whatever is done with them."""

from __future__ import annotations

import dataclasses
import dis
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from rushlight.fx._intercepting import method_name
from rushlight.graph.codegen import BINARY, COMPARISONS, UNARY
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, Target, leaves_of

__all__ = ["Attribute", "GraphAppendingTracer", "Proxy", "TraceError", "TracerBase"]

_WAYS_OUT = "fix the input with concrete_args, or move the code into a function marked with fx.wrap"


class TraceError(ValueError):
    """The program asked for something that is not known until it runs on real values."""


class TracerBase:
    """Makes nodes and proxies. A subclass overrides the steps that it wants to change."""

    graph: Graph
    #: Whether each node notes the lines that made it, as its ``stack_trace``.
    record_stack_traces = False
    #: Whether a module's buffers become proxies when they are read, as its parameters do.
    proxy_buffer_attributes = False

    def create_node(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        """Add a node whose arguments may hold proxies, and give the proxy of its result."""
        args, kwargs = self.create_arg(args), self.create_arg(kwargs)
        node = self.create_node(kind, target, args, kwargs, name, type_expr)
        if self.record_stack_traces:
            frames = [(f, n) for f, n in traceback.walk_stack(sys._getframe()) if not is_ours(f)]
            node.stack_trace = "".join(traceback.StackSummary.extract(reversed(frames)).format())
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Any:
        """A value as a node's argument: the same, with nodes in the place of proxies."""
        if isinstance(a, Proxy):
            if a.node.graph is not self.graph:
                raise TraceError(f"{a} belongs to another trace; was it kept in an attribute?")
            return a.node
        if isinstance(a, dict):
            if proxies_in(list(a)):
                raise TraceError("a traced value cannot be a key of a dict")
            return {key: self.create_arg(value) for key, value in a.items()}
        if isinstance(a, slice):
            return slice(*map(self.create_arg, (a.start, a.stop, a.step)))
        if isinstance(a, (tuple, list)):
            return getattr(a, "_make", type(a))([self.create_arg(item) for item in a])
        if dataclasses.is_dataclass(a) and not isinstance(a, type):
            fields = {f.name: getattr(a, f.name) for f in dataclasses.fields(a) if f.init}
            return self.create_node("call_function", type(a), (), self.create_arg(fields))
        if not callable(a) and proxies_in(getattr(a, "__dict__", None)):
            raise TraceError(
                f"a {type(a).__name__} that holds traced values cannot be part of a graph; use a "
                "tuple, list, dict or dataclass"
            )
        return a

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError(
            f"symbolically traced variables cannot be used as inputs to control flow: the value of "
            f"{obj.node} is not known while tracing; {_WAYS_OUT}"
        )

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(
            f"Proxy object cannot be iterated: the length of {obj.node} is not known while "
            f"tracing; index it, {_WAYS_OUT}"
        )

    def keys(self, obj: Proxy) -> Any:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """A tracer for proxies that add to a graph which exists already."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def is_ours(frame: Any) -> bool:
    """Whether a frame runs rushlight's own code, written or generated."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package == "rushlight" or frame.f_code.co_filename.startswith(("<rushlight", "<fx"))


def proxies_in(value: Any) -> list[Proxy]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Proxy)]


class Proxy:
    """Stands for the result of ``node``."""

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.tracer = GraphAppendingTracer(node.graph) if tracer is None else tracer
        self.node = node

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> Attribute:
        # Python, NumPy and the dispatcher ask for these in order to learn what an object is.
        if name in ("_impl", "tracer", "node") or name.startswith("__"):
            raise AttributeError(f"a traced value has no attribute {name!r}")
        return Attribute(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        """``a, b = proxy`` says how many there are, so that much can be traced."""
        caller = sys._getframe(1)
        for step in dis.get_instructions(caller.f_code):
            if step.offset == caller.f_lasti and step.opname == "UNPACK_SEQUENCE":
                return iter([self[index] for index in range(step.argval)])
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def keys(self) -> Any:
        return self.tracer.keys(self)

    def __len__(self) -> NoReturn:
        raise RuntimeError(
            f"len({self.node}) is not known while tracing; use size(0), or call fx.wrap('len') at "
            "the top of the module"
        )

    def __index__(self) -> NoReturn:
        raise TypeError(f"{self.node} is not known as a number while tracing; {_WAYS_OUT}")

    __int__ = __float__ = __index__
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to the proxy

    def __getitem__(self, index: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Proxy:
        tracer, name = proxies_in((args, kwargs))[0].tracer, method_name(func)
        kind = "call_method" if name else "call_function"
        return tracer.create_proxy(kind, name or func, tuple(args), kwargs or {})


class Attribute(Proxy):
    """``proxy.name``. It gets a node only when it is used, since a call of it needs none."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            arguments = self.root, self.attr
            self._node = self.tracer.create_proxy("call_function", getattr, arguments, {}).node
        return self._node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


def _define(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def record(self: Proxy, *others: Any) -> Proxy:
        args = (*others, self) if reflected else (self, *others)
        return self.tracer.create_proxy("call_function", function, args, {})

    setattr(Proxy, f"__{name.rstrip('_')}__", record)


# ``x += y`` falls back to ``x = x + y``, as it does in PyTorch's tracer.
for _name in (*BINARY, *COMPARISONS, *UNARY, "abs"):
    _define(_name, getattr(operator, _name))
for _name in BINARY:
    _define(f"r{_name}", getattr(operator, _name), reflected=True)
