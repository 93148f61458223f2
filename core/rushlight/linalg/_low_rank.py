"""The leading singular triples, by the randomized method of Halko, Martinsson and Tropp (2009)."""

from __future__ import annotations

import rushlight
from rushlight.dispatch.overrides import overridable
from rushlight.linalg._orthogonal import qr
from rushlight.linalg._spectra import svd
from rushlight.ops._matrices import check_shape
from rushlight.tensors.tensor import Tensor


def _leading(A: Tensor, M: Tensor | None, q: int, niter: int) -> tuple[Tensor, Tensor, Tensor]:
    """``A - M`` is never formed, so a sparse ``A`` stays so."""
    A = A if A.dtype._is_inexact else A.float()
    M = None if M is None else M.expand(A.shape)

    def times(x: Tensor, adjoint: bool) -> Tensor:
        product = (A.transpose(-2, -1) @ x.conj()).conj() if adjoint else A @ x
        return product if M is None else product - (M.mH if adjoint else M) @ x

    is_wide = A.shape[-2] < A.shape[-1]  # the basis is sought for the longer side
    probes = rushlight.randn(min(A.shape[-2:]), q, dtype=A.dtype, device=A.device)
    basis = qr(times(probes, is_wide)).Q
    for _ in range(niter):
        basis = qr(times(qr(times(basis, not is_wide)).Q, is_wide)).Q
    U, S, Vh = svd(times(basis, not is_wide).mH, full_matrices=False)
    return (Vh.mH, S, basis @ U) if is_wide else (basis @ U, S, Vh.mH)


@overridable
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """``U``, ``S`` and ``V`` of rank ``q`` that are near ``A - M``, after ``niter`` passes."""
    check_shape("svd_lowrank", A)
    return _leading(A, M, 6 if q is None else q, 2 if niter is None else niter)


@overridable
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """``svd_lowrank`` of samples in rows, less their mean. ``V`` has the principal directions."""
    check_shape("pca_lowrank", A)
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: expected 0 <= q <= {most} and niter >= 0, got {q}, {niter}")
    if not center:
        return _leading(A, None, q, niter)
    if A.layout is rushlight.strided:
        return _leading(A - A.sum(-2, keepdim=True) / A.shape[-2], None, q, niter)
    return _leading(A, A.sum(-2).to_dense().unsqueeze(-2) / A.shape[-2], q, niter)
