"""The part of linear algebra that needs no factorization: norms, products and substitution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.compat import _placeholders
from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.state import local, using
from rushlight.ops._forms import write_out
from rushlight.tensors import dtypes, strides
from rushlight.tensors.tensor import Tensor

__all__ = [
    *("cross", "diagonal", "matmul", "matrix_norm", "norm", "solve_triangular", "vecdot"),
    "vector_norm",
]

matmul = rushlight.matmul


def __getattr__(name: str) -> object:
    return _placeholders.submodule(__name__, name)


@overridable
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The ``ord``-norm of the elements over ``dim``, or of all."""
    if isinstance(ord, str):
        raise TypeError(f"linalg.vector_norm: the order must be a number, got {ord!r}")
    return rushlight.norm(x, ord, dim, keepdim, out, dtype)


@overridable
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The Frobenius norm, or the extreme absolute sum of a column (±1) or of a row (±inf)."""
    name = "linalg.matrix_norm"
    if out is not None:
        return write_out(name, out, matrix_norm, input, ord, dim, keepdim, dtype=dtype)
    dims = [strides.wrap_dim(name, each, input.ndim) for each in dim] if input.ndim > 1 else []
    if len(dims) != 2 or dims[0] == dims[1]:
        raise RuntimeError(f"{name}: dim={dim} is not two dimensions of shape {tuple(input.shape)}")
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        raise NotImplementedError(f"{name}: order {ord} needs a singular value decomposition")
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"{name}: there is no matrix norm of order {ord!r}")
    sums = vector_norm(input, 1, dims[abs(ord) != 1], True, dtype=dtype)
    return (sums.amax if ord > 0 else sums.amin)(dims, keepdim)


@overridable
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A vector norm over one dimension, or a matrix norm over two; by default the 2-norm of all."""
    dims = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    if len(dims) not in (1, 2) and not (dim is None and ord is None):
        raise RuntimeError(f"linalg.norm: expected one or two dimensions, got {len(dims)}")
    if ord is not None and (isinstance(ord, str) or len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype, out=out)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype, out=out)


@overridable
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross product of the 3-vectors along ``dim``."""
    return rushlight.cross(input, other, dim, out=out)


@overridable
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The dot product of the vectors along ``dim``."""
    if x.dtype is not y.dtype or not x.is_floating_point():
        raise RuntimeError(f"linalg.vecdot: expected one float dtype, got {x.dtype} and {y.dtype}")
    return (x * y).sum(dim) if out is None else write_out("vecdot", out, vecdot, x, y, dim=dim)


@overridable
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)


def _substitute(A: Tensor, B: Tensor, upper: bool, unit: bool) -> Tensor:
    """Solve for one half of the rows, take their part out of the other half, and solve for that."""
    if A.shape[-1] <= 1:
        return B.clone() if unit or not A.shape[-1] else B / A
    halves = slice(A.shape[-1] // 2), slice(A.shape[-1] // 2, None)
    first, second = halves[::-1] if upper else halves
    known = _substitute(A[..., first, first], B[..., first, :], upper, unit)
    remainder = B[..., second, :] - A[..., second, first] @ known
    rest = _substitute(A[..., second, second], remainder, upper, unit)
    return rushlight.cat([rest, known] if upper else [known, rest], -2)


@overridable
def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """``X`` such that ``A @ X = B``, or ``X @ A = B`` if not ``left``. One triangle is read."""
    name = "linalg.solve_triangular"
    if out is not None:
        options = {"upper": upper, "left": left, "unitriangular": unitriangular}
        return write_out(name, out, solve_triangular, A, B, **options)
    if min(A.ndim, B.ndim) < 2 or not A.shape[-2] == A.shape[-1] == B.shape[-2 if left else -1]:
        raise RuntimeError(
            f"{name}: expected a square A that fits B, got {tuple(A.shape)} and {tuple(B.shape)}"
        )
    if A.dtype is not B.dtype or not A.is_floating_point():
        raise RuntimeError(f"{name}: expected one float dtype, got {A.dtype} and {B.dtype}")
    B = B.expand(*rushlight.broadcast_shapes(A.shape[:-2], B.shape[:-2]), *B.shape[-2:])
    with using(local.state.uncast):  # rounding each product would compound
        if left:
            return _substitute(A, B, upper, unitriangular)
        return _substitute(A.mT, B.mT, not upper, unitriangular).mT
