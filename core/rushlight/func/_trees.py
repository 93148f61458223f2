"""Matching ``in_dims`` and ``out_dims`` with the trees that they describe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rushlight.utils._pytree import tree_flatten, tree_map


def map_with_dims(
    function: Callable[[int | None, Any], Any],
    dims: Any,
    tree: Any,
    error: type[Exception],
    what: str,
) -> Any:
    """The tree of ``function(dim, leaf)``. An int stands for all the leaves of its branch.

    For None, the function gets the whole branch, which so can stay the same object.
    """
    if dims is None:
        return function(None, tree)
    if isinstance(dims, int):
        return tree_map(lambda leaf: function(dims, leaf), tree)
    children, spec = tree_flatten(tree, lambda node: node is not tree)
    if isinstance(dims, Mapping) and isinstance(tree, Mapping) and dims.keys() == tree.keys():
        parts = [dims[key] for key in tree]
    else:
        parts, own = tree_flatten(dims, lambda node: node is not dims)
        both_sequences = {own.type, spec.type} <= {tuple, list} and len(parts) == len(children)
        if own.is_leaf() or not (both_sequences or own == spec):
            raise error(
                f"{what} must hold ints and Nones, in the structure of what it describes; "
                f"got {dims!r} for {tree_map(lambda leaf: type(leaf).__name__, tree)}"
            )
    pairs = zip(parts, children, strict=True)
    return spec.unflatten([map_with_dims(function, dim, x, error, what) for dim, x in pairs])
