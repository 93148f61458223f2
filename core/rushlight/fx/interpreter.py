"""Running a graph node by node, in steps that a subclass can replace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rushlight.fx._symbolic_trace import Tracer
from rushlight.fx.graph_module import GraphModule
from rushlight.fx.proxy import Proxy
from rushlight.graph.graph import Graph, fetch
from rushlight.graph.node import Node, map_arg
from rushlight.nn.modules.module import Module

__all__ = ["Interpreter", "Transformer"]

Args = tuple[Any, ...]
Keywords = dict[str, Any]


class Interpreter:
    """``run`` calls ``run_node`` for each node, and that calls the method named like its ``op``."""

    def __init__(
        self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None
    ) -> None:
        self.module, self.garbage_collect_values = module, garbage_collect_values
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.env: dict[Node, Any] = {}
        self.args_iter: Iterator[Any] = iter(())

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None) -> Any:
        """The graph's result. The nodes in ``initial_env`` are not run, and have those values."""
        self.env = {} if initial_env is None else initial_env
        self.args_iter = iter(args)
        inputs = self.graph.find_nodes(op="placeholder")
        if len(args) > len(inputs) and not any(node.target[0] == "*" for node in inputs):
            raise RuntimeError(f"the graph takes {len(inputs)} arguments, and got {len(args)}")
        last_user = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            if node not in self.env:
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    error.add_note(f"While executing {node.format_node()}")
                    raise
            if node.op == "output":
                return self.env[node]
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_user.get(used) is node:
                    self.env.pop(used, None)
        return None

    def boxed_run(self, args_list: list[Any]) -> Any:
        """``run`` on a list, which is emptied so that each input can be freed after its use."""
        env = dict(zip(self.graph.find_nodes(op="placeholder"), args_list, strict=True))
        args_list.clear()
        return self.run(initial_env=env)

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: str, args: Args, kwargs: Keywords) -> Any:
        if target.startswith("*"):
            return {} if target.startswith("**") else tuple(self.args_iter)
        for value in self.args_iter:
            return value
        if not args:
            raise RuntimeError(f"no argument was given for the input {target!r}")
        return args[0]

    def get_attr(self, target: str, args: Args, kwargs: Keywords) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Args, kwargs: Keywords) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: str, args: Args, kwargs: Keywords) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: str, args: Args, kwargs: Keywords) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: str, args: Args, kwargs: Keywords) -> Any:
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        return fetch(self.module, target)

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Keywords]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        def value(used: Node) -> Any:
            if used not in self.env:
                raise RuntimeError(f"{n} uses {used}, which has not been run; try graph.lint()")
            return self.env[used]

        return map_arg(args, value)


class Transformer(Interpreter):
    """An interpreter on proxies: ``transform`` gives a module of whatever its methods do."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.tracer = Tracer()
        self.tracer._begin(module)
        self.new_graph = self.tracer.graph

    def placeholder(self, target: str, args: Args, kwargs: Keywords) -> Proxy:
        return Proxy(self.new_graph.create_node("placeholder", target, args), self.tracer)

    def get_attr(self, target: str, args: Args, kwargs: Keywords) -> Proxy:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Args, kwargs: Keywords) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: str, args: Args, kwargs: Keywords) -> Any:
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)
