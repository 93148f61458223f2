"""``make_fx``: the operators that a call comes down to below autograd, its backward included."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import rushlight
from rushlight.dispatch.modes import TorchDispatchMode
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.overrides import TorchFunctionMode
from rushlight.fx._intercepting import handled_by, intercepting
from rushlight.fx._symbolic_trace import unused_name
from rushlight.fx.graph_module import GraphModule
from rushlight.fx.passes.shape_prop import note
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, map_aggregate
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.ops._sparse import is_sparse
from rushlight.random import default_generator
from rushlight.tensors.tensor import Tensor

__all__ = ["make_fx"]


def _next_draw() -> tuple[int, int]:
    return default_generator._draw()


def _refuse_value(how: str) -> NoReturn:
    raise RuntimeError(f"make_fx: {how} reads a traced tensor's value, which a graph cannot hold")


def _place(x: Tensor) -> tuple[Any, ...]:
    return id(x._storage), x._offset, x._impl.shape, x._impl.strides, x._impl.dtype


def copy_of(x: Tensor) -> Tensor:
    return x.detach().clone().requires_grad_(x.requires_grad)


class _FreshLiterals(TorchFunctionMode):
    """``tensor(data)`` becomes a copy of a constant, so that no run sees another's writes."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        return copy_of(result) if func is rushlight.tensor else result


class _Recorder(TorchDispatchMode):
    def __init__(self, decompositions: Mapping[Any, Callable[..., Any]]) -> None:
        self.graph, self.root, self._decompositions = Graph(), Module(), decompositions
        # Autograd saves other objects over the same memory, so a tensor is also found by its place.
        # Holding the tensors keeps their ids their own.
        self._known: dict[Any, tuple[Node, Tensor]] = {}

    def bind(self, node: Node, value: Any) -> None:
        if is_sparse(value) and node.op != "get_attr":  # the work on its indices is not seen
            raise NotImplementedError(f"make_fx: a tensor of {value.layout} must be a constant")
        note(node, value)
        if isinstance(value, Tensor):
            self._known[id(value)] = self._known[_place(value)] = node, value
        elif isinstance(value, (tuple, list)):
            for index, item in enumerate(value):
                if isinstance(item, Tensor):
                    self.bind(self.graph.call_function(operator.getitem, (node, index)), item)

    def _find(self, x: Tensor) -> Node | None:
        found = self._known.get(id(x)) or self._known.get(_place(x))
        return found and found[0]

    def argument(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if (node := self._find(x)) is None:
            stem = "_param_constant" if isinstance(x, Parameter) else "_tensor_constant"
            setattr(self.root, name := unused_name(self.root, stem), x)
            self.bind(node := self.graph.get_attr(name), x)
        return node

    def tensor_method(self, name: str, member: Any, args: Any, kwargs: Any) -> Any:
        if name in ("tolist", "numpy"):
            self._check_constant(name, args[0])
        return member(*args, **kwargs)

    def _check_constant(self, how: str, x: Tensor) -> None:
        if (node := self._find(x)) is not None and node.op != "get_attr":
            _refuse_value(how)

    def _drawing_anew(self, op: Operator, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """A random operator is given its place in the stream, which each run must take afresh."""
        if op.namespace != "aten" or (at := op.schema.positions.get("draw")) is None:
            return args
        if (args[at - 1] % 2**64, args[at] + 1) != (
            default_generator._seed,
            default_generator._draws,
        ):
            raise NotImplementedError("make_fx: only the default generator can be traced")
        pair = self.graph.call_function(_next_draw)
        parts = [self.graph.call_function(operator.getitem, (pair, index)) for index in (0, 1)]
        return (*args[: at - 1], *parts, *args[at + 1 :])

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._decompositions:
            with self:
                if (result := self._decompositions[func](*args, **kwargs)) is not NotImplemented:
                    return result
        if any(each.type != "Tensor" for each in func.schema.returns):
            self._check_constant(f"{func.name}()", args[0])
            return func(*args, **kwargs)
        given, keywords = map_aggregate((args, kwargs), self.argument)
        node = self.graph.call_function(func, self._drawing_anew(func, given), keywords)
        with handled_by(None):
            result = func(*args, **kwargs)
        self.bind(node, result)
        return result

    def take(self, node: Node, value: Any) -> Any:
        """An input as the function is to get it. The tensors in a container are picked from it."""

        def pick(key: Any) -> Any:
            item = self.graph.call_function(operator.getitem, (node, key))
            return self.take(item, value[key])

        if isinstance(value, dict):
            return {key: pick(key) for key in value}
        if isinstance(value, (tuple, list)):
            return getattr(value, "_make", type(value))([pick(at) for at in range(len(value))])
        if isinstance(value, Tensor):
            value = value if self._find(value) is None else copy_of(value)  # given twice
            self.bind(node, value)
        return value


def make_fx(
    f: Callable[..., Any],
    decomposition_table: Mapping[Any, Callable[..., Any]] | None = None,
    tracing_mode: str = "real",
) -> Callable[..., GraphModule]:
    """A function that runs ``f`` on example arguments, and gives the graph of what it did.

    The graph is for those shapes and dtypes, and for those values of whatever is not a tensor. An
    operator in ``decomposition_table`` is replaced by what its entry does. In the mode "fake",
    ``f`` gets copies of the tensors.
    """
    if tracing_mode not in ("real", "fake"):
        raise NotImplementedError(
            f"make_fx: tracing_mode must be 'real' or 'fake', got {tracing_mode!r}; export gives "
            "a graph that takes other sizes"
        )

    @functools.wraps(f, updated=())
    def trace(*args: Any) -> GraphModule:
        if tracing_mode == "fake":
            args = map_aggregate(args, lambda x: copy_of(x) if isinstance(x, Tensor) else x)
        recorder = _Recorder(decomposition_table or {})
        graph = recorder.graph
        inputs = [graph.placeholder(f"{name}_1") for name in positional_names(f, len(args))]
        args = tuple(map(recorder.take, inputs, args))
        with intercepting(recorder.tensor_method), recorder, _FreshLiterals():
            result = f(*args)
        graph.output(map_aggregate(result, recorder.argument))
        graph.eliminate_dead_code(lambda node: node.target is not operator.getitem)
        return GraphModule(recorder.root, graph, getattr(f, "__name__", type(f).__name__))

    return trace


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """The names of a function's first parameters, and made-up ones where it has too few."""
    try:
        found = [*inspect.signature(getattr(function, "forward", function)).parameters.values()]
    except ValueError:  # a built-in
        found = []
    names = [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"arg{index}" for index in range(len(names), count))][:count]
