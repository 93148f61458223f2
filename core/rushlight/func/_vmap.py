"""``vmap``: a function of one sample as a function of a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.func._levels import Vmap, can_wrap, transform
from rushlight.func._rules.random import for_each_part
from rushlight.func._trees import map_with_dims
from rushlight.ops.joining import cat
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map


def check_chunk_size(name: str, chunk_size: int | None) -> None:
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"{name}: chunk_size must be None or greater than 0, got {chunk_size}")


def _batch_size(in_dims: Any, args: tuple[Any, ...]) -> int:
    sizes: list[int] = []

    def measure(dim: int | None, value: Any) -> None:
        if dim is None:
            return
        if not isinstance(value, Tensor) or not -value.ndim <= dim < value.ndim:
            got = value._impl if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(
                f"vmap: cannot map over dimension {dim} of {got}; None in in_dims passes an "
                "argument to every sample as it is"
            )
        if not can_wrap(value):
            raise NotImplementedError("vmap: a sparse or quantized tensor can only be a constant")
        sizes.append(value.shape[dim])

    if not isinstance(in_dims, (int, tuple)):
        raise ValueError(f"vmap: in_dims must be an int or a tuple, got {type(in_dims).__name__}")
    map_with_dims(measure, in_dims, args, ValueError, "vmap: in_dims")
    if not sizes:
        raise ValueError("vmap: there must be at least one tensor among the inputs to map over")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: the mapped dimensions must all have the same size, got {sizes}")
    return sizes[0]


def _map_part(
    level: Vmap, call: Callable[..., Any], in_dims: Any, out_dims: Any, args: Any, start: int
) -> tuple[Any, Any]:
    """The results for ``level.size`` samples, and the dimension that each has them along."""

    def wrap(dim: int | None, x: Any) -> Any:
        if dim is None:
            return x
        x = x.movedim(dim, 0) if dim else x
        return level.wrap(x if len(x) == level.size else x[start : start + level.size])

    def unwrap(dim: int | None, value: Any) -> Any:
        if dim is None:
            if any(map(level.owns, tree_leaves(value))):
                raise ValueError("vmap: out_dims is None for a result that differs between samples")
            return value
        if not isinstance(value, Tensor):
            raise ValueError(
                f"vmap: the function must return only tensors, got {type(value).__name__}; None "
                "in out_dims passes a result on as it is"
            )
        return level.whole(value).movedim(0, dim) if dim else level.whole(value)

    with level:
        returned = call(*map_with_dims(wrap, in_dims, args, ValueError, "vmap: in_dims"))
    if isinstance(returned, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        (out_dims,) = out_dims
    return map_with_dims(unwrap, out_dims, returned, ValueError, "vmap: out_dims"), out_dims


def _joined(parts: list[Any], out_dims: Any) -> Any:
    dims = map_with_dims(
        lambda dim, tree: tree_map(lambda _: dim, tree), out_dims, parts[0], ValueError, "vmap"
    )
    return tree_map(lambda dim, *each: each[0] if dim is None else cat(each, dim), dims, *parts)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map a function over a dimension of its positional arguments, in one call of it.

    ``in_dims`` and ``out_dims`` say where the samples are: an int, None for a value that they all
    share, or a tree of those. With ``randomness``, random numbers are an "error", or are
    "different" or the "same" for the samples. At most ``chunk_size`` samples are taken at a time.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(
            f"vmap: randomness must be 'error', 'different' or 'same', got {randomness!r}"
        )
    check_chunk_size("vmap", chunk_size)

    def batched(*args: Any, **kwargs: Any) -> Any:
        def call(*samples: Any) -> Any:
            return func(*samples, **kwargs)

        size, parts = _batch_size(in_dims, args), []
        step = chunk_size or size or 1
        for start in for_each_part(randomness, range(0, size or 1, step)):
            level = Vmap(min(step, size - start), randomness)
            part, dims = _map_part(level, call, in_dims, out_dims, args, start)
            parts.append(part)
        return _joined(parts, dims) if parts[1:] else parts[0]

    return transform(func, batched)
