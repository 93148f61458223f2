"""Declaring library operators: the optional primitives that a device takes from LAPACK or an FFT.

One has a shape rule and a derivative, and as a rule no decomposition. The leading dimensions of its
tensors, results too, are batch dimensions, and are equal: the caller broadcasts. So any other
argument that names a dimension must count from the end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.dispatch.operator import Operator
from rushlight.ops.creation import full
from rushlight.tensors.impl import TensorImpl


def library_operator(
    schema: str,
    *,
    derivative: Derivative | None = CONSTANT,
    decomposition: Callable[..., Any] | None = None,
    on_empty: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare ``prims.<name>`` from its shape rule, which gives a ``TensorImpl`` for each result.

    No kernel sees an empty operand: the results are then zeros, or what ``on_empty`` makes of the
    arguments. A device without a kernel runs the ``decomposition``, if there is one; and so does
    autograd, if the ``derivative`` is None.
    """

    def decorate(rule: Callable[..., Any]) -> Operator:
        op = Operator(f"prims::{schema}", rule.__doc__)
        op.shape_rule, op.derivative, op.decomposition = rule, derivative, decomposition
        op.is_library, op.on_empty = True, on_empty or functools.partial(_zeros, rule)
        return over_leading_dims(op)

    return decorate


def over_leading_dims(op: Operator) -> Operator:
    """Give the batching rule of a library operator to any whose leading dimensions are alike."""
    op.batching = functools.partial(_batch, op)
    return op


def _zeros(rule: Callable[..., Any], *args: Any) -> Any:
    def like(impl: TensorImpl) -> Any:
        return full(impl.shape, 0, dtype=impl.dtype, device=impl.device)

    described = rule(*args)
    return like(described) if isinstance(described, TensorImpl) else tuple(map(like, described))


def _batch(op: Operator, args: list[Any], batched: list[bool]) -> Any:
    size = len(args[batched.index(True)])
    return op.apply(
        [
            x.expand(size, *x.shape) if parameter.type == "Tensor" and not is_batched else x
            for parameter, x, is_batched in zip(op.schema.arguments, args, batched, strict=True)
        ]
    )
