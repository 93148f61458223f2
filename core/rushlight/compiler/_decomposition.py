"""The Decompose layer: take apart what has no kernel of its own, so that its parts can be fused.

An operator stays whole if it is a loop, or has a shape rule. A device's own decomposition, from
``Registry.decomposition``, comes before both those and the core's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.dispatch.backend import Backend, device_of
from rushlight.dispatch.keys import DECOMPOSE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, redispatch
from rushlight.dispatch.state import below_layers
from rushlight.ops import conversion, creation, prims
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor


class Untraceable(RuntimeError):
    """A call cannot be part of a graph, and must run at once."""


def _to_copy(self: Tensor, dtype: Any, device: Any, memory_format: Any, *rest: Any) -> Tensor:
    blank = creation.empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
    return blank.copy_(self)


#: For the operators that eager mode plans itself.
TABLE: dict[Operator, Callable[..., Any]] = {
    conversion.clone: lambda self, memory_format: _to_copy(self, None, None, memory_format),
    conversion._to_copy: _to_copy,
}


def backend_of(op: Operator, args: tuple[Any, ...]) -> Backend:
    backend = device_types[device_of(op, args).type]
    assert isinstance(backend, Backend)
    return backend


def decomposition(op: Operator, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What to call in place of an operator, or None to keep it."""
    backend = backend_of(op, args)
    own = backend.decompositions.get(op.qualified_name)
    if op is prims.item or (backend.replaces(op) and not (own or op.shape_rule or op.loop)):
        raise Untraceable(f"the results of {op} cannot be described without running it")
    if op is conversion.copy_ and getattr(args[1], "device", args[0].device) is not args[0].device:
        raise Untraceable("a copy between devices is not deferred")
    if own is not None or op in TABLE:
        return own or TABLE[op]
    return None if op.loop or op.shape_rule or op.generic else op.parts(args)


@DECOMPOSE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    # Functionalize asks for twins, which are made of whatever they stand for.
    parts = None if op.mutating or op.schema.returns_view else decomposition(op, args)
    return redispatch(op, keys, args) if parts is None else below_layers(parts)
