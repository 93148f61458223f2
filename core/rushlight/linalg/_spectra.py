"""Eigenvalues and singular values."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import return_types
from rushlight.linalg._interface import public
from rushlight.ops import eigensystems
from rushlight.ops._matrices import check_info, check_matrices
from rushlight.tensors.tensor import Tensor

Out = Sequence[Tensor] | None


def converged(name: str, values: Tensor) -> Tensor:
    """The values, unless they show that their factorization failed."""
    problem = "the algorithm failed to converge: the matrix is non-finite or ill-conditioned"
    check_info(values.detach().isnan().any(-1), name, problem)
    return values


def _triangle(name: str, A: Tensor, UPLO: str) -> Tensor:
    """The matrix whose lower triangle is the one to be read."""
    check_matrices(name, A, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f'{name}: UPLO must be "L" or "U", got {UPLO!r}')
    return A if UPLO.upper() == "L" else A.mH


@public
def eigh(input: Tensor, UPLO: str = "L", *, out: Out = None) -> return_types.linalg_eigh:
    """The rising eigenvalues and orthonormal eigenvectors of a Hermitian matrix, as columns.

    Only the triangle that ``UPLO`` names is read.
    """
    values, vectors = eigensystems.eigh(_triangle("linalg.eigh", input, UPLO))
    return return_types.linalg_eigh((converged("linalg.eigh", values), vectors))


@public
def eigvalsh(input: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of ``eigh``, whose gradient is finite even where they repeat."""
    name = "linalg.eigvalsh"
    return converged(name, eigensystems.eigvalsh(_triangle(name, input, UPLO)))


@public
def eig(input: Tensor, *, out: Out = None) -> return_types.linalg_eig:
    """The complex eigenvalues, in no order, and eigenvectors of length 1, as columns."""
    check_matrices("linalg.eig", input, square=True)
    values, vectors = eigensystems.eig(input)
    return return_types.linalg_eig((converged("linalg.eig", values), vectors))


@public
def eigvals(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of ``eig``."""
    check_matrices("linalg.eigvals", input, square=True)
    return converged("linalg.eigvals", eigensystems.eigvals(input))


def _check_svd(name: str, A: Tensor, driver: str | None) -> None:
    check_matrices(name, A)
    if driver is not None:
        raise NotImplementedError(f"{name}: the device chooses the driver; leave {driver!r} out")


@public
def svd(
    A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Out = None
) -> return_types.linalg_svd:
    """Two orthonormal bases and the falling singular values, with ``U * S @ Vh = A``.

    With ``full_matrices``, the longer basis is completed to a square.
    """
    _check_svd("linalg.svd", A, driver)
    U, S, Vh = eigensystems.svd(A, full_matrices)
    return return_types.linalg_svd((U, converged("linalg.svd", S), Vh))


@public
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values of ``svd``, whose gradient is finite even where they repeat."""
    _check_svd("linalg.svdvals", A, driver)
    return converged("linalg.svdvals", eigensystems.svdvals(A))
