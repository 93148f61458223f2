"""Matrix products and attention. An operand that all samples share is read once."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.func._levels import Vmap
from rushlight.func._rules._common import aligned, leading, rule
from rushlight.ops.products import _matrix_product, linear
from rushlight.tensors.tensor import Tensor

rule("prims.matmul")(leading)


@rule("mm", "bmm", "_matrix_product")
def _product(level: Vmap, op: Operator, left: Tensor, right: Tensor) -> Any:
    if left.shape[-1] == 1:  # such as a weight's gradient for one row
        return level.unwrap(left * right)
    if left.ndim == 2 and not level.owns(right):
        return level.unwrap(left) @ right
    if left.ndim == 2 and not level.owns(left) and right.mT.is_contiguous():
        return (level.unwrap(right).mT @ left.mT).mT
    return _matrix_product.call(level.whole(left), level.whole(right))


@rule("linear")
def _linear(level: Vmap, op: Operator, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if level.owns(weight):
        product = input @ weight.t()
    elif level.owns(bias):
        product = linear.call(input, weight)
    else:
        return linear.call(level.unwrap(input), weight, bias)
    return level.unwrap(product if bias is None else product + bias)


@rule("int8_linear")
def _int8_linear(level: Vmap, op: Operator, input: Tensor, *rest: Any) -> Any:
    return NotImplemented if any(map(level.owns, rest)) else op.call(level.unwrap(input), *rest)


@rule("_attention", "_attention_backward")
def _attention(level: Vmap, op: Operator, query: Tensor, *rest: Any) -> Any:
    """The samples are one more batch dimension. The results and their gradient must have it."""
    rank = max([x.ndim for x in (query, *rest[:2])])
    operands = [aligned(level, x, rank) for x in (level.spread(query), *rest[:6])]
    return op.apply([*operands, *map(level.whole, rest[6:])])
