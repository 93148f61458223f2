"""Products of vectors, and of chains of matrices."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight.dispatch.overrides import overridable
from rushlight.linalg._interface import public
from rushlight.tensors.tensor import Tensor

matmul = rushlight.matmul


@overridable
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross product of the 3-vectors along ``dim``."""
    return rushlight.cross(input, other, dim, out=out)


@public
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The dot product of the vectors along ``dim``, with those of ``x`` conjugated."""
    if x.dtype is not y.dtype or not x.dtype._is_inexact:
        raise RuntimeError(f"linalg.vecdot: expected one float dtype, got {x.dtype} and {y.dtype}")
    return (x.conj() * y).sum(dim)


@overridable
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)


def _cheapest_product(matrices: list[Tensor]) -> Tensor:
    """Find, for ever longer runs of the matrices, the split that takes the fewest operations."""
    count, sizes = len(matrices), [*[x.shape[0] for x in matrices], matrices[-1].shape[1]]
    best = {(start, start + 1): (0, start) for start in range(count)}
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            k = i + length
            best[i, k] = min(
                (best[i, j][0] + best[j, k][0] + sizes[i] * sizes[j] * sizes[k], j)
                for j in range(i + 1, k)
            )

    def product(start: int, stop: int) -> Tensor:
        if stop == start + 1:
            return matrices[start]
        return product(start, split := best[start, stop][1]).mm(product(split, stop))

    return product(0, count)


@public
def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The product of some matrices, in the cheapest order. The first and last may be vectors."""
    if not isinstance(tensors, Sequence) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError("linalg.multi_dot(): expected a sequence of tensors")
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot: expected at least 2 tensors, got {len(tensors)}")
    first, *middle, last = tensors
    matrices = [first[None] if first.ndim == 1 else first, *middle]
    matrices.append(last[:, None] if last.ndim == 1 else last)
    if any(x.ndim != 2 for x in matrices):
        shapes = ", ".join(str(x._impl.shape) for x in tensors)
        raise RuntimeError(f"linalg.multi_dot: only the ends may be vectors, got shapes {shapes}")
    return _cheapest_product(matrices).view(first.shape[:-1] + last.shape[1:])
