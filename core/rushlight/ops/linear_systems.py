"""The library operators that solve square systems: substitution, Cholesky, LU and LDL.

A factorization never raises. Its ``info`` is zero, or the pivot at which it failed, counted from 1.
"""

from __future__ import annotations

from rushlight.autograd._derivative import Wirtinger
from rushlight.ops._declare import composite
from rushlight.ops._library import library_operator, over_leading_dims
from rushlight.ops._matrices import (
    by_columns,
    check_info,
    check_matrices,
    diagonal,
    matrices,
    vectors,
    with_diagonal,
    without_gradient,
)
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.joining import cat
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

Pair = tuple[Tensor | None, Tensor | None]


def _solution(name: str, A: Tensor, B: Tensor, pivots: Tensor | None = None) -> TensorImpl:
    check_matrices(name, A, B, square=True)
    if A._impl.shape[:-1] != B._impl.shape[:-1]:
        raise RuntimeError(f"{name}: {B._impl} is not a right-hand side for {A._impl}")
    if pivots is not None:
        check_pivots(name, A, pivots)
    return matrices(B, *B._impl.shape[-2:])


def check_pivots(name: str, factors: Tensor, pivots: Tensor) -> None:
    shape = (*factors.shape[:-2], min(factors.shape[-2:]))
    if pivots._impl.shape != shape or pivots.dtype is not dtypes.int32:
        raise RuntimeError(f"{name}: expected pivots of int32{list(shape)}, got {pivots._impl}")


# Substitution


