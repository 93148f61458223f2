"""Jacobians and Hessians, and forward-mode products, all from reverse mode.

A function's pullback is linear, so its own pullback is the pushforward that ``jvp`` needs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import autograd
from rushlight.func._grad import (
    Argnums,
    Recording,
    check_inexact,
    linearized,
    matching_leaves,
    positions_of,
)
from rushlight.func._levels import transform
from rushlight.func._vmap import check_chunk_size, vmap
from rushlight.ops.creation import arange, full
from rushlight.ops.joining import cat
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map


def _zeros(like: Tensor) -> Tensor:
    return full(like.shape, 0, dtype=like.dtype, device=like.device)


def _basis(spaces: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """Unit vectors from ``start`` to ``stop`` of all the spaces together: each one's part."""
    parts = []
    for space in spaces:
        rows = arange(stop - start, device=space.device).unsqueeze(1) + start
        hits = rows == arange(space.numel(), device=space.device)
        parts.append(hits.to(space.dtype).view((stop - start, *space.shape)))
        start, stop = start - space.numel(), stop - space.numel()
    return parts


def _check_real(name: str, *trees: Any) -> None:
    if any(isinstance(x, Tensor) and x.is_complex() for x in tree_leaves(trees)):
        raise RuntimeError(f"{name}: inputs and outputs must be real; see view_as_real")


def _rows(recording: Recording, outputs: list[Tensor], chunk_size: int | None) -> Any:
    """For each input, its gradient from every element of the outputs, along a first dimension."""

    def row(*seeds: Tensor) -> Any:
        return recording.pull_back(seeds, True, autograd.is_grad_enabled())

    total, parts = sum([x.numel() for x in outputs]), []
    step = chunk_size or total or 1
    for start in range(0, total or 1, step):
        basis = _basis(outputs, start, min(start + step, total))
        if chunk_size == 1 and total:  # for a backward that cannot be mapped
            parts.append(tree_map(lambda x: x.unsqueeze(0), row(*[x[0] for x in basis])))
        else:  # a backward that draws, as a checkpoint's does, must repeat the forward's numbers
            parts.append(vmap(row, randomness="same")(*basis))
    return tree_map(lambda *each: cat(each), *parts) if parts[1:] else parts[0]


