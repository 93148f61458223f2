"""The Autograd layer: run the operator below, and record a node if a gradient may be wanted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd import _unrolled
from rushlight.autograd._derivative import (
    CONSTANT,
    Derivative,
    OperatorNode,
    Recipe,
    Wirtinger,
    recipe,
)
from rushlight.autograd._inference import UNVERSIONED, unsavable
from rushlight.autograd._node import Edge, Node, attach, clock, twin, watchers
from rushlight.autograd._saved import Packed, active
from rushlight.autograd._views import check_writable, edge_of, is_composite_view, rebase
from rushlight.autograd.anomaly_mode import is_anomaly_enabled, note_origin
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.keys import AUTOGRAD, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, redispatch, tensors_in
from rushlight.tensors.tensor import Tensor

_new = object.__new__


@AUTOGRAD.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    derivative = op.derivative
    if is_composite_view(op):
        return op.parts(args)
    if derivative is None:
        return _decomposing(op, keys)
    below = redispatch(op, keys, args)
    if derivative is CONSTANT:
        return below
    if op.schema.written or _any_leads_on(args):
        return _differentiating(op, below, args)
    planned: list[Plan] = []

    def run(*args: Any) -> Any:
        """Views carry the key just in case, and most never need anything recorded."""
        if not _any_leads_on(args):
            return below(*args)
        if not planned:
            planned.append(_differentiating(op, below, args))
        return planned[0](*args)

    return run


def _any_leads_on(args: tuple[Any, ...]) -> bool:
    for value in args:
        if isinstance(value, Tensor):
            link = value._view
            if value._edge if link is None or link[1] == value._counter[0] else edge_of(value):
                return True
        elif value.__class__ is tuple and _any_leads_on(value):
            return True
    return False


def _differentiating(op: Operator, below: Plan, args: tuple[Any, ...]) -> Plan:
    derivative = op.derivative
    gather, recipe_for, usual = _inputs(op, derivative, args)
    if op.schema.written:
        return _recording_in_place(op.name, below, gather, recipe_for)
    recording = _recording(below, gather, recipe_for, derivative.covers_all_results)
    if usual is None or derivative.covers_all_results or op.schema.returns[0].is_list:
        return recording
    tensors = tuple([isinstance(value, Tensor) for value in args])
    return _unrolled.recording(op.schema, *usual, tensors, below, recording)


def _decomposing(op: Operator, keys: DispatchKeySet) -> Plan:
    """With no derivative, an operator is differentiated through its parts, or else stays whole."""
    below: list[Plan] = []  # planned only if it is needed, since that may compile a kernel
    parts: list[Plan] = []

    def run(*args: Any) -> Any:
        if _any_leads_on(args):
            if op.decomposition is None:
                raise RuntimeError(f"{op.qualified_name} has no derivative; use it under no_grad")
            if not parts:
                parts.append(op.parts(args))
            return parts[0](*args)
        for position in op.schema.written:
            for tensor in tensors_in((args[position],)):
                check_writable(op.name, tensor, recording=False)
        if not below:
            below.append(redispatch(op, keys, args))
        return below[0](*args)

    return run


Gather = Callable[[Sequence[Any]], list[Edge | None]]
RecipeFor = Callable[[list[Edge | None]], Recipe | None]


def recipes(op: Operator, args: tuple[Any, ...]) -> Callable[[tuple[bool, ...]], Recipe]:
    """For calls like this one, a function from which edges lead on to the recipe."""
    derivative = op.derivative
    inputs = [args[op.schema.positions[name]] for name in derivative.inputs]
    widths = tuple([len(x) if isinstance(x, tuple) else 1 for x in inputs])
    conjugates = not isinstance(derivative, Wirtinger) and complex_dtype_in(args) is not None
    return lambda needed: recipe(op.schema, derivative, widths, needed, conjugates)


def _inputs(
    op: Operator, derivative: Derivative, args: tuple[Any, ...]
) -> tuple[Gather, RecipeFor, tuple[Recipe, tuple[int | None, ...]] | None]:
    """Functions that collect a call's edges, and say what to save if any of them leads on.

    Unless lists are involved, the recipe for a usual call follows, with where each edge comes from.
    """
    positions = [op.schema.positions[name] for name in derivative.inputs]
    groups = [args[p] if isinstance(args[p], tuple) else (args[p],) for p in positions]
    keyed = tuple(isinstance(x, Tensor) and AUTOGRAD in x._impl.keys for xs in groups for x in xs)
    recipe_of = recipes(op, args)
    usual = recipe_of(keyed) if any(keyed) else None
    untracked_count = keyed.count(False)

    def recipe_for(edges: list[Edge | None]) -> Recipe | None:
        if edges.count(None) == untracked_count:
            return usual
        if not any(edges):  # views carry the key whether or not they need a gradient
            return None
        return recipe_of(tuple([edge is not None for edge in edges]))

    if any(isinstance(args[position], tuple) for position in positions):

        def gather_lists(args: Sequence[Any]) -> list[Edge | None]:
            groups = [args[p] if isinstance(args[p], tuple) else (args[p],) for p in positions]
            return [edge_of(x) if isinstance(x, Tensor) else None for xs in groups for x in xs]

        return gather_lists, recipe_for, None
    sources = [(slot, position) for slot, position in enumerate(positions) if keyed[slot]]
    blank: list[Edge | None] = [None] * len(positions)

    def gather(args: Sequence[Any]) -> list[Edge | None]:
        edges = blank.copy()
        for slot, position in sources:
            tensor = args[position]
            edges[slot] = tensor._edge if tensor._view is None else edge_of(tensor)
        return edges

    if usual is None or any(each.is_list and each.type == "Tensor" for each in op.schema.arguments):
        return gather, recipe_for, None
    origins = [position if flag else None for position, flag in zip(positions, keyed, strict=True)]
    return gather, recipe_for, (usual, tuple(origins))


def _make_node(
    recipe: Recipe, edges: list[Edge | None], args: Sequence[Any], results: Sequence[Tensor]
) -> Node:
    # Plain loops: in Python 3.11 each comprehension costs a call, even over nothing.
    node = _new(recipe.node_type)
    node._edges = edges
    node._order = next(clock)
    node._hooks = None
    node.recipe = recipe
    node.saved = saved = []
    node.versions = versions = []
    for position in recipe.arguments:
        saved.append(args[position])
    for position in recipe.impls:
        value = args[position]
        saved.append([x._impl for x in value] if value.__class__ is tuple else value._impl)
    for slot in recipe.results:
        result = results[slot]
        saved.append(twin(result, result._impl))
    for place in recipe.tensors:
        value = saved[place]
        if isinstance(value, Tensor):
            if value._counter is UNVERSIONED:
                raise unsavable()
            versions.append((value, value._counter[0]))
        elif value.__class__ is tuple:
            for tensor in tensors_in(value):
                if tensor._counter is UNVERSIONED:
                    raise unsavable()
                versions.append((tensor, tensor._counter[0]))
    if watchers:
        _show_to_watchers(node, saved)
    return node


def _show_to_watchers(node: OperatorNode, saved: list[Any]) -> None:
    if is_anomaly_enabled():
        note_origin(node)
    if active.stack and node.versions:
        node.saved, node.versions = Packed(node.name(), saved), []


def _recording(below: Plan, gather: Gather, recipe_for: RecipeFor, all_results: bool) -> Plan:
    def run(*args: Any) -> Any:
        edges = gather(args)
        recipe = recipe_for(edges)
        returned = below(*args)
        if recipe is None:
            return returned
        results = returned if returned.__class__ is tuple else (returned,)
        if all_results:
            node = _make_node(recipe, edges, args, results)
            node._results = [result._impl for result in results]
            for slot, result in enumerate(results):
                attach(result, node, slot)
        elif results[0]._impl.dtype._is_inexact:
            node = _make_node(recipe, edges, args, results)
            node._results = (results[0]._impl,)
            attach(results[0], node)
        return returned

    return run


def _recording_in_place(name: str, below: Plan, gather: Gather, recipe_for: RecipeFor) -> Plan:
    def run(target: Tensor, *rest: Any) -> Any:
        args = [target, *rest]
        edges = gather(args)
        recipe = recipe_for(edges)
        check_writable(name, target, recording=recipe is not None)
        if recipe is None or not target._impl.dtype._is_inexact:
            return below(*args)
        for position in recipe.arguments:  # the formulas need what is about to be overwritten
            saved = args[position]
            if isinstance(saved, Tensor) and (
                saved._counter is target._counter or saved._storage is target._storage
            ):
                args[position] = saved.clone()
        below(target, *rest)
        node = _make_node(recipe, edges, args, (target,))
        node._results = (target._impl,)
        rebase(target, node)
        return target

    return run
