"""Systems of any shape and rank: the rank, the pseudoinverse and least squares."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight
from rushlight import return_types
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import broadcast, holds_vectors, public
from rushlight.linalg._orthogonal import qr
from rushlight.linalg._spectra import converged
from rushlight.ops import eigensystems
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_info, check_matrices, diagonal, holds_data
from rushlight.ops.linear_systems import solve_triangular
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

Tolerance = float | Tensor | None
_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


def _counted(name: str, A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which values are not taken for zero. By default ``rtol`` applies unless ``atol`` does."""

    def column(tolerance: float | Tensor) -> Tensor:
        if not isinstance(tolerance, Tensor):
            return values.new_full((1,), tolerance)
        if tolerance.is_complex():
            raise RuntimeError(f"{name}: a tolerance must be real, got {tolerance.dtype}")
        return tolerance.detach().to(values.device).unsqueeze(-1)

    sizes, least = converged(name, values).abs(), column(0 if atol is None else atol)
    if rtol is None:
        share = column(rushlight.finfo(values.dtype).eps * max(A.shape[-2:])).where(least <= 0, 0)
    else:
        share = column(rtol)
    greatest = sizes.amax(-1, keepdim=True) if sizes.shape[-1] else sizes
    return sizes > least.maximum(share * greatest)


def _check_one_tolerance(name: str, older: Tolerance, atol: Tolerance, rtol: Tolerance) -> None:
    if older is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{name}(): atol and rtol cannot be given with a positional tolerance")


@public
def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """How many singular values exceed both ``atol``, or ``tol``, and ``rtol`` of the greatest."""
    name = "linalg.matrix_rank"
    check_matrices(name, input, square=hermitian)
    _check_one_tolerance(name, tol, atol, rtol)
    values = (eigensystems.eigvalsh if hermitian else eigensystems.svdvals)(input.detach())
    return _counted(name, input, values, *((atol, rtol) if tol is None else (tol, 0))).sum(-1)


def _pinv_backward(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """It holds where the rank is constant. No product is a square of the longer side."""
    if A.shape[-2] < A.shape[-1]:
        return _pinv_backward(grad.mH, A.mH, result.mH).mH
    inner = result @ grad.mH
    outside = (grad.mH - A @ inner) @ (result @ result.mH)
    return outside - (inner @ result).mH + result.mH @ (inner - inner @ (result @ A))


@over_leading_dims
@composite(
    "_pinv_factored(Tensor A, Tensor left, Tensor right) -> Tensor",
    derivative=Wirtinger("LinalgPinvBackward0", A=_pinv_backward),
)
def _pinv_factored(A: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The pseudoinverse as a function of ``A``, since singular vectors may have no gradient."""
    return left @ right


def _inverted(U: Tensor, values: Tensor, Vh: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors of the pseudoinverse."""
    return Vh.mH * values.reciprocal().where(counts, 0).unsqueeze(-2), U.mH


@public
def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """The pseudoinverse, of the rank that ``matrix_rank`` finds. ``rcond`` is ``rtol``."""
    name = "linalg.pinv"
    check_matrices(name, input, square=hermitian)
    _check_one_tolerance(name, rcond, atol, rtol)
    if hermitian:
        values, U = eigensystems.eigh(input.detach())
        Vh = U.mH
    else:
        U, values, Vh = eigensystems.svd(input.detach(), False)
    counts = _counted(name, input, values, atol, rtol if rcond is None else rcond)
    return _pinv_factored(*broadcast(name, input, *_inverted(U, values, Vh, counts)))


def _lstsq_backward(
    grad: Tensor, needs: list[object], A: Tensor, B: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor | None, Tensor]:
    inverse = _pinv_factored(A, left, right)
    return _pinv_backward(grad @ B.mH, A, inverse) if needs[0] else None, inverse.mH @ grad


@over_leading_dims
@composite(
    "_lstsq_factored(Tensor A, Tensor B, Tensor left, Tensor right) -> Tensor",
    derivative=Wirtinger("LinalgLstsqBackward0", (("A", "B"), _lstsq_backward)),
)
def _lstsq_factored(A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """``pinv(A) @ B``, in the order that rounds least."""
    return left @ (right @ B)


def _solve_by_qr(name: str, A: Tensor, B: Tensor) -> Tensor:
    is_tall = A.shape[-2] >= A.shape[-1]
    Q, R = qr(A if is_tall else A.mH)
    problem = 'the matrix does not have full rank, which the driver "gels" needs'
    check_info((diagonal(R.detach()) == 0).any(-1), name, problem)
    if is_tall:
        return solve_triangular(*broadcast(name, R, Q.mH @ B), True, False)
    return Q @ solve_triangular(*broadcast(name, R.mH, B), False, False)


@public
def lstsq(
    input: Tensor,
    b: Tensor,
    rcond: float | None = None,
    *,
    driver: str | None = None,
    out: Sequence[Tensor] | None = None,
) -> return_types.linalg_lstsq:
    """The shortest ``X`` that makes ``input @ X - b`` least. ``b`` may hold vectors.

    The driver "gels" uses QR, needs full rank, and gives no ``rank``. The others use the singular
    values above ``rcond`` of the greatest; the default, "gelsy", returns none of them, and no
    ``residuals``. There are residuals only for tall matrices of full rank.
    """
    name, driver = "linalg.lstsq", "gelsy" if driver is None else driver.lower()
    check_matrices(name, input, b)
    if driver not in _DRIVERS:
        raise RuntimeError(f"{name}: driver must be one of {_DRIVERS}, got {driver!r}")
    A, B = input, b.unsqueeze(-1) if (is_flat := holds_vectors(input, b)) else b
    if not 0 <= A.ndim - b.ndim <= 1 or B.ndim < 2 or A.shape[-2] != B.shape[-2]:
        raise RuntimeError(f"{name}: shape {b._impl.shape} does not fit shape {A._impl.shape}")
    real = A.dtype.to_real()
    residuals, values = A.new_empty(0, dtype=real), A.new_empty(0, dtype=real)
    rank = A.new_empty(0, dtype=dtypes.int64)
    has_residuals = A.shape[-2] > A.shape[-1] and driver != "gelsy"
    if driver == "gels":
        solution = _solve_by_qr(name, A, B)
    else:
        U, S, Vh = eigensystems.svd(A.detach(), False)
        rcond = rushlight.finfo(real).eps if rcond is not None and rcond < 0 else rcond
        counts = _counted(name, A, S, None, rcond)
        solution = _lstsq_factored(*broadcast(name, A, B, *_inverted(U, S, Vh, counts)))
        rank, values = counts.sum(-1), values if driver == "gelsy" else S
        has_residuals = has_residuals and (not holds_data(A) or bool(counts.all()))
    if has_residuals:
        error = A @ solution - B
        residuals = (error * error.conj()).real.sum(-2)
    solution = solution.squeeze(-1) if is_flat else solution
    return return_types.linalg_lstsq((solution, residuals, rank, values))
