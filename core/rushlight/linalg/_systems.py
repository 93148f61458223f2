"""Square systems and inverses, by substitution and by LU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import rushlight
from rushlight import return_types
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import broadcast, check_system, holds_vectors, pivots_for, public
from rushlight.ops import linear_systems as systems
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_info, check_matrices, check_shape, identity
from rushlight.tensors import dtypes, strides
from rushlight.tensors.tensor import Tensor

Out = Sequence[Tensor] | None
_SINGULAR = "the matrix is singular, since pivot {} is zero"


@public
def solve_triangular(
    input: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """``X`` such that ``input @ X = B``, or ``X @ input = B``. One triangle is read."""
    name, dtype = "linalg.solve_triangular", B.dtype
    if input.dtype is dtype:
        input, B = (x.to(dtypes.widened(dtype)) for x in (input, B))
    check_system(name, input, B, left)
    solver = systems.solve_triangular if left else systems.solve_from_right
    input, B = broadcast(name, input, B)
    return solver(input, B, upper, unitriangular).to(dtype)


def _factor(name: str, A: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    check_matrices(name, A)
    if not pivot:
        raise NotImplementedError(f"{name}: there is no LU factorization without pivoting")
    LU, pivots, info = systems.lu(A)
    return LU, pivots, info


@public
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Out = None
) -> return_types.linalg_lu_factor_ex:
    """``lu_factor``, with the number of each matrix's first zero pivot in place of an error."""
    results = _factor("linalg.lu_factor_ex", A, pivot)
    if check_errors:
        check_info(results[2], "linalg.lu_factor_ex", _SINGULAR)
    return return_types.linalg_lu_factor_ex(results)


@public
def lu_factor(A: Tensor, *, pivot: bool = True, out: Out = None) -> return_types.linalg_lu_factor:
    """``L`` and ``U`` in one matrix, and the row that each was swapped with, counted from 1."""
    LU, pivots, info = _factor("linalg.lu_factor", A, pivot)
    check_info(info, "linalg.lu_factor", _SINGULAR)
    return return_types.linalg_lu_factor((LU, pivots))


def _permutation(LU: Tensor, pivots: Tensor) -> Tensor:
    places = rushlight.arange(LU.shape[-2], device=LU.device).unsqueeze(-1)
    return (systems.row_order(pivots, LU.shape[-2]).unsqueeze(-2) == places).to(LU.dtype)


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    rows, k = LU.shape[-2], min(LU.shape[-2:])
    lower = LU[..., :k].tril(-1) + identity(LU, rows, k)
    return lower.contiguous(), LU[..., :k, :].triu().contiguous()


@public
def lu(A: Tensor, *, pivot: bool = True, out: Out = None) -> return_types.linalg_lu:
    """A permutation, a lower triangle with a unit diagonal, and an upper one: ``P @ L @ U``."""
    LU, pivots, _ = _factor("linalg.lu", A, pivot)
    return return_types.linalg_lu((_permutation(LU, pivots), *_triangles(LU)))


def lu_unpack(
    LU: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool
) -> return_types.lu_unpack:
    check_shape("lu_unpack", LU)
    if unpack_pivots:
        systems.check_pivots("lu_unpack", LU, pivots)
        systems.check_swaps("lu_unpack", pivots, LU.shape[-2])
    P = _permutation(LU, pivots) if unpack_pivots else LU.new_empty(0)
    L, U = _triangles(LU) if unpack_data else (LU.new_empty(0), LU.new_empty(0))
    return return_types.lu_unpack((P, L, U))


@public
def lu_solve(
    LU: Tensor,
    pivots: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """``solve``, given the results of ``lu_factor``. With ``adjoint``, the matrix is ``A.mH``."""
    name = "linalg.lu_solve"
    check_system(name, LU, B, left)
    systems.check_pivots(name, LU, pivots)
    systems.check_swaps(name, pivots, LU.shape[-2])
    LU, B = broadcast(name, LU, B if left else B.mH)
    solution = systems.lu_solve(LU, pivots_for(LU, pivots), B, adjoint == left)
    return solution if left else solution.mH


def _solve(name: str, A: Tensor, B: Tensor, left: bool, check: bool) -> tuple[Tensor, Tensor]:
    if is_flat := holds_vectors(A, B):
        if not left:
            raise RuntimeError(f"{name}: with left=False, B must be a matrix; try B.unsqueeze(-2)")
        B = B.unsqueeze(-1)
    check_system(name, A, B, left)
    LU, pivots, info = systems.lu(A.detach())
    if check:
        check_info(info, name, _SINGULAR)
    A, LU, B = broadcast(name, A, LU, B if left else B.mH)
    solution = systems.solve_factored(A, LU, pivots_for(LU, pivots), B, not left)
    return solution.squeeze(-1) if is_flat else solution if left else solution.mH, info


@public
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """``X`` such that ``A @ X = B``, or ``X @ A = B`` if not ``left``. ``B`` may hold vectors."""
    return _solve("linalg.solve", A, B, left, check=True)[0]


@public
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Out = None
) -> return_types.linalg_solve_ex:
    """``solve``, with the number of each matrix's first zero pivot in place of an error."""
    return return_types.linalg_solve_ex(_solve("linalg.solve_ex", A, B, left, check_errors))


@over_leading_dims
@composite(
    "_inverse_factored(Tensor A, Tensor LU, Tensor pivots) -> Tensor",
    derivative=Wirtinger(
        "LinalgInvExBackward0", A=lambda grad, result: -(result.mH @ grad @ result.mH)
    ),
)
def inverse_factored(A: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """The inverse of ``A``, from its factors."""
    return systems.lu_solve(LU, pivots, identity(LU, LU.shape[-1]).expand(LU.shape), False)


def _invert(name: str, A: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    check_matrices(name, A, square=True)
    LU, pivots, info = systems.lu(A.detach())
    if check:
        check_info(info, name, _SINGULAR)
    return inverse_factored(A, LU, pivots), info


@public
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse. ``solve`` is quicker and more accurate than multiplying by it."""
    return _invert("linalg.inv", A, check=True)[0]


@public
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Out = None) -> return_types.linalg_inv_ex:
    """``inv``, with the number of each matrix's first zero pivot in place of an error."""
    return return_types.linalg_inv_ex(_invert("linalg.inv_ex", A, check_errors))


def _as_square(name: str, A: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(A.shape[:split]), math.prod(A.shape[split:])
    if rows != columns:
        raise RuntimeError(
            f"{name}: the first {split} dimensions of shape {A._impl.shape} must have as many "
            "elements as the rest"
        )
    return A.reshape(rows, columns)


@public
def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse under ``tensordot`` over ``ind`` dimensions."""
    name = "linalg.tensorinv"
    if ind < 1:
        raise RuntimeError(f"{name}: ind must be positive, got {ind}")
    inverse = _invert(name, _as_square(name, A, ind), check=True)[0]
    return inverse.reshape(A.shape[ind:] + A.shape[:ind])


@public
def tensorsolve(
    A: Tensor, B: Tensor, dims: Sequence[int] | None = None, *, out: Tensor | None = None
) -> Tensor:
    """``X`` such that ``tensordot(A, X, X.ndim) = B``, once ``dims`` of ``A`` are moved last."""
    name = "linalg.tensorsolve"
    if dims is not None:
        moved = [strides.wrap_dim(name, dim, A.ndim) for dim in dims]
        A = A.movedim(moved, list(range(A.ndim - len(moved), A.ndim)))
    solution = _solve(name, _as_square(name, A, B.ndim), B.flatten(), left=True, check=True)[0]
    return solution.reshape(A.shape[B.ndim :])
