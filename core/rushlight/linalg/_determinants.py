"""Determinants, from the diagonal of an LU factorization."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight import return_types
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import public
from rushlight.linalg._systems import inverse_factored
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_matrices, diagonal, with_diagonal
from rushlight.ops.linear_systems import lu, signed_diagonal
from rushlight.tensors.tensor import Tensor


def _scaled_inverse(scale: Tensor, A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    return scale[..., None, None] * inverse_factored(A, LU, pivots).mH


def _det_backward(grad: Tensor, A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """The cofactors are ``det(A) * inv(A).mT``. A singular matrix has those of one beside it.

    A second derivative loses precision so near to it. But the cofactors are linear in each pivot,
    so they are also the mean of those of two matrices further off, one on each side.
    """
    if not A.numel():
        return A.new_zeros(A.shape)
    entries, eps = diagonal(LU), rushlight.finfo(LU.dtype).eps
    least = entries.abs().where(entries != 0, float("inf")).amin(-1, keepdim=True)
    least = least.nan_to_num(posinf=1)

    def beside(step: float) -> Tensor:
        near = with_diagonal(LU, entries.where(entries != 0, least * step))
        return _scaled_inverse(grad * _det_factored(A, near, pivots).conj(), A, near, pivots)

    if not rushlight.is_grad_enabled():
        return beside(eps)
    return (beside(eps ** (1 / 3)) + beside(-(eps ** (1 / 3)))) / 2


@over_leading_dims
@composite(
    "_det_factored(Tensor A, Tensor LU, Tensor pivots) -> Tensor",
    derivative=Wirtinger("LinalgDetBackward0", A=_det_backward),
)
def _det_factored(A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    return signed_diagonal(LU, pivots).prod(-1)


@public
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant."""
    check_matrices("linalg.det", A, square=True)
    return _det_factored(A, *lu(A.detach())[:2])


def _slogdet_backward(
    grads: list[Tensor | None], A: Tensor, LU: Tensor, pivots: Tensor, sign: Tensor
) -> Tensor | None:
    for_sign, scale = grads
    if for_sign is not None and sign.is_complex():
        turn = (for_sign * sign.conj()).imag * 1j
        scale = turn if scale is None else scale + turn
    return None if scale is None else _scaled_inverse(scale, A, LU, pivots)


@over_leading_dims
@composite(
    "_slogdet_factored(Tensor A, Tensor LU, Tensor pivots) -> (Tensor sign, Tensor logabsdet)",
    derivative=Wirtinger("LinalgSlogdetBackward0", A=_slogdet_backward),
)
def _slogdet_factored(A: Tensor, LU: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    entries = signed_diagonal(LU, pivots)
    return entries.sgn().prod(-1), entries.abs().log().sum(-1)


@public
def slogdet(A: Tensor, *, out: Sequence[Tensor] | None = None) -> return_types.linalg_slogdet:
    """The sign of the determinant, and the logarithm of its magnitude, which cannot overflow."""
    check_matrices("linalg.slogdet", A, square=True)
    return return_types.linalg_slogdet(_slogdet_factored(A, *lu(A.detach())[:2]))