def _jacobian(
    name: str, func: Callable[..., Any], argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Callable[..., Any]:
    def jacobian(*args: Any) -> Any:
        positions = positions_of(name, argnums, len(args))
        output, recording, aux = linearized(name, func, args, positions, has_aux)
        check_inexact(name, output)
        _check_real(name, [args[at] for at in positions], output)
        outputs, spec = tree_flatten(output)
        rows, start, blocks = _rows(recording, outputs, chunk_size), 0, []
        for y in outputs:
            part = slice(start, start := start + y.numel())
            block = functools.partial(_block, part, y.shape)
            blocks.append(tree_map(block, rows[0] if isinstance(argnums, int) else rows))
        return (spec.unflatten(blocks), aux) if has_aux else spec.unflatten(blocks)

    return transform(func, jacobian)


def _block(part: slice, shape: Sequence[int], rows: Tensor) -> Tensor:
    return rows[part].reshape((*shape, *rows.shape[1:]))


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian for the arguments at ``argnums``, from one backward pass over all its rows.

    For each output and input, it has the dimensions of the one and then of the other. At most
    ``chunk_size`` rows are computed at a time.
    """
    check_chunk_size("jacrev", chunk_size)
    return _jacobian("jacrev", func, argnums, has_aux, chunk_size)


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The Jacobian of the Jacobian, for the arguments at ``argnums``."""
    first = _jacobian("hessian", func, argnums, False, None)
    return _jacobian("hessian", first, argnums, False, None)


def _pushforward(
    name: str, func: Callable[..., Any], args: Any, positions: Sequence[int], has_aux: bool
) -> tuple[Any, Callable[..., Any], Any]:
    """The output; a function from the inputs' tangents, as a list, to its tangent; and ``aux``."""
    output, first, aux = linearized(name, func, args, positions, has_aux, is_for_jvp=True)
    outputs, spec = tree_flatten(output)
    varying = [at for at, y in enumerate(outputs) if y.dtype._is_inexact]

    def pull_back(*seeds: Tensor) -> Any:
        given = dict(zip(varying, seeds, strict=True))
        return first.pull_back([given.get(at) for at in range(len(outputs))], True, True)

    seeds = [_zeros(outputs[at]) for at in varying]
    second = linearized(name, pull_back, seeds, range(len(seeds)), False)[1]

    def push_forward(tangents: Sequence[Tensor]) -> Any:
        pushed = second.pull_back(tangents, True, autograd.is_grad_enabled())
        found = dict(zip(varying, pushed, strict=True))
        return spec.unflatten(
            [found[at] if at in found else _zeros(y) for at, y in enumerate(outputs)]
        )

    return output, push_forward, aux


def jvp(
    func: Callable[..., Any],
    primals: Any,
    tangents: Any,
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """``func(*primals)``, and its derivative along ``tangents``.

    It differentiates the backward pass, so it needs what a second derivative needs. With
    ``strict``, an output that does not depend on the primals is an error.
    """
    if not isinstance(primals, tuple) or not primals:
        raise RuntimeError("jvp: primals must be a tuple of the function's arguments, not empty")
    if not all(isinstance(x, Tensor) for x in tree_leaves(primals)):
        raise RuntimeError("jvp: primals must hold only tensors")
    directions = matching_leaves("jvp", tangents, primals, "tangents", "primals")

    def checked(*args: Any) -> Any:
        returned = func(*args)
        outputs = tree_leaves(returned[0] if has_aux and isinstance(returned, tuple) else returned)
        if strict and not all(x._impl.level and x.requires_grad for x in outputs):
            raise RuntimeError("jvp: with strict=True, every output must depend on the primals")
        return returned

    output, push_forward, aux = _pushforward("jvp", checked, primals, range(len(primals)), has_aux)
    return (output, push_forward(directions), aux)[: 2 + has_aux]


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """``func(*primals)``, and a function that gives ``jvp`` for any tangents without calling it."""
    output, push_forward, _ = _pushforward("linearize", func, primals, range(len(primals)), False)
    return output, lambda *tangents: push_forward(
        matching_leaves("linearize", tangents, primals, "tangents", "primals")
    )


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """The Jacobian that ``jacrev`` gives, from a ``jvp`` over all its columns.

    That takes less work where there are far fewer inputs than outputs. ``randomness`` is as for the
    ``vmap`` over the columns.
    """

    def jacobian(*args: Any) -> Any:
        positions = positions_of("jacfwd", argnums, len(args))
        inputs, spec = tree_flatten(tuple([args[at] for at in positions]))
        if not inputs or not all(isinstance(x, Tensor) for x in inputs):
            raise RuntimeError("jacfwd: the arguments at argnums must hold tensors, and only those")

        def column(*tangents: Tensor) -> Any:
            output, push_forward, aux = _pushforward("jacfwd", func, args, positions, has_aux)
            _check_real("jacfwd", inputs, output)
            return push_forward(tangents), aux

        def blocks(columns: Tensor) -> Any:
            parts = zip(columns.split([x.numel() for x in inputs], -1), inputs, strict=True)
            each = spec.unflatten([part.reshape(part.shape[:-1] + x.shape) for part, x in parts])
            return each[0] if isinstance(argnums, int) else each

        basis = _basis(inputs, 0, sum([x.numel() for x in inputs]))
        columns, aux = vmap(column, out_dims=(-1, None), randomness=randomness)(*basis)
        return (tree_map(blocks, columns), aux) if has_aux else tree_map(blocks, columns)

    return transform(func, jacobian)
