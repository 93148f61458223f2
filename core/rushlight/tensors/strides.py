"""Arithmetic on shapes, strides and dimension numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that can count its elements."""

    __slots__ = ()
    __module__ = "rushlight"

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if index.__class__ is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class _Constant:
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Constant):
    """The order in which a new tensor's dimensions lie in memory."""

    __slots__ = ()
    __module__ = "rushlight"


class layout(_Constant):
    """How a tensor's elements are found in its memory."""

    __slots__ = ()
    __module__ = "rushlight"


strided = layout("strided")
sparse_coo, sparse_csr, sparse_csc = map(layout, ("sparse_coo", "sparse_csr", "sparse_csc"))
# Only named, since programs compare with them.
sparse_bsr, sparse_bsc = map(layout, ("sparse_bsr", "sparse_bsc"))
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")


def format_order(name: str, rank: int, format: memory_format) -> Sequence[int]:
    """The dimensions from outermost to innermost."""
    if format is contiguous_format:
        return range(rank)
    needed = {channels_last: 4, channels_last_3d: 5}.get(format)
    if needed is None:
        raise RuntimeError(f"{name}: there is no tensor whose layout {format} could keep")
    if rank != needed:
        raise RuntimeError(f"{name}: {format} needs {needed} dimensions, got {rank}")
    return (0, *range(2, rank), 1)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides that leave no gaps, with the dimensions in ``order`` from outermost to innermost."""
    if order is None and len(shape) <= 2:
        return (shape[1] or 1, 1) if len(shape) == 2 else (1,) * len(shape)
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def is_dense_in(shape: Shape, strides: Shape, order: Sequence[int]) -> bool:
    step = 1
    for dim in reversed(order):
        if shape[dim] != 1:
            if strides[dim] != step:
                return 0 in shape
            step *= shape[dim]
    return True


def memory_order(shape: Shape, operands: Sequence[Shape]) -> list[int]:
    """The dimensions from outermost to innermost, by the strides of the first operand that tells.

    A broadcast dimension tells nothing, so this is a partial order, and needs an insertion sort.
    """

    def outside(first: int, second: int) -> bool | None:
        for strides in operands:
            if strides[first] and strides[second]:
                if strides[first] != strides[second]:
                    return strides[first] > strides[second]
                if shape[first] > shape[second]:
                    return True
        return None

    inward = list(range(len(shape) - 1, -1, -1))  # innermost first
    for moving in range(1, len(inward)):
        at = moving
        for earlier in range(moving - 1, -1, -1):
            swap = outside(inward[earlier], inward[at])
            if swap:
                inward[earlier], inward[at], at = inward[at], inward[earlier], earlier
            elif swap is not None:
                break
    return inward[::-1]


def span(shape: Shape, strides: Shape) -> int:
    """The number of elements from a tensor's first in memory to its last."""
    if 0 in shape:
        return 0
    return 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])


def may_overlap(shape: Shape, strides: Shape) -> bool:
    """False if each dimension steps over all the smaller ones, so that no elements coincide."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def broadcast(name: str, shapes: Sequence[Shape]) -> Shape:
    result = shapes[0] if shapes else ()
    for shape in shapes:
        if shape == result:
            continue
        longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
        merged = list(longer)
        for dim, size in enumerate(shorter, len(longer) - len(shorter)):
            if merged[dim] == 1:
                merged[dim] = size
            elif size not in (1, merged[dim]):
                raise RuntimeError(
                    f"{name}: cannot broadcast shapes {result} and {shape}: in dimension {dim}, "
                    f"{merged[dim]} and {size} must be equal or 1"
                )
        result = tuple(merged)
    return result


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides that read a tensor as if it had the larger shape ``target``."""
    if shape == target:
        return strides
    added = len(target) - len(shape)
    kept = zip(shape, strides, target[added:], strict=True)
    return (0,) * added + tuple([stride if size == wanted else 0 for size, stride, wanted in kept])


def wrap_dim(name: str, dim: int, rank: int) -> int:
    """Count a negative dimension from the end. A 0-dim tensor answers to 0 and -1."""
    bound = rank or 1
    if not -bound <= dim < bound:
        raise IndexError(
            f"{name}: dimension {dim} is out of range: it must be in [{-bound}, {bound - 1}]"
        )
    return dim % bound


def wrap_dims(name: str, dims: Iterable[int], rank: int) -> Shape:
    wrapped = tuple([wrap_dim(name, dim, rank) for dim in dims])
    if len(set(wrapped)) != len(wrapped):
        raise RuntimeError(f"{name}: a dimension appears more than once in {wrapped}")
    return wrapped


def infer_shape(name: str, shape: Shape, numel: int) -> Shape:
    """Fill in the one size that may be given as -1."""
    unknown = shape.count(-1)
    if unknown > 1 or min(shape, default=0) < -1:
        raise RuntimeError(f"{name}: invalid shape {shape}: only one size may be negative, as -1")
    known = abs(math.prod(shape))
    if unknown and known and numel % known == 0:
        return tuple([numel // known if size == -1 else size for size in shape])
    if unknown and known == numel:
        raise RuntimeError(f"{name}: -1 in shape {shape} is ambiguous for a tensor of 0 elements")
    if unknown or known != numel:
        raise RuntimeError(f"{name}: shape {shape} is invalid for a tensor of {numel} elements")
    return tuple(shape)


def view_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides that show the same elements in the same order as ``target``, if there are any."""
    if 0 in shape or not shape:
        return strides if shape == target else dense_strides(target)
    result, unassigned = [0] * len(target), len(target)
    run, step = 1, strides[-1]  # a run of dimensions that lie evenly in memory, and its stride
    for dim in reversed(range(len(shape))):
        run *= shape[dim]
        if dim and (shape[dim - 1] == 1 or strides[dim - 1] == run * step):
            continue
        covered = 1
        while unassigned and (covered < run or target[unassigned - 1] == 1):
            unassigned -= 1
            result[unassigned] = covered * step
            covered *= target[unassigned]
        if covered != run:
            return None
        run, step = 1, strides[dim - 1]
    return tuple(result)
