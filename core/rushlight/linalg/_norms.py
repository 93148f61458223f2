"""Norms of vectors and of matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight.dispatch.overrides import overridable
from rushlight.linalg._interface import public
from rushlight.linalg._spectra import svdvals
from rushlight.linalg._systems import inv_ex
from rushlight.ops._forms import write_out
from rushlight.ops._matrices import check_matrices
from rushlight.ops.distances import converted_for_norm
from rushlight.tensors import dtypes, strides
from rushlight.tensors.tensor import Tensor

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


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
    """The Frobenius norm, or the sum of the singular values ("nuc").

    A number asks for the greatest, or if it is negative the least: absolute sum of a column (1),
    singular value (2), or absolute sum of a row (inf).
    """
    name = "linalg.matrix_norm"
    if out is not None:
        return write_out(name, out, matrix_norm, input, ord, dim, keepdim, dtype=dtype)
    dims = [strides.wrap_dim(name, each, input.ndim) for each in dim] if input.ndim > 1 else []
    if len(dims) != 2 or dims[0] == dims[1]:
        raise RuntimeError(f"{name}: dim={dim} is not two dimensions of shape {tuple(input.shape)}")
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if ord not in _MATRIX_ORDERS:
        raise RuntimeError(f"{name}: there is no matrix norm of order {ord!r}")
    if ord in ("nuc", 2, -2):
        values = svdvals(converted_for_norm(input, dtype).movedim(dims, (-2, -1)))
    else:
        summed, other = dims if ord in (1, -1) else dims[::-1]
        values = vector_norm(input, 1, summed, True, dtype=dtype).movedim((summed, other), (-2, -1))
        values = values.squeeze(-2)
    if isinstance(ord, str) or (ord > 0 and not values.shape[-1]):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord > 0 else values.amin(-1)
    return result.unsqueeze(min(dims)).unsqueeze(max(dims)) if keepdim else result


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


@public
def cond(input: Tensor, p: float | str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The matrix norm of order ``p``, by default 2, times that of the inverse."""
    is_spectral = p in (None, 2, -2)
    check_matrices("linalg.cond", input, square=not is_spectral)
    if p is not None and p not in _MATRIX_ORDERS:
        raise RuntimeError(f"linalg.cond: there is no matrix norm of order {p!r}")
    if not input.numel():
        return input.new_zeros(input.shape[:-2], dtype=input.dtype.to_real())
    if p is None or is_spectral:
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(input)
    inverse = inverse.where(info[..., None, None] == 0, 0)
    return (matrix_norm(input, p) * matrix_norm(inverse, p)).where(info == 0, math.inf)
