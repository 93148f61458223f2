"""Views. The layout rule of each gives the checks of a sample, and is enough to batch it.

Where a view has a counterpart on the batch, that is used, since its derivative is cheaper than that
of ``as_strided``.
"""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.func._levels import Vmap
from rushlight.func._rules._common import RULES, Rule, aligned, leading, past_batch, rule
from rushlight.ops import views
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

#: The views that only take a shape, or whose result has the elements in the same order.
_RESHAPING = {"view", "squeeze", "unsqueeze"}
#: For views that treat all other dimensions alike, the parameters that name dimensions.
_DIMENSIONS = {
    "alias": (),
    "detach": (),
    "diagonal": ("dim1", "dim2"),
    "select": ("dim",),
    "slice": ("dim",),
    "split_with_sizes": ("dim",),
    "transpose": ("dim0", "dim1"),
    "unfold": ("dimension",),
}


def for_view(op: Operator) -> Rule:
    layout = op.layout
    assert layout is not None
    named = _DIMENSIONS.get(op.name)

    def run(level: Vmap, op: Operator, self: Tensor, *rest: Any) -> Any:
        placed, whole, rank = layout(self, *rest), level.unwrap(self), self.ndim
        if op.qualified_name in RULES:
            return RULES[op.qualified_name](level, op, self, *rest)
        if op.name in _RESHAPING:
            return views.view.call(whole, (level.size, *placed[0]))
        if named is not None and (rank or not named):
            args = [whole, *rest]
            for position in map(op.schema.positions.__getitem__, named):
                args[position] = past_batch(op, args[position], rank)
            return op.apply(args)
        if isinstance(placed, list):
            return tuple([_strided(level, op, self, *each) for each in placed])
        return _strided(level, op, self, *placed)

    return run


@rule("_as_strided")
def _strided(level: Vmap, op: Operator, self: Tensor, size: Shape, stride: Shape, skip: int) -> Any:
    whole = level.unwrap(self)
    return views._as_strided.call(whole, (level.size, *size), (whole.stride(0), *stride), skip)


@rule("_spread")
def _spread(level: Vmap, op: Operator, self: Tensor, other: Tensor) -> Any:
    return op.call(level.whole(self), level.unwrap(other))


@rule("expand")
def _expand(level: Vmap, op: Operator, self: Tensor, size: Shape) -> Any:
    return op.call(aligned(level, self, len(size)), (level.size, *size))


@rule("permute")
def _permute(level: Vmap, op: Operator, self: Tensor, dims: Shape) -> Any:
    return op.call(level.unwrap(self), (0, *past_batch(op, dims, self.ndim)))


@rule("t")
def _t(level: Vmap, op: Operator, self: Tensor) -> Any:
    return views.transpose.call(level.unwrap(self), min(1, self.ndim), self.ndim)


@rule("view.dtype")
def _view_dtype(level: Vmap, op: Operator, self: Tensor, dtype: dtypes.dtype) -> Any:
    if not self.ndim and dtype.itemsize != self.itemsize:
        raise RuntimeError(f"view: a 0-dim tensor of {self.dtype} cannot be read as {dtype}")
    return leading(level, op, self, dtype)


@rule("view_as_complex")
def _view_as_complex(level: Vmap, op: Operator, self: Tensor) -> Any:
    if not self.ndim:
        raise RuntimeError("view_as_complex: the tensor must have a last dimension of size 2")
    return leading(level, op, self)


rule("view_as_real")(leading)
