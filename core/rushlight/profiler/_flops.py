"""The floating-point operations in a call, for the operators that do most of a model's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.tensors.tensor import Tensor

Formula = Callable[[Sequence[Any], Tensor], int]  # of the arguments and the result


def _product(left: int) -> Formula:
    return lambda args, result: 2 * result._impl.numel * int(args[left]._impl.shape[-1])


def _convolution(args: Sequence[Any], result: Tensor) -> int:
    input, weight, is_transposed = args[0], args[1], args[6]
    return int(2 * (input if is_transposed else result)._impl.numel * math.prod(weight.shape[1:]))


def _attention(args: Sequence[Any], result: Tensor) -> int:
    keys, features = args[1]._impl.shape[-2:]
    *rows, values = result._impl.shape
    return int(2 * math.prod(rows) * keys * (features + values))


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("aten::add", "aten::mul"), lambda args, result: result._impl.numel),
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::linear", "prims::matmul"), _product(0)),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm"), _product(1)),
    "aten::convolution": _convolution,
    "aten::scaled_dot_product_attention": _attention,
}
