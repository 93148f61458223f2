"""The Trace layer: run tensor code on symbols, and record the primitives that it comes down to."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.dispatch import state
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.keys import ABOVE_DEVICES, TRACE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, operators
from rushlight.graph.graph import Graph, Node
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import broadcast
from rushlight.tensors.tensor import Tensor, assemble

_TRACING = state.DEFAULT.including(frozenset({TRACE})).excluding(ABOVE_DEVICES).with_grad[False]


class Symbol(Tensor):
    """A tensor in a trace. One trace serves every shape, so it keeps its stand-in sizes secret."""

    __slots__ = ()

    def _refuse(self, *args: Any) -> NoReturn:
        raise RuntimeError("the body of a fused operator cannot read sizes; use prims.length")

    size = numel = stride = dim = __len__ = _refuse  # type: ignore[assignment]
    shape = ndim = property(_refuse)

    def __repr__(self) -> str:
        return f"Symbol({self._storage})"


class _Recording(threading.local):
    graph: Graph | None = None
    keeps: Callable[[Operator], bool] | None = None


_recording = _Recording()


def is_tracing() -> bool:
    return _recording.graph is not None


def _symbol(node: Node, impl: TensorImpl) -> Tensor:
    node.meta["impl"] = impl
    return assemble(impl, node, kind=Symbol)


def pair(real: Tensor, imag: Tensor) -> Tensor:
    """A complex symbol, which holds its parts. They get one shape, so that they are swept alike."""
    graph, dtype, where = _recording.graph, real._impl.dtype, real._impl.device
    assert graph is not None
    shape = broadcast("complex", [real._impl.shape, imag._impl.shape])

    def spread(part: Tensor) -> Tensor:
        node = graph.call_function(operators["prims.convert"], (_node(part), dtype))
        return _symbol(node, TensorImpl.dense(shape, dtype, where))

    parts = [part if part._impl.shape == shape else spread(part) for part in (real, imag)]
    return assemble(TensorImpl.dense(shape, dtype.to_complex(), where), parts, kind=Symbol)


def _node(tensor: Tensor) -> Node:
    if not isinstance(tensor._storage, Node):
        raise RuntimeError("the body of a fused operator may use only the tensors passed to it")
    return tensor._storage


def trace(
    function: Callable[..., Any], inputs: dict[str, TensorImpl], keeps: Callable[[Operator], bool]
) -> Graph:
    """Call ``function`` with a symbol for each input, by name.

    An operator is recorded if it has no decomposition or ``keeps`` holds for it.
    """
    graph, outer = Graph(), (_recording.graph, _recording.keeps)
    symbols = {name: _symbol(graph.placeholder(name), impl) for name, impl in inputs.items()}
    try:
        _recording.graph, _recording.keeps = graph, keeps
        with state.using(_TRACING):
            graph.output(map_tensors(_node, function(**symbols)))
    finally:
        _recording.graph, _recording.keeps = outer
    graph.eliminate_dead_code()
    return graph


@TRACE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    def run(*args: Any) -> Any:
        graph, keeps = _recording.graph, _recording.keeps
        assert graph is not None and keeps is not None
        if op.complex is not None and op.namespace == "prims" and complex_dtype_in(args):
            return op.complex(*args)
        if op.decomposition is not None and not keeps(op):
            return op.decomposition(*args)
        if op.shape_rule is None or op.schema.written:
            raise RuntimeError(f"{op} cannot be part of a fused operator")
        return _symbol(graph.call_function(op, map_tensors(_node, args)), op.shape_rule(*args))

    return run
