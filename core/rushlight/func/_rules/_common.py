"""The table of rules, and the pieces that rules are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.dispatch.operator import Operator, map_tensors
from rushlight.func._levels import Vmap, map_results
from rushlight.tensors import strides
from rushlight.tensors.tensor import Tensor

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


class ReadsValue(RuntimeError):
    """Python needs the value of a sample, or a shape that depends on it."""


class SharedTarget(RuntimeError):
    """Values that differ between samples were to be written into one tensor for all."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Give a rule to the operators of these names, which are in ``aten`` unless they say not."""

    def register(function: Rule) -> Rule:
        RULES.update({x if x.startswith("prims.") else f"aten.{x}": function for x in names})
        return function

    return register


def leading(level: Vmap, op: Operator, *args: Any) -> Any:
    """For an operator whose tensors start with any number of equal batch dimensions."""
    return op.apply(map_tensors(level.whole, args))


def folded(level: Vmap, op: Operator, *args: Any) -> Any:
    """For an operator whose tensors start with one batch dimension: the samples go into that."""
    both = level.size, len(args[0])
    returned = op.apply(map_tensors(lambda x: level.whole(x).flatten(0, 1), args))
    return map_results(lambda x: x.view(*both, *x.shape[1:]), returned)


def aligned(level: Vmap, value: Any, rank: int) -> Any:
    """What the level wraps, in a shape that broadcasts among samples of that rank."""
    if not level.owns(value):
        return value
    whole, shape = value._storage.inner, value._impl.shape
    if len(shape) >= rank:
        return whole
    return whole.view((level.size, *[1] * (rank - len(shape)), *shape))


def past_batch(op: Operator, dim: Any, rank: int) -> Any:
    """Where a sample's dimension, or each of several, is in the batch."""
    if isinstance(dim, int):
        return strides.wrap_dim(op.name, dim, rank) + 1
    return tuple([each + 1 for each in strides.wrap_dims(op.name, dim, rank)])


def batch_order(order: Sequence[int]) -> list[int]:
    return [0, *[dim + 1 for dim in order]]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def laid_out(whole: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """The batch with its samples one after another in memory, each dense and in that order."""
    impl = whole._impl
    if impl.is_contiguous and (order is None or isinstance(order, range)):
        return whole
    if order is None:
        order = strides.memory_order(impl.shape[1:], [impl.strides[1:]])
    if strides.is_dense_in(impl.shape, impl.strides, wanted := batch_order(order)):
        return whole
    return whole.permute(wanted).contiguous().permute(inverse(wanted))
