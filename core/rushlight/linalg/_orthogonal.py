"""QR, and products of Householder reflections."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight import return_types
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import public
from rushlight.ops import reflections
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_matrices, diagonal, with_diagonal
from rushlight.ops.linear_systems import solve_from_right
from rushlight.tensors.tensor import Tensor


def _qr_backward(grads: list[Tensor | None], Q: Tensor, R: Tensor) -> Tensor:
    """The columns of ``R`` beyond its leading square are ``Q.mH`` times those of the matrix."""
    k = R.shape[-2]
    if k > R.shape[-1]:
        raise RuntimeError("linalg.qr: a complete QR of a tall matrix has no gradient")
    for_q, for_r = (
        x.new_zeros(x.shape) if grad is None else grad
        for x, grad in zip((Q, R), grads, strict=True)
    )
    square, is_wide = R[..., :k], R.shape[-1] > k
    if is_wide:
        for_q = for_q + Q @ (R[..., k:] @ for_r[..., k:].mH)
    upper = (for_r[..., :k] @ square.mH - Q.mH @ for_q).triu()
    hermitian = with_diagonal(upper + upper.mH, diagonal(upper).real)
    leading = solve_from_right(square.mH, for_q + Q @ hermitian, upper=False)
    return rushlight.cat([leading, Q @ for_r[..., k:]], -1) if is_wide else leading


@over_leading_dims
@composite(
    "_qr(Tensor A, bool complete) -> (Tensor Q, Tensor R)",
    derivative=Wirtinger("LinalgQrBackward0", A=_qr_backward),
)
def _qr(A: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    (*batch, rows, columns), (packed, tau) = A.shape, reflections.geqrf(A)
    k = rows if complete else min(rows, columns)
    vectors = packed[..., :k]
    if k > columns:
        vectors = rushlight.cat([packed, packed.new_zeros(*batch, rows, k - columns)], -1)
    return reflections.householder_product(vectors, tau), packed[..., :k, :].triu()


@public
def qr(
    A: Tensor, mode: str = "reduced", *, out: Sequence[Tensor] | None = None
) -> return_types.linalg_qr:
    """Orthonormal columns ``Q`` and an upper-triangular ``R``, with ``Q @ R = A``.

    In the mode "complete" ``Q`` is square, and in the mode "r" it is empty.
    """
    check_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f'linalg.qr: mode must be "reduced", "complete" or "r", got {mode!r}')
    if mode != "r":
        return return_types.linalg_qr(_qr(A, mode == "complete"))
    if A.requires_grad or A._impl.level:  # vmap may be hiding that it does
        return return_types.linalg_qr((A.new_empty(0), _qr(A, False)[1]))
    packed, tau = reflections.geqrf(A)
    return return_types.linalg_qr((A.new_empty(0), packed[..., : tau.shape[-1], :].triu()))


@public
def householder_product(input: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The leading columns of the product of the reflections that ``geqrf`` gives."""
    return reflections.householder_product(input, tau)


def ormqr(packed: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool) -> Tensor:
    reflections.check_reflections("ormqr", packed, tau)
    check_matrices("ormqr", other, packed)
    if (other if left else other.mT).shape[:-1] != packed.shape[:-1]:
        raise RuntimeError(
            f"ormqr: reflections of shape {packed._impl.shape} cannot multiply shape "
            f"{other._impl.shape} from the {'left' if left else 'right'}"
        )
    if left:
        return reflections.reflect(packed, tau, other, transpose)
    return reflections.reflect(packed, tau, other.mH, not transpose).mH
