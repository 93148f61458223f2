"""Turning users' functions into planners, for devices and for the Autograd key."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.autograd._node import Gradients
from rushlight.autograd._views import check_writable, edge_of, is_composite_view
from rushlight.autograd.function import FunctionCtx, record
from rushlight.autograd.grad_mode import no_grad
from rushlight.dispatch.backend import ANY_DEVICE, KernelPlanner
from rushlight.dispatch.keys import AUTOGRAD, DispatchKeySet, Plan, Planner
from rushlight.dispatch.modes import has_library_kernel
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.dispatch.schema import Argument
from rushlight.dispatch.state import below_layers
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map

Function = Callable[..., Any]


def _with_sequences(op: Operator, returned: Any, kind: type) -> Any:
    """The results, with each that is declared a list as a ``kind``: plans pass tuples."""

    def convert(declared: Argument, value: Any) -> Any:
        return kind(value) if declared.is_list and isinstance(value, (tuple, list)) else value

    declared = op.schema.returns
    if len(declared) == 1:
        return convert(declared[0], returned)
    if returned.__class__ in (tuple, list) and len(returned) == len(declared):
        return tuple(map(convert, declared, returned))
    return returned


class ListOperator(Operator):
    """A custom operator with a list among its results, which its callers get as a list."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _with_sequences(self, self.call(*args, **kwargs), list)

    @property
    def entry(self) -> Function:
        return functools.wraps(super().entry)(functools.partial(self))

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().entry(*args, **kwargs)


def _is_result(declared: Argument, value: Any) -> bool:
    if declared.type != "Tensor" or (declared.optional and value is None):
        return True
    if declared.is_list:
        return isinstance(value, (tuple, list)) and all(isinstance(x, Tensor) for x in value)
    return isinstance(value, Tensor)


def _check_results(op: Operator, args: tuple[Any, ...], returned: Any, disjoint: bool) -> None:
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
    fresh = tree_leaves([x for each, x in zip(declared, results, strict=True) if not each.alias])
    owners = [id(x._storage if disjoint else x) for x in fresh if isinstance(x, Tensor)]
    if len(set(owners)) < len(owners):
        raise RuntimeError(
            f"{op.qualified_name}: two of the kernel's results share memory; return a clone"
        )


def calling(op: Operator, function: Function) -> Plan:
    """Call a function with an operator's arguments as its schema lays them out."""

    def run(*args: Any) -> Any:
        positional, keywords = op.as_called(args, with_defaults=True)
        return _with_sequences(op, function(*positional, **keywords), tuple)

    return run


def device_kernel(
    function: Function, takes_operator: bool = False, disjoint: bool = False
) -> KernelPlanner:
    """Run a function on a device. ``disjoint`` refuses results that are views of one tensor too."""

    def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
        call = calling(op, (lambda *a, **k: function(op, *a, **k)) if takes_operator else function)

        def run(*args: Any) -> Any:
            returned = call(*args)
            _check_results(op, args, returned, disjoint)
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


def default_autograd(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    """With no formula, run what would run if no gradient were wanted, and record what can be."""
    if is_composite_view(op) or (op.decomposition and not has_library_kernel(op, args)):
        return AUTOGRAD.planner(op, keys, args)
    schema = op.schema
    if len(schema.returns) > len(schema.written_results):
        below = autograd_kernel(None, None)(op, keys, args)
    else:
        below = redispatch(op, keys, args)

    def run(*args: Any) -> Any:
        for tensor in tensors_in([args[position] for position in schema.written]):
            check_writable(op.name, tensor, recording=False)
            if edge_of(tensor):  # its history would no longer describe its value
                raise RuntimeError(
                    f"{op.qualified_name} has no derivative, and writes to a tensor that requires "
                    "grad; use it under no_grad"
                )
        return below(*args)

    return run if schema.written else below


class AutogradByDevice:
    """An operator's Autograd planner: that for the tensors' device, or else that for all."""

    def __init__(self, default: Planner) -> None:
        self._default = default
        self.planners: dict[str, Planner] = {}

    def __call__(self, op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
        # An accelerator comes before the CPU, whose tensors may be only its scalars.
        names = sorted({x.device.type for x in tensors_in(args)}, key=lambda x: (x == "cpu", x))
        planner = self.planners.get(names[0]) or self.planners.get(ANY_DEVICE, self._default)
        return planner(op, keys, args)


def _record(
    op: Operator,
    backward: Function,
    setup_context: Function | None,
    args: tuple[Any, ...],
    edges: list[Any],
    returned: Any,
) -> Any:
    positional, keywords = op.as_called(args, with_defaults=True)
    ctx, returned = FunctionCtx(), _with_sequences(op, returned, list)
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
    return _with_sequences(op, tree_map(lambda _: next(results), returned), tuple)
