"""``grad``: a function's gradient as a function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight import autograd
from rushlight.func._levels import new_level
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map


def grad(
    func: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a function that returns a 0-dim tensor, for the arguments at ``argnums``.

    With ``has_aux``, the function returns a pair, whose second part is passed on.
    """

    @functools.wraps(func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        positions = (argnums,) if isinstance(argnums, int) else argnums
        if not positions or not all(-len(args) <= position < len(args) for position in positions):
            raise RuntimeError(f"grad: argnums is {argnums}, but there are {len(args)} arguments")
        outer_mode, wrapped = autograd.is_grad_enabled(), list(args)
        with new_level(is_batched=False) as level:

            def leaf(value: Any) -> Tensor:
                if not isinstance(value, Tensor):
                    raise ValueError(
                        f"grad: expected tensors at argnums, got {type(value).__name__}"
                    )
                return level.wrap(value).requires_grad_()

            for position in positions:
                wrapped[position] = tree_map(leaf, args[position])
            inputs = tuple(wrapped[position] for position in positions)
            with autograd.enable_grad():
                returned = func(*wrapped, **kwargs)
            if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
                raise RuntimeError("grad: with has_aux, the function must return a pair")
            output, aux = returned if has_aux else (returned, None)
            if not isinstance(output, Tensor) or output.ndim:
                got = output._impl if isinstance(output, Tensor) else type(output).__name__
                raise RuntimeError(f"grad: the function must return a 0-dim tensor, got {got}")
            leaves = tree_leaves(inputs)
            found: Any = [None] * len(leaves)
            if level.owns(output) and output.requires_grad:
                # The levels below may be differentiating this very computation.
                found = autograd.grad(output, leaves, create_graph=outer_mode, allow_unused=True)
            filled = iter(
                [x._full_like(0) if g is None else g for x, g in zip(leaves, found, strict=True)]
            )
            gradients = tree_map(lambda _: level.unwrap(next(filled)), inputs)
            result = gradients[0] if isinstance(argnums, int) else gradients
            return (result, tree_map(level.unwrap, aux)) if has_aux else result

    return gradient
