"""Turning users' functions into planners, for devices and for the Autograd key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd._node import Gradients
from rushlight.autograd._views import edge_of
from rushlight.autograd.function import FunctionCtx, record
from rushlight.autograd.grad_mode import no_grad
from rushlight.dispatch.backend import KernelPlanner
from rushlight.dispatch.keys import DispatchKeySet, Plan, Planner
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.dispatch.schema import Argument
from rushlight.dispatch.state import below_layers
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map

Function = Callable[..., Any]


def _is_result(declared: Argument, value: Any) -> bool:
    if declared.type != "Tensor" or (declared.optional and value is None):
        return True
    if declared.is_list:
        return isinstance(value, (tuple, list)) and all(isinstance(x, Tensor) for x in value)
    return isinstance(value, Tensor)


def _check_results(op: Operator, args: tuple[Any, ...], returned: Any) -> None:
    declared = op.schema.returns
    results = (returned,) if len(declared) == 1 else () if returned is None else returned
    fits = isinstance(results, (tuple, list)) and len(results) == len(declared)
    if not fits or not all(map(_is_result, declared, results)):
        raise RuntimeError(
            f"{op.qualified_name}: the kernel returned {type(returned).__name__}, "
            f"but the schema is {op.schema}"
        )
    inputs = [tensor._storage for tensor in tensors_in(args)]
    for each, result in zip(declared, results, strict=True):
        shared = (
            x
            for x in tree_leaves(result)
            if isinstance(x, Tensor)
            for y in inputs
            if x._storage is y
        )
        if not each.alias and next(shared, None) is not None:
            raise RuntimeError(
                f"{op.qualified_name}: the kernel returned an input or a view of one, which its "
                "schema does not declare; return a clone"
            )


def calling(op: Operator, function: Function) -> Plan:
    """Call a function with an operator's arguments as its schema lays them out."""

    def run(*args: Any) -> Any:
        positional, keywords = op.as_called(args, with_defaults=True)
        returned = function(*positional, **keywords)
        return tuple(returned) if returned.__class__ is list else returned

    return run


def device_kernel(function: Function, takes_operator: bool = False) -> KernelPlanner:
    def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
        call = calling(op, (lambda *a, **k: function(op, *a, **k)) if takes_operator else function)

        def run(*args: Any) -> Any:
            returned = call(*args)
            _check_results(op, args, returned)
            return returned

        return below_layers(run)

    return plan


def _missing_backward(op: Operator) -> Function:
    def backward(*args: Any) -> None:
        raise RuntimeError(
            f"{op.qualified_name} has no autograd formula; give it one with register_autograd"
        )

    return backward


def autograd_kernel(backward: Function | None, setup_context: Function | None) -> Planner:
    """Record a node that calls ``backward``. With none, differentiating through it is an error."""

    def plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
        below, formula = redispatch(op, keys, args), backward or _missing_backward(op)

        def run(*args: Any) -> Any:
            inputs = tensors_in(args)
            edges = [edge_of(tensor) for tensor in inputs]
            returned = below(*args)
            return (
                _record(op, formula, setup_context, args, edges, returned)
                if any(edges)
                else returned
            )

        return run

    return plan


def _record(
    op: Operator,
    backward: Function,
    setup_context: Function | None,
    args: tuple[Any, ...],
    edges: list[Any],
    returned: Any,
) -> Any:
    positional, keywords = op.as_called(args, with_defaults=True)
    ctx = FunctionCtx()
    ctx.needs_input_grad = tree_map(lambda x: isinstance(x, Tensor) and x.requires_grad, positional)
    if setup_context is not None:
        extra = {"keyword_only_inputs": keywords} if keywords else {}
        with no_grad():
            setup_context(ctx=ctx, inputs=positional, **extra, output=returned)
    # The closure below outlives the call, so it keeps the structures without their tensors.
    inputs = map_tensors(lambda _: Tensor, args)
    outputs, single = tree_map(lambda _: None, returned), len(op.schema.returns) == 1
    count, name = len(positional), f"{op.schema.namespace}_{op.name}_Backward"

    def flat_backward(ctx: FunctionCtx, gradients: Gradients) -> list[Any]:
        remaining = iter(gradients)
        given = tree_map(lambda _: next(remaining), outputs)
        computed = backward(ctx, given) if single else backward(ctx, *given)
        computed = computed if isinstance(computed, tuple) else (computed,)
        if len(computed) != count:
            raise RuntimeError(
                f"{name}: backward must return {count} gradients, got {len(computed)}"
            )
        flat = []
        for source, gradient in zip(inputs, computed, strict=False):
            if source is Tensor:
                flat.append(gradient)
            elif isinstance(source, tuple) and Tensor in source:
                pairs = zip(source, gradient or [None] * len(source), strict=True)
                flat += [each for item, each in pairs if item is Tensor]
        return flat + [None] * (len(edges) - len(flat))

    results = iter(record(name, ctx, tensors_in(args), edges, tree_leaves(returned), flat_backward))
    return tree_map(lambda _: next(results), returned)
