"""The ADInplaceOrView layer: versions, bases, and the history of views that are written through.

A view's ``_view`` is ``(base, version, origin)``. Once the memory has changed since ``version``,
the base may have a new history, and the view's own is made again from it on demand.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from rushlight.autograd._node import AccumulateGrad, Edge, Gradients, Node, supersede, tracked
from rushlight.dispatch import state
from rushlight.dispatch.keys import AD_INPLACE_OR_VIEW, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, operators, redispatch, tensors_in
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.placement import Placement
from rushlight.tensors.tensor import Tensor


class Origin(enum.Enum):
    """How a view was made. Only an ordinary one may be written through while recording."""

    ORDINARY = ""
    NO_GRAD = "was made in no_grad mode"
    MANY = "is one of several that a single operator returned"
    FUNCTION = "a custom Function returned"
    VALUES = "holds a sparse tensor's values"


_ORDINARY = Origin.ORDINARY
_new = object.__new__


def is_composite_view(op: Operator) -> bool:
    """Whether it may return a view, as ``reshape`` does: the layers must then see its parts."""
    return op.schema.returns_view and op.decomposition is not None


AD_INPLACE_OR_VIEW.falls_through = lambda op, _: not (op.schema.written or op.schema.returns_view)


@AD_INPLACE_OR_VIEW.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if is_composite_view(op):
        return op.parts(args)
    below = redispatch(op, keys, args)
    if op.schema.written:
        return _counting(below, op.schema.written)
    if op.schema.returns_view:
        return _linking(below, args[0]._impl.dtype._is_inexact, op.schema.returns[0].is_list)
    return below


def _counting(below: Plan, written: tuple[int, ...]) -> Plan:
    def run(*args: Any) -> Any:
        result = below(*args)
        for position in written:
            target = args[position]
            if isinstance(target, Tensor):
                target._counter[0] += 1
            else:  # a list, or None
                for tensor in tensors_in((target,)):
                    tensor._counter[0] += 1
        return result

    return run


def _linking(below: Plan, differentiable: bool, many: bool) -> Plan:
    origin = Origin.MANY if many else Origin.ORDINARY
    if not state.local.state.grad_enabled:
        origin = Origin.NO_GRAD
    if isinstance(placement := getattr(below, "__self__", None), Placement):
        return _linked_view(placement, differentiable, origin)

    def run(source: Tensor, *args: Any) -> Any:
        result = below(source, *args)
        counter, parent = source._counter, source._view
        if parent is None:
            link = source, counter[0], origin
        else:
            link = parent[0], counter[0], origin if parent[2] is _ORDINARY else parent[2]
        for view in result if many else (result,):
            view._view = link
            view._counter = counter
            if differentiable:  # the base may yet come to need a gradient
                view._impl = view._impl.tracked or tracked(view._impl)
        return result

    return run


def _linked_view(placement: Placement, differentiable: bool, origin: Origin) -> Plan:
    """The same when no other layer lies below, in one step: 0.4 µs, where the two take 0.8."""

    def run(source: Tensor, *rest: Any) -> Tensor:
        impl, skip = placement.fixed or placement.recent.get(rest) or placement.find(source, rest)
        view, parent = _new(Tensor), source._view
        view._impl = impl.tracked or tracked(impl) if differentiable else impl
        view._storage, view._offset = source._storage, source._offset + skip
        view._counter = counter = source._counter
        view._edge = None
        if parent is None:
            view._view = source, counter[0], origin
        else:
            view._view = parent[0], counter[0], origin if parent[2] is _ORDINARY else parent[2]
        return view

    return run


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the tensor's gradient goes, or None if it needs none."""
    link = tensor._view
    if link is not None and link[1] != tensor._counter[0]:
        base, _, origin = link
        if base._edge is not None and origin in (Origin.NO_GRAD, Origin.FUNCTION, Origin.VALUES):
            if not state.local.state.grad_enabled:
                return tensor._edge
            if not isinstance(base._edge[0], AccumulateGrad):
                raise RuntimeError(
                    f"the base of a view that {origin.value} has a history, and has been written "
                    "since; detach() or clone() the view when it is made"
                )
        elif base._edge is not None and base._counter is tensor._counter:  # else its data was set
            with state.using(state.DEFAULT):
                view = _region(base, tensor._impl, _start(tensor))
                supersede(tensor, _like(view, tensor._impl)._edge)
        tensor._view = base, tensor._counter[0], origin
    return tensor._edge


def _start(tensor: Tensor) -> int:
    return tensor._offset * 2 if tensor._impl.dtype.is_complex else tensor._offset


def _region(base: Tensor, part: TensorImpl, start: int) -> Tensor:
    """The part of a base from the real number at ``start``: real, unless both are complex."""
    if base.is_complex() == part.dtype.is_complex:
        return base.as_strided(part.shape, part.strides, start // 2 if base.is_complex() else start)
    if base.is_complex():
        return operators["aten.view_as_real"](base).as_strided(part.shape, part.strides, start)
    return base.as_strided((*part.shape, 2), (*[2 * step for step in part.strides], 1), start)


def _like(region: Tensor, part: TensorImpl) -> Tensor:
    is_split = part.dtype.is_complex and not region.is_complex()
    return operators["aten.view_as_complex"](region) if is_split else region


def check_writable(name: str, tensor: Tensor, recording: bool) -> None:
    """Refuse a write that autograd could not account for."""
    base, _, origin = tensor._view or (tensor, 0, Origin.ORDINARY)
    if origin is not Origin.ORDINARY and (recording or base._edge is not None):
        raise RuntimeError(
            f"{name}: cannot write in place, with grad mode enabled, to a view that "
            f"{origin.value}; clone it first, or write under no_grad"
        )
    if base._edge is not None and isinstance(base._edge[0], AccumulateGrad):
        what = "a leaf Variable" if base is tensor else "a view of a leaf Variable"
        raise RuntimeError(
            f"{name}: {what} that requires grad is being used in an in-place operation; "
            "clone it first, or write under no_grad"
        )


def rebase(tensor: Tensor, node: Node, slot: int = 0) -> None:
    """Make ``node``, which has just written the tensor, its history and that of its base."""
    if tensor._view is None:
        supersede(tensor, (node, slot))
        return
    base = tensor._view[0]
    supersede(base, (CopySlices(base, tensor, (node, slot)), 0))
    if tensor._edge is not None and tensor._edge[0]._hooks is not None:
        edge_of(tensor)  # now, or it would retain the gradient of its old value


class CopySlices(Node):
    """Sends the gradient of the written part of a base to the writer, and the rest to its past."""

    __slots__ = ("_offset", "_part")

    def __init__(self, base: Tensor, view: Tensor, writer: Edge) -> None:
        super().__init__((base._edge, writer), (base._impl,))
        self._part, self._offset = view._impl, _start(view) - _start(base)

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        (gradient,), (base,) = gradients, self._results
        rest = gradient.new_empty_strided(base.shape, base.strides).copy_(gradient)
        part = _region(rest, self._part, self._offset)
        written = _like(part.clone(), self._part)
        part.zero_()
        return rest, written
