"""Differentiable maps onto the matrices with orthonormal columns, and their inverses.

All take tall matrices, with any dimensions before them.
"""

from __future__ import annotations

import rushlight
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor


def identity_like(matrix: Tensor) -> Tensor:
    return rushlight.eye(*matrix.shape[-2:], dtype=matrix.dtype, device=matrix.device)


def _wide(x: Tensor) -> Tensor:
    return x.to(dtypes.widened(x.dtype))


def _skew(x: Tensor) -> Tensor:
    """The square skew-Hermitian matrix that begins with the lower triangle of ``x``."""
    *batch, rows, columns = x.shape
    square = rushlight.cat([x.tril(), x.new_zeros(*batch, rows, rows - columns)], dim=-1)
    return square - square.mH


def matrix_exp(x: Tensor) -> Tensor:
    return _skew(x).matrix_exp()[..., : x.shape[-1]]


def cayley(x: Tensor) -> Tensor:
    half = _skew(_wide(x)) / 2
    identity = identity_like(half)
    return rushlight.linalg.solve(identity - half, (identity + half)[..., : x.shape[-1]]).to(
        x.dtype
    )


def householder(x: Tensor) -> Tensor:
    """The product of the reflections stored below the diagonal, times the signs on it."""
    normals = _wide(x).tril(-1)
    product = normals.orgqr(2 / (1 + normals.square().sum(-2))).to(x.dtype)
    return product * x.diagonal(0, -2, -1).int().unsqueeze(-2)


def _on_the_cpu(matrix: Tensor) -> Tensor:
    """These run once, so they need not ask a device for a QR that it may omit."""
    return _wide(matrix if matrix.is_meta else matrix.cpu())


def _signs(x: Tensor) -> Tensor:
    return 1 - 2 * (x.diagonal(0, -2, -1).real < 0)


def reflections_of(matrix: Tensor) -> Tensor:
    """What ``householder`` turns into the matrix, if its columns are orthonormal."""
    packed, scales = _on_the_cpu(matrix).geqrf()
    # Where LAPACK needs no reflection, ``householder`` still makes one, which flips a sign.
    packed.diagonal(0, -2, -1).copy_(_signs(packed) * (1 - 2 * (scales == 0)))
    return packed.to(matrix)


def orthonormalized(matrix: Tensor) -> Tensor:
    """As by Gram and Schmidt, whose signs make the result uniform if the matrix is normal."""
    q, r = _on_the_cpu(matrix).qr()
    return (q * _signs(r).unsqueeze(-2)).to(matrix)


def basis_from(matrix: Tensor) -> Tensor:
    """A square orthogonal matrix, which begins with those columns made orthonormal."""
    *batch, rows, columns = matrix.shape
    filler = matrix.new_empty(*batch, rows, rows - columns).normal_()
    return orthonormalized(rushlight.cat([matrix, filler], dim=-1)).contiguous()
