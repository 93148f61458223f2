"""``vmap``: a function of one sample as a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.func._levels import new_level
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map

Dims = int | tuple[int | None, ...]


def _one_each(what: str, dims: Dims, count: int) -> tuple[int | None, ...]:
    if isinstance(dims, int):
        return (dims,) * count
    if not isinstance(dims, tuple) or len(dims) != count:
        raise ValueError(f"vmap: {what} must be an int or a tuple of {count}, got {dims}")
    return dims


def _batch_first(dim: int, value: Any) -> Tensor:
    if not isinstance(value, Tensor) or not -value.ndim <= dim < value.ndim:
        got = value._impl if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"vmap: cannot map over dimension {dim} of {got}")
    return value.movedim(dim, 0) if dim else value


def vmap(func: Callable[..., Any], in_dims: Dims = 0, out_dims: Dims = 0) -> Callable[..., Any]:
    """Map a function over a dimension of each argument, or None, in one call of it."""

    @functools.wraps(func)
    def batched(*args: Any, **kwargs: Any) -> Any:
        dims = _one_each("in_dims", in_dims, len(args))
        mapped = {
            position: tree_map(functools.partial(_batch_first, dim), args[position])
            for position, dim in enumerate(dims)
            if dim is not None
        }
        sizes = {len(tensor) for tensor in tree_leaves(mapped)}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, got {sorted(sizes)}")
        with new_level(is_batched=True) as level:
            wrapped = dict(enumerate(args)) | tree_map(level.wrap, mapped)
            returned = func(*wrapped.values(), **kwargs)

        def unbatch(dim: int | None, value: Any) -> Any:
            if dim is None and not level.owns(value):
                return value
            if dim is None or not isinstance(value, Tensor):
                raise ValueError(
                    f"vmap: cannot return a {type(value).__name__} with out_dims {dim}"
                )
            whole = level.unwrap(value) if level.owns(value) else value.expand(*sizes, *value.shape)
            return whole.movedim(0, dim) if dim else whole

        if isinstance(out_dims, int):
            return tree_map(functools.partial(unbatch, out_dims), returned)
        results = returned if isinstance(returned, tuple) else (returned,)
        pairs = zip(_one_each("out_dims", out_dims, len(results)), results, strict=True)
        unbatched = tuple(tree_map(functools.partial(unbatch, dim), each) for dim, each in pairs)
        return unbatched if isinstance(returned, tuple) else unbatched[0]

    return batched
