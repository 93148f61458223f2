"""Random numbers. An element's depend on its position, so a batch drawn whole differs by sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from rushlight.dispatch.operator import Operator
from rushlight.func._levels import Vmap
from rushlight.ops.joining import stack
from rushlight.random import default_generator
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

_Part = TypeVar("_Part")


def seeded(level: Vmap, op: Operator, self: Tensor, *rest: Any) -> Any:
    """For the loops that take a seed and the number of a draw, after their only tensor."""
    whole = level.whole(self)
    if level in getattr(rest[-1], "levels", ()):
        return level.below(op.call, whole, *rest)
    if op.schema.written:
        return whole.copy_(op.call(whole.new_empty(self.shape), *rest))
    if op.name == "_dropout":
        ones = whole.new_ones(self.shape, dtype=dtypes.widened(self.dtype))
        return (whole * op.call(ones, *rest)).to(self.dtype)
    return stack([op.call(sample, *rest) for sample in whole])


def sized(level: Vmap, op: Operator, *args: Any) -> Any:
    """For the random factories. A level gets their calls only if its samples are to differ."""
    at = op.schema.positions["size"]
    return level.below(op.apply, (*args[:at], (level.size, *args[at]), *args[at + 1 :]))


def for_each_part(randomness: str, parts: Iterable[_Part]) -> Iterator[_Part]:
    """The parts of a batch in turn. For the "same" numbers, the generator is put back for each."""
    start = default_generator._seed, default_generator._draws
    for part in parts:
        if randomness == "same":
            default_generator._seed, default_generator._draws = start
        yield part
