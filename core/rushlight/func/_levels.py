"""Levels, and the wrapper tensors that belong to them.

Each transform that is running has a number, higher than those of the transforms around it, and
wraps its inputs in tensors that carry that number. A call is handled by the highest level among its
arguments, which unwraps its own tensors and calls the operator again for the levels below. A
wrapper has its own autograd state, so each ``grad`` records a graph of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.autograd._inference import UNVERSIONED
from rushlight.dispatch.keys import AUTOCAST, BATCHED, UNWRAP, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.random import _batching
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, assemble

_BATCH_KEYS, _GRAD_KEYS = frozenset({BATCHED}), frozenset({BATCHED, UNWRAP})


@dataclass(eq=False)
class Level:
    """A running ``grad``; or ``vmap``, whose batch is the first dimension of what it wraps."""

    number: int
    is_batched: bool
    is_running: bool = True

    def wrap(self, inner: Tensor) -> Tensor:
        impl, skip = inner._impl, int(self.is_batched)
        keys = _BATCH_KEYS if self.is_batched else _GRAD_KEYS
        outer = TensorImpl.of(
            impl.shape[skip:], impl.strides[skip:], impl.dtype, impl.device, keys, self.number
        )
        # Even within inference_mode, a grad level saves tensors and so needs their versions.
        counter = None if inner._counter is UNVERSIONED and not self.is_batched else inner._counter
        return assemble(outer, Wrapped(inner, self), inner._offset, counter)

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value._impl.level > 0 and value._storage.level is self

    def unwrap(self, tensor: Tensor) -> Tensor:
        return tensor._storage.inner if self.owns(tensor) else tensor


class Wrapped(NamedTuple):
    """What a wrapper has in place of a storage."""

    inner: Tensor
    level: Level


class _Depth(threading.local):
    value = 0


_depth = _Depth()


@contextmanager
def new_level(is_batched: bool) -> Iterator[Level]:
    _depth.value += 1
    _batching.depth += is_batched
    level = Level(_depth.value, is_batched)
    try:
        yield level
    finally:
        level.is_running = False
        _depth.value -= 1
        _batching.depth -= is_batched


def _top_level(op: Operator, args: tuple[Any, ...]) -> Level:
    levels = [tensor._storage.level for tensor in tensors_in(args) if tensor._impl.level]
    if not all(level.is_running for level in levels):
        raise RuntimeError(
            f"{op.name}: a tensor escaped from inside vmap or grad; return it instead"
        )
    top: Level = max(levels, key=lambda level: level.number)
    if not all(top.owns(args[position]) for position in op.schema.written):
        raise RuntimeError(
            f"{op.name}: inside vmap or grad, a value that depends on the inputs cannot be "
            "written in place into a tensor that does not"
        )
    return top


@BATCHED.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    level = _top_level(op, args)
    if level.is_batched and AUTOCAST in keys:  # cast for this operator, not for its batching rule's
        return AUTOCAST.planner(op, keys - {AUTOCAST} | {BATCHED}, args)
    if level.is_batched:
        return lambda *args: _call_batched(op, args)
    if all(map(level.owns, tensors_in(args))):
        return redispatch(op, keys, args)  # to Autograd, which sees this level's history alone

    def lift(*args: Any) -> Any:
        """The tensors of the levels below are constants to this one."""
        level = _top_level(op, args)
        return op.apply(map_tensors(lambda x: x if level.owns(x) else level.wrap(x), args))

    return lift


def _call_batched(op: Operator, args: tuple[Any, ...]) -> Any:
    level = _top_level(op, args)
    if op.batching is not None:
        inner = list(map_tensors(level.unwrap, args))
        return map_tensors(level.wrap, op.batching(inner, [level.owns(x) for x in args]))
    # An operator with a derivative is whole by design; its parts may be primitives.
    if op.decomposition is not None and op.derivative is None:
        return op.decomposition(*args)
    raise NotImplementedError(f"vmap: there is no batching rule for {op}")


@UNWRAP.handler
def _plan_unwrapped(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    def run(*args: Any) -> Any:
        level = _top_level(op, args)
        result = op.apply(map_tensors(level.unwrap, args))
        if op.schema.written:
            return args[op.schema.written[0]]
        if isinstance(result, tuple):
            return type(result)([map_tensors(level.wrap, each) for each in result])
        return map_tensors(level.wrap, result)

    return run
