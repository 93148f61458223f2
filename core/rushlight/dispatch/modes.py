"""The Python layer: ``__torch_dispatch__``, on modes and on Tensor subclasses."""

from __future__ import annotations

import threading
from typing import Any, Self

from rushlight.dispatch.backend import ANY_DEVICE
from rushlight.dispatch.keys import ABOVE_DEVICES, PYTHON, QUANTIZED, SPARSE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, tensors_in
from rushlight.dispatch.overrides import by_precedence
from rushlight.dispatch.state import local, using
from rushlight.tensors.tensor import Tensor

_ONLY = frozenset({PYTHON})


class _Modes(threading.local):
    stack: tuple[TorchDispatchMode, ...] = ()


_modes = _Modes()


def _set_modes(stack: tuple[TorchDispatchMode, ...]) -> None:
    _modes.stack, state = stack, local.state
    local.state = state.including(_ONLY) if stack else state.without(_ONLY)


class TorchDispatchMode:
    """A context manager that is given each of its thread's operator calls, below autograd.

    ``__torch_dispatch__`` runs with the mode switched off, so ``func(*args, **kwargs)`` goes on to
    the next mode, or to the device.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_dispatch__")

    def __enter__(self) -> Self:
        _set_modes((*_modes.stack, self))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_modes(_modes.stack[:-1])


def default(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Tensor's own ``__torch_dispatch__``: compute as if no argument were of a subclass."""
    with using(local.state.excluding(_ONLY)):
        return func(*args, **(kwargs or {}))


def overrides_dispatch(kind: type) -> bool:
    return issubclass(kind, Tensor) and getattr(kind, "__torch_dispatch__", default) is not default


def _offer(op: Operator, args: tuple[Any, ...]) -> Any:
    positional, keywords = op.as_called(args)
    candidates, stack = by_precedence(args, overrides_dispatch), _modes.stack
    types = tuple(map(type, candidates))
    if stack:
        try:
            _set_modes(stack[:-1])
            result = stack[-1].__torch_dispatch__(op, types, positional, keywords)
            return _offer(op, args) if result is NotImplemented else result
        finally:
            _set_modes(stack)
    for candidate in candidates:
        result = candidate.__torch_dispatch__(op, types, positional, keywords)
        if result is not NotImplemented:
            return result
    if candidates:
        names = ", ".join(kind.__name__ for kind in types)
        raise TypeError(f"{op}: no __torch_dispatch__ implements it; tried {names}")
    return default(op, types, positional, keywords)


def has_library_kernel(op: Operator, args: tuple[Any, ...]) -> bool:
    """Whether a library's kernel serves these tensors. It then outranks the decomposition."""
    kernels = op.library_kernels
    return any(
        tensor.device.type in kernels or (ANY_DEVICE in kernels and not tensor.is_meta)
        for tensor in tensors_in(args)
    )


@PYTHON.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    inner = local.state.excluding(ABOVE_DEVICES)
    # What autograd would take apart is taken apart here too, so that a handler sees the same
    # operators whether or not gradients are recorded, and has fewer to know.
    parts = op.decomposition if op.derivative is op.shape_rule is op.functional is None else None
    if op.schema.namespace == "prims" or not tensors_in(args) or has_library_kernel(op, args):
        parts = None
    if SPARSE in keys or QUANTIZED in keys:  # a decomposition assumes plain tensors
        parts = None
    sources = op.schema.written_results

    def run(*args: Any) -> Any:
        with using(inner):
            result = _offer(op, args) if parts is None else parts(*args)
        # A handler may wrap the written argument anew, but the caller must get its own object.
        if sources and len(op.schema.returns) == 1:
            return args[sources[0]]
        if sources:
            result = [args[sources[i]] if i in sources else x for i, x in enumerate(result)]
        return tuple(result) if result.__class__ is list else result

    return run
