"""The Sparse layer: an operator on a sparse tensor runs its rule, which calls dense ones.

The layers that assume strides, for their formulas or their views, are stood in for.
"""

from __future__ import annotations

import functools
from typing import Any

from rushlight.dispatch import keys as layers
from rushlight.dispatch.keys import SPARSE, DispatchKey, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, operators, redispatch, tensors_in
from rushlight.dispatch.state import below_layers
from rushlight.ops._declare import check_storable
from rushlight.ops._rule_table import RuleTable
from rushlight.ops._sparse import is_sparse
from rushlight.sparse._entries import (
    PRIMITIVES,
    _sparse_tensor,
    assign_,
    is_recorded,
    join,
    sample_broadcast,
    split,
)
from rushlight.sparse._pattern import constant, not_constant
from rushlight.tensors.tensor import Tensor

RULES = RuleTable()  # an in-place form needs no rule of its own
rule = RULES.rule


@rule("adjoint movedim narrow stack")
def _through_parts(op: Operator, *args: Any) -> Any:
    return op.parts(args)(*args)


def unsupported(op: Operator, *args: Any, case: str = "") -> NotImplementedError:
    layouts = " and ".join(sorted({str(x.layout) for x in tensors_in(args) if is_sparse(x)}))
    return NotImplementedError(
        f"{op.name}: {case or 'the operator'} is not supported for {layouts}; call to_dense() first"
    )


def overwrite(target: Tensor, result: Tensor) -> Tensor:
    """Make a sparse tensor equal to a new one of its shape, dtype, device and layout."""
    if result._storage.pattern is target._storage.pattern and not is_recorded(target, result):
        target._values().copy_(result._values())  # where whatever shares them sees it
        return target
    return assign_.call(target, result)


def in_place(op: Operator, self: Tensor, *rest: Any) -> Tensor:
    functional = op.functional or operators[op.qualified_name.removesuffix("_")]
    # What the functional form saves for its backward must outlive the write.
    source = self.clone() if is_recorded(self, *rest) else self
    result = functional.apply((source, *[source if x is self else x for x in rest]))
    check_storable(op.name, result._impl, self._impl)
    if is_sparse(result) != is_sparse(self):
        raise RuntimeError(
            f"{op.name}: a result of layout {result.layout} cannot be stored in place in a tensor "
            f"of layout {self.layout}"
        )
    return overwrite(self, result.to(self.dtype)) if is_sparse(self) else self.copy_(result)


def _scaled_gradient(op: Operator, *args: Any) -> Tensor:
    """A sparse gradient for a pointwise operator's result gives one with the same entries."""
    grad = args[op.schema.positions["grad"]]
    pattern, values = split(grad)

    def at_entries(x: Tensor) -> Tensor:
        return values if x is grad else sample_broadcast(x, pattern, grad.ndim) if x.ndim else x

    return join(pattern, op.apply(map_tensors(at_entries, args)))


def _parts(op: Operator, args: tuple[Any, ...]) -> Plan:
    found = RULES.get(op.name) if op.namespace == "aten" else None
    if found is None and op.schema.written == (0,) and op.name.removesuffix("_") in RULES:
        found = in_place
    if found is None and op.scales_gradient:
        found = _scaled_gradient
    if found is None:
        raise unsupported(op, *args)
    return functools.partial(found, op)


def _is_custom(op: Operator) -> bool:
    """A library's operator has Python for its kernels and formulas, which may take any layout."""
    return op.namespace not in ("aten", "prims")


@SPARSE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if _is_custom(op):
        return redispatch(op, keys, args)
    return below_layers(PRIMITIVES.get(op) or _parts(op, args))


def _differentiating(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if op in PRIMITIVES or _is_custom(op):
        return layers.AUTOGRAD.planner(op, keys, args)
    parts = _parts(op, args)
    if op.schema.written:
        return parts
    below = redispatch(op, keys, args)
    return lambda *args: (parts if is_recorded(*tensors_in(args)) else below)(*args)


def _counting(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    """A sparse tensor is no region of a base, though it may share its values and their version."""
    return (layers.AD_INPLACE_OR_VIEW.planner if op.schema.written else redispatch)(op, keys, args)


def _transforming(
    key: DispatchKey, op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]
) -> Plan:
    """A transform sees the dense parts. Its wrappers have strides, so none can hold a result."""
    if key is layers.BATCHED and not any(x._impl.level for x in tensors_in(args)):
        return key.planner(op, keys, args)
    if op is _sparse_tensor and key is layers.BATCHED:
        return lambda mask, values: op(mask, constant(values))
    if op is _sparse_tensor or op is assign_:
        raise not_constant()
    if op in PRIMITIVES or _is_custom(op):
        return key.planner(op, keys, args)
    if layers.AUTOCAST in keys:  # cast for this operator, and not for its parts
        return layers.AUTOCAST.planner(op, keys - {layers.AUTOCAST} | {key}, args)
    return _parts(op, args)


SPARSE.stand_ins.update(
    {
        layers.AUTOGRAD: _differentiating,
        layers.AD_INPLACE_OR_VIEW: _counting,
        layers.BATCHED: functools.partial(_transforming, layers.BATCHED),
        layers.FUNCTIONALIZE: functools.partial(_transforming, layers.FUNCTIONALIZE),
    }
)
