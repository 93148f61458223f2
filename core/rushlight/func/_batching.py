"""How ``vmap`` runs one operator on a batch.

In order: by the operator's rule; through its decomposition, so that a composite needs no rule; and
last by a loop over the samples.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, map_tensors, tensors_in
from rushlight.dispatch.state import local
from rushlight.dispatch.warning import warn
from rushlight.func import _rules
from rushlight.func._functions import call_user_rule, with_derivative
from rushlight.func._levels import Vmap, map_results
from rushlight.func._rules._common import ReadsValue, SharedTarget, laid_out
from rushlight.func._rules.random import for_each_part
from rushlight.ops.joining import stack
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import needs_gradient

#: The operators that have been run by a loop.
looped: set[str] = set()


def _is_random(op: Operator) -> bool:
    return op.namespace == "aten" and not {"generator", "draw"}.isdisjoint(op.schema.positions)


def may_draw(op: Operator) -> bool:
    """Whether it is random, or is made of operators that may be."""
    is_whole = op.shape_rule or op.generic or op.derivative or op.library_kernels
    return _is_random(op) or (op.decomposition is not None and not is_whole)


def plan(op: Operator, samples: tuple[Any, ...]) -> Plan:
    """A function of a level and the operator's arguments. The checks of a sample are made here."""
    rule, written = _rules.find(op, samples), op.schema.written
    described = None
    if op.shape_rule is not None and op.loop is None:
        described = op.shape_rule(*samples)
    otherwise = _in_parts(op) if op.decomposition and not op.library_kernels else _looping
    is_random = _is_random(op)

    def run(level: Vmap, *args: Any) -> Any:
        is_drawn = is_random and level.randomness == "different"
        if not (is_drawn or any(map(level.owns, tensors_in(args)))):
            return op.parts(args)(*args)  # the level is here only for the draws among the parts
        for target in tensors_in([args[position] for position in written]):
            _check_target(level, op, target)
        if op.vmap is not None:
            return _by_registered_rule(level, op, args)
        returned = NotImplemented if rule is None else rule(level, op, *args)
        if returned is NotImplemented:
            return otherwise(level, op, args)
        if op.schema.returns_view or op.name == "new_empty_strided":  # their strides are given
            return map_results(level.wrap, returned)
        return _as_samples(level, op, args, returned, described)

    return run


def _check_target(level: Vmap, op: Operator, target: Tensor) -> None:
    whole = level.unwrap(target)
    if whole is target or (level.size > 1 and whole._impl.numel and not whole._impl.strides[0]):
        raise SharedTarget(
            f"vmap: {op.name} cannot write a value for each sample in place into a tensor that all "
            "samples share. Use an operator that is not in place, or make the tensor from a mapped "
            "one, as with x.new_zeros(). For the running statistics of batch norm, use eval mode "
            "or func.replace_all_batch_norm_modules_"
        )


def _as_samples(
    level: Vmap, op: Operator, args: tuple[Any, ...], returned: Any, described: Any = None
) -> Any:
    """Wrap new batches. Each sample must be laid out as the result of a call on it alone is."""
    schema = op.schema
    if len(schema.returns) == 1 and schema.written_results:
        return args[schema.written_results[0]]
    if schema.written_results:
        return tuple(
            args[schema.written_results[slot]]
            if slot in schema.written_results
            else map_results(lambda x: level.wrap(laid_out(x)), each)
            for slot, each in enumerate(returned)
        )
    if described is None:
        return map_results(lambda x: level.wrap(laid_out(x)), returned)
    impls = iter([described] if isinstance(described, TensorImpl) else described)
    return map_results(lambda x: level.wrap(laid_out(x, next(impls).order)), returned)


def _by_registered_rule(level: Vmap, op: Operator, args: tuple[Any, ...]) -> Any:
    assert op.vmap is not None
    positional, keywords = op.as_called(args, with_defaults=True)
    returned = call_user_rule(level, str(op), functools.partial(op.vmap, **keywords), positional)
    return tuple(returned) if isinstance(returned, list) else returned


def _in_parts(op: Operator) -> Callable[..., Any]:
    derivative, written, decomposition = op.derivative, op.schema.written, op.decomposition
    assert decomposition is not None
    is_whole = derivative is not None and op.functional is None

    def run(level: Vmap, op: Operator, args: tuple[Any, ...]) -> Any:
        # The parts of an operator that has a derivative may have none, or a different one.
        if is_whole and local.state.grad_enabled and any(map(needs_gradient, tensors_in(args))):
            if derivative is not CONSTANT:
                return with_derivative(level, op, args)
            args = tuple(
                [x if at in written else map_tensors(Tensor.detach, x) for at, x in enumerate(args)]
            )
        try:
            return decomposition(*args)
        except ReadsValue:
            if op.namespace == "prims" or any(x.type != "Tensor" for x in op.schema.returns):
                raise
        return _looping(level, op, args)

    return run


def _looping(level: Vmap, op: Operator, args: tuple[Any, ...]) -> Any:
    schema = op.schema
    if schema.returns_view or not level.size or any(x.type != "Tensor" for x in schema.returns):
        raise RuntimeError(
            f"vmap: {op} has no batching rule, and a loop cannot stand in for one where a result "
            "is a view or no tensor, or the batch is empty"
        )
    returned = _as_samples(level, op, args, _stacked(op, list(_each_sample(level, op, args))))
    if op.qualified_name not in looped:
        looped.add(op.qualified_name)
        warn(
            f"vmap: there is a performance drop, since {op} has no batching rule and runs once for "
            "each sample; library.register_vmap can give it one"
        )
    return returned


def _each_sample(level: Vmap, op: Operator, args: tuple[Any, ...]) -> Iterator[Any]:
    call = functools.partial(level.below, op.apply) if level.is_ambient else op.apply
    for index in for_each_part(level.randomness, range(level.size)):
        yield call(map_tensors(functools.partial(_sample, level, index), args))


def _sample(level: Vmap, index: int, x: Tensor) -> Any:
    return level.unwrap(x)[index] if level.owns(x) else x


def _stacked(op: Operator, results: Sequence[Any]) -> Any:
    first = results[0]
    if isinstance(first, Tensor) and all(x.shape == first.shape for x in results):
        return stack(results)
    if isinstance(first, (tuple, list)) and all(len(x) == len(first) for x in results):
        return type(first)([_stacked(op, each) for each in zip(*results, strict=True)])
    if all(x is None for x in results):
        return None
    raise RuntimeError(f"vmap: the shape of the result of {op.name} differs between the samples")
