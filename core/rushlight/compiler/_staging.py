"""The Stage layer, at the bottom of a trace: each operator that gets this far becomes a node."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any

from rushlight.compiler._decomposition import Untraceable, backend_of
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.keys import STAGE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors
from rushlight.graph.graph import Graph, Node
from rushlight.ops import creation, views
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, assemble

#: The one view in a functional graph, and the one way to make a tensor of unset elements.
VIEW, BLANK = views._as_strided, creation.empty_strided
_ALLOCATING = (creation.empty, creation.empty_like, BLANK)


class _Current(threading.local):
    graph: Graph
    line: Any = None  # of the user's code, which nodes remember


_current = _Current()


@contextmanager
def staging(graph: Graph, line: Any) -> Iterator[None]:
    _current.graph, _current.line = graph, line
    try:
        yield
    finally:
        del _current.graph


def symbol(node: Node, impl: TensorImpl) -> Tensor:
    node.meta["impl"] = impl
    return assemble(impl, node)


def node_of(tensor: Tensor) -> Node:
    """The node behind a symbol. Any other tensor was made by a decomposition, and is a constant."""
    if isinstance(tensor._storage, Node):
        return tensor._storage
    node = _current.graph.get_attr("constant")
    node.meta.update(impl=tensor._impl, value=tensor)
    return node


def _blank(impl: TensorImpl) -> Tensor:
    args = impl.shape, impl.strides, impl.dtype, impl.device
    return symbol(_current.graph.call_function(BLANK, args), impl)


def _loop_facts(op: Operator, args: tuple[Any, ...]) -> tuple[Any, list[int], bool]:
    """The results' descriptions, the tensors that give only theirs, and whether it may raise."""
    loop, backend = op.loop, backend_of(op, args)
    call, form = loop.form(args, getattr(backend.renderer, "extras", frozenset()))
    if op.mutating and op.shape_rule:
        described = op.shape_rule(*args)
    else:
        results = loop.returned(args, call, loop.results(args, call, form.lowered))
        described = tuple(results) if results[1:] else results[0]
    for impl in described if isinstance(described, tuple) else [described]:
        backend.require(impl.dtype)
    tensors = [at for at, value in enumerate(args) if isinstance(value, Tensor)]
    unread = [
        at for at in tensors if at not in form.wiring.inputs and not backend.replaces(loop.op)
    ]
    return described, unread, bool(form.lowered.errors or (loop.guard and loop.guard(*args)))


@STAGE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    unread: list[int] = []
    original = op.mutating or op
    raises = bool(original.raises or original.precondition)
    if op in _ALLOCATING and op.generic:
        blank = op.generic(backend_of(op, args), args)(*args)._impl  # type: ignore[misc]
        return lambda *args: _blank(blank)
    if op is VIEW:
        source = args[0]._impl
        described = TensorImpl.of(args[1], args[2], source.dtype, source.device, source.keys)
    elif op.loop is not None:
        described, unread, raises = _loop_facts(op, args)
    elif op.shape_rule is not None and not op.schema.written:
        if original.shape_rule and op.mutating:
            original.shape_rule(*args)
        described = op.shape_rule(*args)
    else:
        raise Untraceable(f"{op} has no shape rule")
    results = (described,) if isinstance(described, TensorImpl) else described
    if complex_dtype_in((*args, *[impl.dtype for impl in results])):
        raise Untraceable("complex numbers are not deferred")

    def run(*args: Any) -> Any:
        graph, given = _current.graph, list(args)
        for position in unread:
            given[position] = _blank(given[position]._impl)
        node = graph.call_function(op, map_tensors(node_of, tuple(given)))
        node.meta.update(impl=described, raises=raises, line=_current.line)
        if isinstance(described, TensorImpl):
            return symbol(node, described)
        parts = [graph.call_function(getitem, (node, slot)) for slot in range(len(described))]
        return tuple(map(symbol, parts, described))

    return run