def _substitute(A: Tensor, B: Tensor, upper: bool, unit: bool) -> Tensor:
    """Solve for one half of the rows, take their part out of the other half, and solve for that."""
    if A.shape[-1] == 1:
        return B.clone() if unit else B / A
    halves = slice(A.shape[-1] // 2), slice(A.shape[-1] // 2, None)
    first, second = halves[::-1] if upper else halves
    known = _substitute(A[..., first, first], B[..., first, :], upper, unit)
    remainder = B[..., second, :] - A[..., second, first] @ known
    rest = _substitute(A[..., second, second], remainder, upper, unit)
    return cat([rest, known] if upper else [known, rest], -2)


def _substitution_backward(
    grad: Tensor, needs: list[object], self: Tensor, result: Tensor, upper: bool, unit: bool
) -> Pair:
    for_b = solve_triangular(self.mH, grad, not upper, unit)
    if not needs[0]:
        return None, for_b
    for_a = -(for_b @ result.mH)
    return for_a.triu(int(unit)) if upper else for_a.tril(-int(unit)), for_b


@library_operator(
    "solve_triangular(Tensor self, Tensor B, bool upper, bool unit) -> Tensor",
    derivative=Wirtinger("LinalgSolveTriangularBackward0", (("self", "B"), _substitution_backward)),
    decomposition=lambda *args: by_columns(_substitute(*args)),
)
def solve_triangular(self: Tensor, B: Tensor, upper: bool, unit: bool) -> TensorImpl:
    """``X`` such that ``self @ X = B``. One triangle is read, less its diagonal if ``unit``."""
    return _solution("prims.solve_triangular", self, B)


def solve_from_right(A: Tensor, B: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """``X`` such that ``X @ A = B``, for a triangular ``A``."""
    return solve_triangular(A.mT, B.mT, not upper, unit).mT


# Cholesky


def _lower_root(A: Tensor) -> Tensor:
    """Factor the leading half, take its part out of the trailing half, and factor that."""
    if (half := A.shape[-1] // 2) == 0:
        return A.real.sqrt().to(A.dtype)
    first = _lower_root(A[..., :half, :half])
    below = solve_from_right(first.mH, A[..., half:, :half], upper=True)
    last = _lower_root(A[..., half:, half:] - below @ below.mH)
    return cat([cat([first, below.new_zeros(below.mT.shape)], -1), cat([below, last], -1)], -2)


def _cholesky_by_halves(self: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    L = _lower_root(self.mT if upper else self)
    has_failed = ~(diagonal(L).real > 0)
    info = where(has_failed.any(-1), has_failed.int().argmax(-1) + 1, 0)
    return by_columns(L.mT if upper else L), info.int()


def _cholesky_backward(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    grad, L = (grad.mH, result.mH) if upper else (grad, result)
    lower = (L.mH @ grad).tril()
    middle = (lower + lower.tril(-1).mH) / 2
    return solve_from_right(L, solve_triangular(L.mH, middle, True, False), upper=False)


@library_operator(
    "cholesky(Tensor self, bool upper) -> (Tensor factor, Tensor info)",
    derivative=Wirtinger("LinalgCholeskyExBackward0", self=_cholesky_backward),
    decomposition=_cholesky_by_halves,
)
def cholesky(self: Tensor, upper: bool) -> tuple[TensorImpl, ...]:
    """The triangle ``L`` with ``L @ L.mH = self``, or ``L.mH``. Only that triangle is read."""
    check_matrices("prims.cholesky", self, square=True)
    return matrices(self, *self.shape[-2:]), vectors(self, (), dtypes.int32)


# LU


def row_order(pivots: Tensor, rows: int) -> Tensor:
    """Where each row comes from, once the swaps that the pivots name are made in turn.

    Each swap is written out as a permutation, and neighbours are composed until one is left.
    """
    places = arange(rows, device=pivots.device)
    own, other = places[: pivots.shape[-1], None], (pivots.long() - 1).unsqueeze(-1)
    orders = where(places == own, other, where(places == other, own, places))
    unchanged = places.expand(*pivots.shape[:-1], 1, rows)
    while (count := orders.shape[-2]) != 1:
        orders = cat([orders, unchanged], -2) if count % 2 or not count else orders
        if count:
            orders = orders[..., ::2, :].gather(-1, orders[..., 1::2, :])
    return orders.squeeze(-2)


def _take_rows(x: Tensor, order: Tensor) -> Tensor:
    return x.gather(-2, order.unsqueeze(-1).expand(x.shape))


def _lu_backward(grad: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """Beyond the leading square lies a triangular solve, whose share is added to the square's."""
    (rows, columns), k = LU.shape[-2:], pivots.shape[-1]
    square, inner = LU[..., :k, :k], grad[..., :k, :k]
    for_l = with_diagonal(square.tril(), 1).mH @ inner
    for_u = inner @ square.triu().mH
    if columns > k:
        for_l = for_l - grad[..., k:] @ LU[..., k:].mH
    elif rows > k:
        for_u = for_u - LU[..., k:, :].mH @ grad[..., k:, :]
    tall = cat([for_l.tril(-1) + for_u.triu(), grad[..., k:, :k]], -2)
    tall = solve_from_right(square.mH, tall, upper=False)
    wide = solve_triangular(square.mH, cat([tall[..., :k, :], grad[..., :k, k:]], -1), True, True)
    whole = cat([wide, tall[..., k:, :]], -2) if rows > k else wide
    return _take_rows(whole, row_order(pivots, rows).argsort())


@library_operator(
    "lu(Tensor self) -> (Tensor LU, Tensor pivots, Tensor info)",
    derivative=Wirtinger("LinalgLuFactorExBackward0", self=_lu_backward),
)
def lu(self: Tensor) -> tuple[TensorImpl, ...]:
    """Gaussian elimination with partial pivoting, packed as by LAPACK's ``getrf``."""
    check_matrices("prims.lu", self)
    shape = self._impl.shape[-2:]
    pivots, info = (vectors(self, each, dtypes.int32) for each in ((min(shape),), ()))
    return matrices(self, *shape), pivots, info


def _lu_substitute(LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    order = row_order(pivots, LU.shape[-2])
    if not adjoint:
        halfway = solve_triangular(LU, _take_rows(B, order), False, True)
        return solve_triangular(LU, halfway, True, False)
    halfway = solve_triangular(LU.mH, B, False, False)
    return by_columns(_take_rows(solve_triangular(LU.mH, halfway, True, True), order.argsort()))


@library_operator(
    "lu_solve(Tensor self, Tensor pivots, Tensor B, bool adjoint) -> Tensor",
    derivative=None,
    decomposition=_lu_substitute,
)
def lu_solve(self: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> TensorImpl:
    """``X`` such that ``A @ X = B``, or ``A.mH @ X = B``, given what ``lu`` makes of ``A``."""
    return _solution("prims.lu_solve", self, B, pivots)


def check_swaps(name: str, pivots: Tensor, rows: int) -> None:
    is_bad = ((pivots < 1) | (pivots > rows)).any(-1)
    check_info(is_bad, name, "each pivot must be a row's number, counted from 1")


lu_solve.precondition = lambda self, pivots, *_: check_swaps("lu_solve", pivots, self.shape[-2])


def _solve_backward(
    grad: Tensor,
    needs: list[object],
    self: Tensor,
    LU: Tensor,
    pivots: Tensor,
    adjoint: bool,
    result: Tensor,
) -> Pair:
    for_b = solve_factored(self, LU, pivots, grad, not adjoint)
    if not needs[0]:
        return None, for_b
    return -(result @ for_b.mH if adjoint else for_b @ result.mH), for_b


@over_leading_dims
@composite(
    "_solve_factored(Tensor self, Tensor LU, Tensor pivots, Tensor B, bool adjoint) -> Tensor",
    variants="",
    derivative=Wirtinger("LinalgSolveExBackward0", (("self", "B"), _solve_backward)),
)
def solve_factored(self: Tensor, LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    """``lu_solve`` as a function of the matrix, so that no gradient passes through the factors."""
    return lu_solve(LU, pivots, B, adjoint)


def signed_diagonal(LU: Tensor, pivots: Tensor) -> Tensor:
    """The diagonal of ``U``, negated wherever a row was swapped: its product is the determinant."""
    is_kept = pivots - 1 == arange(pivots.shape[-1], dtype=pivots.dtype, device=pivots.device)
    return where(is_kept, diagonal(LU), -diagonal(LU))


# LDL


@library_operator(
    "ldl(Tensor self, bool hermitian) -> (Tensor LD, Tensor pivots, Tensor info)",
    derivative=without_gradient("linalg.ldl_factor"),
)
def ldl(self: Tensor, hermitian: bool) -> tuple[TensorImpl, ...]:
    """The Bunch-Kaufman factors of the lower triangle, packed as by ``sytrf`` or ``hetrf``."""
    check_matrices("prims.ldl", self, square=True)
    size = self.shape[-1]
    pivots, info = (vectors(self, each, dtypes.int32) for each in ((size,), ()))
    return matrices(self, size, size), pivots, info


def _ldl_solve_backward(grad: Tensor, self: Tensor, pivots: Tensor, hermitian: bool) -> Tensor:
    return ldl_solve(self if hermitian else self.conj(), pivots, grad, hermitian)


@library_operator(
    "ldl_solve(Tensor self, Tensor pivots, Tensor B, bool hermitian) -> Tensor",
    derivative=without_gradient("linalg.ldl_solve", B=_ldl_solve_backward),
)
def ldl_solve(self: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> TensorImpl:
    """``X`` such that ``A @ X = B``, given what ``ldl`` makes of ``A``."""
    return _solution("prims.ldl_solve", self, B, pivots)


def _check_blocks(self: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> None:
    check_swaps("ldl_solve", pivots.abs(), self.shape[-1])
    is_open = (pivots < 0).cumsum(-1) % 2 == 1
    is_bad = (is_open & (pivots > 0)).any(-1) | is_open[..., -1]
    check_info(is_bad, "ldl_solve", "negative pivots must come in pairs")


ldl_solve.precondition = _check_blocks
