"""What the Capture layer does with each operator: defer it, take it apart, or run it now."""

from __future__ import annotations

from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.compiler._capture import NOW
from rushlight.compiler._decomposition import backend_of
from rushlight.compiler._pending import Pending, lock
from rushlight.compiler._steps import Site
from rushlight.dispatch import keys as layers
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.deferral import ONLY, current
from rushlight.dispatch.keys import ABOVE_DEVICES, CAPTURE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, tensors_in
from rushlight.dispatch.state import DEFAULT, below_layers, local
from rushlight.ops import complex_parts, prims, reshaping, views

#: The layers that a trace runs itself. A call that has any other below Capture is not deferred.
_TRACED = ABOVE_DEVICES | {layers.BACKEND_SELECT}
_INFERENCE = frozenset({layers.INFERENCE})
_SPARSE_FLAGS = {"sparse", "sparse_grad"}


def _eagerly(op: Operator) -> Plan:
    """The call is dispatched again, since a flush may have given its tensors a history."""
    outer = local.state
    inner = outer.excluding(ONLY)

    def run(*args: Any) -> Any:
        try:
            local.state = inner
            return op.apply(args)
        finally:
            local.state = outer

    return run


def _after_a_flush(op: Operator, reason: str | None) -> Plan:
    """With a reason, that is a graph break, and is made only if the arguments need it."""
    now = _eagerly(op)

    def run(*args: Any) -> Any:
        if (capture := current.capture) is not None:
            if reason is None or op.schema.written:
                capture.flush()
            elif capture.has_deferred(args):
                capture.interrupt(reason)
        return now(*args)

    return run


def _in_parts(op: Operator, args: tuple[Any, ...]) -> Plan:
    """A composite's own Python runs on every call too, so nothing that it reads can go stale."""
    parts, state = op.parts(args), local.state
    if op.schema.written or op.schema.returns_view or layers.INFERENCE in state.included:
        return parts
    # As in eager mode, the views within it are not linked unless a gradient is recorded.
    whole = _after_a_flush(op, None) if backend_of(op, args).replaces(op) else below_layers(parts)
    if op.derivative is CONSTANT or not state.grad_enabled:
        return whole
    return lambda *args: (parts if any(x.requires_grad for x in tensors_in(args)) else whole)(*args)


def _deferring(op: Operator, args: tuple[Any, ...]) -> Plan:
    state = local.state
    modes = DEFAULT.including(state.included & _INFERENCE).excluding(state.excluded & ABOVE_DEVICES)
    site, now = Site.of(op, modes.with_grad[state.grad_enabled], args), _eagerly(op)

    def run(*args: Any) -> Any:
        if (capture := current.capture) is None or capture.is_suspended:
            result = now(*args)
            local.state = local.state.without(ONLY)  # so that later calls do not come this way
            return result
        with lock:
            try:
                result = capture.record(site, args)
            except BaseException:  # such as Ctrl-C: nothing may follow a call that is half recorded
                capture.flush()
                raise
        return now(*args) if result is NOW else result

    if op.schema.returns_view:  # that of a real tensor costs nothing, and is another input
        return lambda *args: run(*args) if type(args[0]) is Pending else now(*args)
    return run


@CAPTURE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if layers.PYTHON in keys:
        return _after_a_flush(op, "a dispatch mode or a subclass takes over the operator")
    if op is prims.item:
        return _after_a_flush(op, "a tensor's value is read")
    is_foreign = any(key.priority > layers.DEVICE for key in keys - _TRACED)
    if (
        is_foreign
        or op.namespace not in ("aten", "prims")
        or op in (views._as_strided, reshaping.view_dtype, complex_parts.view_as_complex)
        or complex_dtype_in(args)
    ):
        return _after_a_flush(op, None)
    if any(args[op.schema.positions[name]] for name in _SPARSE_FLAGS & op.schema.positions.keys()):
        return _after_a_flush(op, None)  # a compiled backward gives only strided gradients
    is_whole = op.loop or op.shape_rule or op.generic
    if not is_whole and op.decomposition and op.derivative in (None, CONSTANT):
        return _in_parts(op, args)
    if any(parameter.type == "Generator" for parameter in op.schema.arguments):
        return _after_a_flush(op, None)  # a trace would draw once for all calls
    return _deferring(op, args)
