"""Symmetric and Hermitian systems: Cholesky for the positive-definite, and LDL for the rest."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import return_types
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import broadcast, check_system, pivots_for, public
from rushlight.ops import linear_systems as systems
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_info, check_matrices, identity
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

Out = Sequence[Tensor] | None


def _cholesky(name: str, A: Tensor, upper: bool, check: bool) -> tuple[Tensor, Tensor]:
    check_matrices(name, A, square=True)
    factor, info = systems.cholesky(A, upper)
    if check:
        problem = "the matrix is not positive-definite, since its leading minor of order {} is not"
        check_info(info, name, problem)
    return factor, info


@public
def cholesky(input: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The triangle ``L`` with ``L @ L.mH = input``, or ``L.mH``. Only that triangle is read."""
    return _cholesky("linalg.cholesky", input, upper, check=True)[0]


@public
def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False, out: Out = None
) -> return_types.linalg_cholesky_ex:
    """``cholesky``, with the order of the first minor that fails in place of an error."""
    results = _cholesky("linalg.cholesky_ex", input, upper, check_errors)
    return return_types.linalg_cholesky_ex(results)


def _cholesky_solve_backward(
    grad: Tensor, needs: list[object], L: Tensor, result: Tensor
) -> tuple[Tensor | None, Tensor]:
    for_b = _cholesky_solve(L, grad)
    if not needs[0]:
        return None, for_b
    half = for_b @ result.mH
    return -((half + half.mH) @ L), for_b


@over_leading_dims
@composite(
    "_cholesky_solve(Tensor L, Tensor B) -> Tensor",
    derivative=Wirtinger("CholeskySolveBackward0", (("L", "B"), _cholesky_solve_backward)),
)
def _cholesky_solve(L: Tensor, B: Tensor) -> Tensor:
    return systems.solve_triangular(L.mH, systems.solve_triangular(L, B, False, False), True, False)


def cholesky_solve(B: Tensor, factor: Tensor, upper: bool) -> Tensor:
    check_system("cholesky_solve", factor, B)
    return _cholesky_solve(*broadcast("cholesky_solve", factor.mH if upper else factor, B))


def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    check_matrices("cholesky_inverse", factor, square=True)
    is_singular = (factor.detach().diagonal(0, -2, -1) == 0).any(-1)
    check_info(is_singular, "cholesky_inverse", "the factor is singular: its diagonal has a zero")
    inverse = cholesky_solve(identity(factor, factor.shape[-1]), factor, upper)
    return (inverse + inverse.mH) / 2  # which rounding left slightly asymmetric


def _ldl(name: str, A: Tensor, hermitian: bool, check: bool) -> tuple[Tensor, ...]:
    check_matrices(name, A, square=True)
    results = tuple(systems.ldl(A, hermitian))
    if check:
        check_info(results[2], name, "the matrix is singular, since pivot {} is zero")
    return results


@public
def ldl_factor(
    A: Tensor, *, hermitian: bool = False, out: Out = None
) -> return_types.linalg_ldl_factor:
    """The factors of a symmetric or Hermitian matrix, packed as by LAPACK's ``sytrf``."""
    return return_types.linalg_ldl_factor(_ldl("linalg.ldl_factor", A, hermitian, check=True)[:2])


@public
def ldl_factor_ex(
    A: Tensor, *, hermitian: bool = False, check_errors: bool = False, out: Out = None
) -> return_types.linalg_ldl_factor_ex:
    """``ldl_factor``, with the number of each matrix's first zero pivot in place of an error."""
    results = _ldl("linalg.ldl_factor_ex", A, hermitian, check_errors)
    return return_types.linalg_ldl_factor_ex(results)


@public
def ldl_solve(
    LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False, out: Tensor | None = None
) -> Tensor:
    """``solve``, given the results of ``ldl_factor``."""
    name = "linalg.ldl_solve"
    check_system(name, LD, B)
    pivots = pivots.int() if pivots.dtype is dtypes.int64 else pivots
    systems.check_pivots(name, LD, pivots)
    LD, B = broadcast(name, LD, B)
    return systems.ldl_solve(LD, pivots_for(LD, pivots), B, hermitian)
