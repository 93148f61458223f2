"""The Batched and Unwrap layers: find the level that a call belongs to, and hand it over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.dispatch.keys import AUTOCAST, BATCHED, UNWRAP, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, keys_of, map_tensors, redispatch, tensors_in
from rushlight.dispatch.state import local
from rushlight.func import _batching
from rushlight.func._levels import (
    OPAQUE,
    Grad,
    Level,
    Vmap,
    ambient,
    pass_down,
    stack,
    top_level,
)
from rushlight.func._rules._common import SharedTarget
from rushlight.ops.views import batched_like
from rushlight.tensors import host
from rushlight.tensors.tensor import Tensor


def _on_first_use(make: Callable[[tuple[Any, ...]], Plan]) -> Plan:
    """A plan's key has only the numbers of levels, so the route is not known in advance."""
    made: list[Plan] = []

    def run(*args: Any) -> Any:
        if not made:
            made.append(make(args))
        return made[0](*args)

    return run


@BATCHED.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    route = _route(op, keys)
    if op.namespace != "aten" or op.decomposition is None or op.loop or op.schema.written:
        return route
    above, is_random = keys_of(args) - keys, "generator" in op.schema.positions

    def spreading(args: tuple[Any, ...], models: list[Tensor]) -> Any:
        spread = map_tensors(lambda x: batched_like(x, *models), args)
        return _route(op, keys_of(spread) - above)(*spread)

    def run(*args: Any) -> Any:
        if is_random and ambient(Vmap):  # it fills tensors that it models on its arguments
            return spreading(args, [*tensors_in(args), *_differing_samples()])
        try:
            return route(*args)
        except SharedTarget:  # a composite may write one argument's values into a copy of another
            pass
        return spreading(args, tensors_in(args))

    return run


def _differing_samples() -> list[Tensor]:
    """A sample of each level whose random numbers are to be different."""
    levels = [each for each in stack.visible if isinstance(each, Vmap) and each.is_ambient]
    return [level.wrap(host.from_numpy(np.empty(level.size, bool))) for level in levels]


def _route(op: Operator, keys: DispatchKeySet) -> Plan:
    below = _on_first_use(lambda args: redispatch(op, keys, args))
    mapped = _on_first_use(lambda args: _batching.plan(op, args[1:]))
    # Autocast must cast for this operator, and not for those that its rule calls.
    cast = _on_first_use(lambda args: AUTOCAST.planner(op, keys - {AUTOCAST} | {BATCHED}, args))
    is_cast, may_draw = AUTOCAST in keys, _batching.may_draw(op) and OPAQUE.isdisjoint(keys)

    def run(*args: Any) -> Any:
        tensors = tensors_in(args)
        level = top_level(op.name, tensors)
        if may_draw and (level is None or level.is_running):
            level = _drawing_level(op, args, level)
        if level is None:
            return below(*args)
        if not isinstance(level, Grad):
            return cast(*args) if is_cast else mapped(level, *args)
        owned = [level.owns(x) for x in tensors]
        if not level.is_running or True not in owned:
            return pass_down(level, op.apply, args)
        if False not in owned:
            return below(*args)  # to Autograd, which sees this level's history alone
        return _with_constants(level, op, args)

    return run


def _drawing_level(op: Operator, args: tuple[Any, ...], top: Level | None) -> Level | None:
    """A higher level whose samples each get their own numbers from this call, or else ``top``."""
    level: Level | None = ambient(Vmap)
    if level is not None and "draw" in op.schema.positions:
        differing = getattr(args[op.schema.positions["draw"]], "levels", ())
        level = next((each for each in differing[::-1] if each in stack.visible), None)
    return level if level is not None and (top is None or level.number > top.number) else top


def _with_constants(level: Grad, op: Operator, args: tuple[Any, ...]) -> Any:
    """The tensors of the levels below are constants to this one."""
    if not all(map(level.owns, tensors_in([args[position] for position in op.schema.written]))):
        tracked = [x for x in tensors_in(args) if level.owns(x) and x.requires_grad]
        if tracked and local.state.grad_enabled:
            raise RuntimeError(
                f"{op.name}: inside grad, a value that depends on the inputs cannot be written in "
                "place into a captured tensor; make it inside the function, or pass it as an "
                "argument"
            )
        return pass_down(level, op.apply, args)
    if op.schema.returns_view and op.decomposition is not None and not level.owns(args[0]):
        return op.decomposition(*args)  # a view of a captured tensor must stay one
    return op.apply(map_tensors(lambda x: x if level.owns(x) else level.wrap(x), args))


@UNWRAP.handler
def _plan_unwrapped(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    return lambda *args: pass_down(tensors_in(args)[0]._storage.level, op.apply, args)
