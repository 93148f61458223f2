"""Differentiable maps onto the matrices with orthonormal columns, and the factorings they need.

All take tall matrices, with any dimensions before them. NumPy does the factoring, on the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import rushlight
from rushlight.autograd import Function
from rushlight.tensors.tensor import Tensor

#: For a norm of at most 1, the terms of the exponential after these are below float64's precision.
_TERMS = 18


def _on_host(function: Callable[[Any], Any], matrix: Tensor) -> Tensor:
    """Apply a function of NumPy arrays that keeps their shape."""
    if matrix.is_meta:
        return rushlight.empty_like(matrix)
    array = function(matrix.detach().cpu().double().numpy())
    return rushlight.from_numpy(np.ascontiguousarray(array)).to(matrix.dtype).to(matrix.device)


class _Inverse(Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(inverse := _on_host(np.linalg.inv, matrix))
        return inverse

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        (inverse,) = ctx.saved_tensors
        return -(inverse.mT @ gradients[0] @ inverse.mT)


def identity_like(matrix: Tensor) -> Tensor:
    return rushlight.eye(*matrix.shape[-2:], dtype=matrix.dtype, device=matrix.device)


def _skew(x: Tensor) -> Tensor:
    """The square skew-symmetric matrix that begins with the lower triangle of ``x``."""
    *batch, rows, columns = x.shape
    square = rushlight.cat([x.tril(), x.new_zeros(*batch, rows, rows - columns)], dim=-1)
    return square - square.mT


def matrix_exp(x: Tensor) -> Tensor:
    """The exponential of the skew matrix, by scaling it down, summing the series and squaring."""
    skew = _skew(x)
    norm = 0.0 if x.is_meta else skew.detach().abs().sum(-1).max().item()
    squarings = max(math.frexp(norm)[1], 0)
    scaled, result = skew / 2**squarings, identity_like(skew)
    identity = result
    for term in range(_TERMS, 0, -1):
        result = identity + scaled @ result / term
    for _ in range(squarings):
        result = result @ result
    return result[..., : x.shape[-1]]


def cayley(x: Tensor) -> Tensor:
    half = _skew(x) / 2
    identity = identity_like(half)
    result: Tensor = _Inverse.apply(identity - half) @ (identity + half)[..., : x.shape[-1]]
    return result


def householder(x: Tensor) -> Tensor:
    """The product of the reflections stored below the diagonal, times the signs on it."""
    identity = identity_like(x)
    normals = x.tril(-1) + identity
    # All the reflections at once: their product is I - V S⁻¹ Vᵀ, for this triangular S.
    products = normals.mT @ normals
    triangle = (products.triu() + products.triu(1)) / 2
    result: Tensor = (
        identity - normals @ _Inverse.apply(triangle) @ normals[..., : x.shape[-1], :].mT
    )
    return result * x.diagonal(0, -2, -1).int().unsqueeze(-2)


def reflections_of(matrix: Tensor) -> Tensor:
    """What ``householder`` turns into the matrix, if its columns are orthonormal."""

    def factor(array: Any) -> Any:
        packed, scales = np.linalg.qr(array, mode="raw")
        packed, at = packed.swapaxes(-1, -2), np.arange(array.shape[-1])
        # Where LAPACK needs no reflection, ``householder`` still makes one, which flips a sign.
        packed[..., at, at] = np.copysign(1, packed[..., at, at]) * np.where(scales == 0, -1, 1)
        return packed

    return _on_host(factor, matrix)


def basis_from(matrix: Tensor) -> Tensor:
    """A square orthogonal matrix, which begins with those columns made orthonormal."""

    def factor(array: Any) -> Any:
        q, r = np.linalg.qr(array)
        return q * np.copysign(1, r.diagonal(0, -2, -1))[..., None, :]

    *batch, rows, columns = matrix.shape
    filler = matrix.new_empty(*batch, rows, rows - columns).normal_()
    return _on_host(factor, rushlight.cat([matrix, filler], dim=-1))
