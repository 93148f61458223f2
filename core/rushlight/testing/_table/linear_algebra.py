"""Rows for linear algebra: its library operators, and the functions that are written in them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.tensors import dtypes
from rushlight.testing._table.row import (
    COMPLEX,
    ONCE,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Sample,
    Samples,
    Tolerance,
    call,
)

_NEAR = Tolerance(64, floor=1)
_FACTORED = (dtypes.float32, dtypes.float64, *COMPLEX)
_REAL = _FACTORED[:2]
_BRIEF = (dtypes.float32, dtypes.complex128)  # the latter has the second derivatives checked


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


# Well-conditioned operands


def _dominant(make: Make, *shape: int) -> Array:
    """Its singular values lie apart."""
    steps = np.eye(shape[-2], shape[-1]) * (2 + np.arange(shape[-1]))
    return make.of(make(*shape, low=-0.4, high=0.4) + steps)


def _general(make: Make, *shape: int) -> Array:
    """Elimination must swap its rows."""
    return np.roll(_dominant(make, *shape), 1, -2)


def _positive(make: Make, *shape: int) -> Array:
    half = _dominant(make, *shape)
    return make.of((half + _adjoint(half)) / 2)


def _lower(make: Make, *shape: int) -> Array:
    return np.tril(_dominant(make, *shape))


def _squares(matrix: Callable[..., Array] = _general, *args: Any) -> Generator:
    def samples(make: Make) -> Samples:
        yield call(matrix(make, 2, 3, 3), *args)
        yield call(matrix(make, 0, 2, 2), *args).plainly()
        yield call(make(2, 3), *args).raises(RuntimeError)

    return samples


def _oblongs(*args: Any) -> Generator:
    def samples(make: Make) -> Samples:
        yield call(_general(make, 2, 3, 2), *args)
        yield call(_general(make, 2, 3), *args).plainly()
        yield call(make(3), *args).raises(RuntimeError)

    return samples


def _one(build: Callable[[Make], Sample]) -> Generator:
    return lambda make: [build(make).plainly()]


# Elimination and reflections, as LAPACK packs them


def _info(A: Array) -> Array:
    return np.zeros(A.shape[:-2], np.int32)


def _lu(A: Array) -> tuple[Array, Array, Array]:
    LU, pivots = A.copy(), np.zeros((*A.shape[:-2], min(A.shape[-2:])), np.int32)
    for *at, k in np.ndindex(pivots.shape):
        x = LU[tuple(at)]
        best = k + np.argmax(abs(x[k:, k].real) + abs(x[k:, k].imag))
        x[[k, best]], pivots[(*at, k)] = x[[best, k]], best + 1
        x[k + 1 :, k] /= x[k, k]
        x[k + 1 :, k + 1 :] -= np.outer(x[k + 1 :, k], x[k, k + 1 :])
    return LU, pivots, _info(A)


def _unpacked(LU: Array, pivots: Array) -> tuple[Array, Array, Array]:
    rows, k = LU.shape[-2], pivots.shape[-1]
    P = np.broadcast_to(np.eye(rows, dtype=LU.dtype), (*LU.shape[:-1], rows)).copy()
    for *at, i in np.ndindex(pivots.shape):
        x, other = P[tuple(at)], pivots[(*at, i)] - 1
        x[:, [i, other]] = x[:, [other, i]]
    return P, np.tril(LU[..., :k], -1) + np.eye(rows, k), np.triu(LU[..., :k, :])


def _lu_solve(LU: Array, pivots: Array, B: Array, adjoint: bool = False) -> Array:
    A = functools.reduce(np.matmul, _unpacked(LU, pivots))
    return np.linalg.solve(_adjoint(A) if adjoint else A, B)


def _factored(make: Make) -> tuple[Array, Array, Array]:
    return *_lu(_general(make, 2, 3, 3))[:2], make(2, 3, 2)


def _lu_systems(make: Make) -> Samples:
    LU, pivots, B = _factored(make)
    yield from [call(LU, pivots, B, adjoint) for adjoint in (False, True)]
    yield call(LU, pivots[0], B, False).raises(RuntimeError)


def _ldl(A: Array, hermitian: bool = True) -> tuple[Array, Array, Array]:
    """For a matrix that needs no pivoting."""
    LU, pivots, info = _lu(A)
    return np.tril(LU), pivots, info


def _ldl_solve(LD: Array, pivots: Array, B: Array, hermitian: bool) -> Array:
    L, D = np.tril(LD, -1) + np.eye(LD.shape[-1]), LD.diagonal(0, -2, -1)[..., None, :]
    return np.linalg.solve(L * D @ _adjoint(L), B)


def _ldl_systems(make: Make) -> Samples:
    LD, pivots, _ = _ldl(_positive(make, 2, 3, 3))
    yield call(LD, pivots, make(2, 3, 2), True)
    for bad in ([1, 2, 4], [1, 2, -3], [-2, 2, -3]):
        yield call(LD[0], np.array(bad, np.int32), make(3, 2), True).raises(RuntimeError).reading()


def _geqrf(A: Array) -> tuple[Array, Array]:
    packed, tau = np.linalg.qr(A, "raw")
    return packed.mT, tau


def _reflected(packed: Array, tau: Array, square: bool = False) -> Array:
    Q = identity = np.eye(packed.shape[-2])
    for k in range(tau.shape[-1]):
        v = np.tril(packed, -1)[..., k, None] + identity[:, k, None]
        Q = Q @ (identity - tau[..., k, None, None] * v @ _adjoint(v))
    return Q if square else Q[..., : packed.shape[-1]]


def _reflections(make: Make) -> Samples:
    yield call(make(2, 4, 3, low=-1, high=1), make(2, 2, low=0, high=1))
    yield call(make(2, 3), make(2)).raises(RuntimeError)


def _ormqr(packed: Array, tau: Array, x: Array, left: bool, transpose: bool) -> Array:
    Q = _reflected(packed, tau, square=True)
    Q = _adjoint(Q) if transpose else Q
    return Q @ x if left else x @ Q


def _ormqr_samples(make: Make) -> Samples:
    packed, tau = make(3, 2, low=-1, high=1), make(2, low=0, high=1)
    return [call(packed, tau, make(3, 3), left, left).plainly() for left in (True, False)]


def _substituted(A: Array, B: Array, upper: bool, unit: bool = False) -> Array:
    triangle = np.triu(A, unit) if upper else np.tril(A, -unit)
    return np.linalg.solve(triangle + unit * np.eye(A.shape[-1]), B)


def _triangles(make: Make) -> Samples:
    for upper, unit in ((True, False), (False, False), (False, True)):
        yield call(_dominant(make, 2, 3, 3), make(2, 3, 2), upper, unit)
    yield call(np.broadcast_to(_dominant(make, 3, 3), (2, 3, 3)), make(2, 3, 1), True, True)
    yield call(make(3, 3), make(2, 2), True, False).raises(RuntimeError)


def _cholesky(A: Array, upper: bool = False) -> Array:
    return np.linalg.cholesky((A + _adjoint(A)) / 2, upper=upper)


def _indefinite(make: Make) -> Samples:
    """Only ``info`` means anything."""
    is_right = lambda x: x.ndim or x == 2  # noqa: E731
    yield call(make.of([[1, 2], [2, 1]]), False).satisfying(is_right).plainly()


def _cholesky_ex(A: Array, upper: bool = False) -> tuple[Array, Array]:
    try:
        return _cholesky(A, upper), _info(A)
    except np.linalg.LinAlgError:
        return A, _info(A)


def _square_of(factor: Array, upper: bool) -> Array:
    return _adjoint(factor) @ factor if upper else factor @ _adjoint(factor)


# Vectors, whose signs are arbitrary, and eigenvalues, whose order is


def _up_to_phase(reference: Reference, generator: Generator) -> Generator:
    def samples(make: Make) -> Samples:
        for sample in generator(make):
            wanted = () if sample.error else reference(*sample.args)
            yield sample.satisfying(functools.partial(_has_magnitudes_of_one, wanted))

    return samples


def _has_magnitudes_of_one(wanted: tuple[Array, ...], got: Array) -> bool:
    return any(x.shape == got.shape and np.allclose(abs(got), abs(x), atol=1e-4) for x in wanted)


def _is_eigen(A: Array, got: Array) -> bool:
    if got.ndim == A.ndim:
        values = (got.conj() * (A @ got)).sum(-2, keepdims=True)
        return np.allclose(A @ got, got * values, atol=1e-4) and bool(np.linalg.det(got).all())
    distances = abs(got[..., None] - np.linalg.eigvals(A)[..., None, :])
    return bool((distances.min(-2) < 1e-4).all())


def _eigenproblems(make: Make) -> Samples:
    A = _general(make, 2, 3, 3)  # nearly a cycle, so a real one has complex eigenvalues
    yield call(A).satisfying(functools.partial(_is_eigen, A))
    yield call(make(2, 3)).raises(RuntimeError)


def _eig(A: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.eig(A.astype(complex)))


def _eigvalsh(A: Array) -> Array:
    return np.linalg.eigvalsh((A + _adjoint(A)) / 2)


def _legacy_svd(A: Array) -> tuple[Array, Array, Array]:
    U, S, Vh = np.linalg.svd(A, full_matrices=False)
    return U, S, _adjoint(Vh)


# The rest


def _exponential(A: Array) -> Array:
    values, vectors = np.linalg.eig(A)
    result = vectors * np.exp(values)[..., None, :] @ np.linalg.inv(vectors)
    return result if A.dtype.kind == "c" else result.real


def _lstsq(A: Array, B: Array, driver: str) -> tuple[Array, ...]:
    solution, residuals, rank, values = np.linalg.lstsq(A, B)
    if driver == "gels":
        return solution, residuals, np.zeros(0, np.int64), values[:0]
    return solution, residuals[:0], np.int64(rank), values[:0]


def _overdetermined(make: Make) -> Samples:
    yield call(_general(make, 4, 2), make(4, 2), driver="gels").plainly()
    yield call(_general(make, 2, 3), make(2), driver="gelsy").plainly()
    yield call(make(4, 2), make(3, 2), driver="gels").raises(RuntimeError)


def _systems(make: Make) -> Samples:
    yield call(_general(make, 3, 3), make(2, 3, 2))
    yield call(_general(make, 2, 3, 3), make(3)).plainly()
    yield call(make.of(np.ones((2, 2))), make(2)).raises(RuntimeError).reading()


def _singular(make: Make) -> Samples:
    return [call(make.of(x)).plainly() for x in ([[1, 2], [2, 4]], np.diag([2, 0, 0]))]


def _orders(make: Make) -> Samples:
    return [call(_general(make, 2, 3, 3), order).plainly() for order in ("nuc", -2, 1)]


def _primitive(name: str, reference: Reference, *generators: Generator) -> Row:
    return Row(f"prims.{name}", reference, *generators, dtypes=_FACTORED, tolerance=_NEAR)


def _row(name: str, reference: Reference, *generators: Generator, **options: Any) -> Row:
    return Row(name, reference, *generators, **{"dtypes": _BRIEF, "tolerance": _NEAR, **options})


def _other_name(name: str, reference: Reference, build: Callable[[Make], Sample]) -> Row:
    """A function that only calls one with a row of its own."""
    return _row(name, reference, _one(build), dtypes=ONCE, differentiable=False)


def _square(make: Make, *args: Any) -> Sample:
    return call(_general(make, 3, 3), *args)


ROWS = [
    _primitive("solve_triangular", _substituted, _triangles),
    _primitive(
        "cholesky", _cholesky_ex, _squares(_positive, False), _squares(_positive, True), _indefinite
    ),
    _primitive("lu", _lu, _oblongs()),
    _primitive("lu_solve", _lu_solve, _lu_systems),
    _primitive("ldl", _ldl, _squares(_positive, True)),
    _primitive("ldl_solve", _ldl_solve, _ldl_systems),
    _primitive("geqrf", _geqrf, _oblongs()),
    _primitive("householder_product", _reflected, _reflections),
    _primitive("eigh", np.linalg.eigh, _up_to_phase(np.linalg.eigh, _squares(_positive))),
    _primitive("eigvalsh", np.linalg.eigvalsh, _squares(_dominant)),
    _primitive("eig", _eig, _eigenproblems),
    _primitive("eigvals", lambda A: _eig(A)[0], _eigenproblems),
    _primitive(
        "svd", np.linalg.svd, *[_up_to_phase(np.linalg.svd, _oblongs(x)) for x in (False, True)]
    ),
    _primitive("svdvals", np.linalg.svdvals, _oblongs()),
    _row(
        "linalg.solve_triangular",
        lambda A, B, upper, left: _substituted(A.mT, B.mT, not upper).mT,
        _one(lambda make: call(_dominant(make, 3, 3), make(2, 2, 3), upper=False, left=False)),
    ),
    _row("linalg.cholesky", _cholesky, _squares(_positive), dtypes=_REAL),
    _row("linalg.solve", np.linalg.solve, _systems),
    _row("linalg.inv", np.linalg.inv, _squares()),
    _row("linalg.det", np.linalg.det, _squares(), _singular, tolerance=Tolerance(64, floor=32)),
    _row("linalg.slogdet", np.linalg.slogdet, _squares()),
    _row("linalg.lu", lambda A: _unpacked(*_lu(A)[:2]), _oblongs()),
    _row("linalg.lu_solve", _lu_solve, _one(lambda make: call(*_factored(make)))),
    _row("linalg.qr", np.linalg.qr, _oblongs()),
    _row("linalg.householder_product", _reflected, _reflections),
    _row("linalg.eigvalsh", _eigvalsh, _squares(_positive)),
    _row("linalg.svdvals", np.linalg.svdvals, _oblongs()),
    _row("linalg.pinv", np.linalg.pinv, _oblongs()),
    _row("linalg.lstsq", _lstsq, _overdetermined),
    _row("linalg.matrix_rank", lambda A: np.int64(np.linalg.matrix_rank(A)), _oblongs(), _singular),
    _row("linalg.matrix_exp", _exponential, _squares(), tolerance=Tolerance(256, floor=8)),
    _row("linalg.matrix_power", np.linalg.matrix_power, _squares(_general, -3)),
    _row("linalg.cond", lambda A, p: np.linalg.cond(A, p).real, _orders, dtypes=ONCE),
    _row(
        "cholesky_solve",
        lambda B, factor, upper: np.linalg.solve(_square_of(factor, upper), B),
        _one(lambda make: call(make(2, 3, 2), _lower(make, 3, 3).T, True)),
    ),
    _row(
        "cholesky_inverse",
        lambda factor, upper: np.linalg.inv(_square_of(factor, upper)),
        _squares(_lower, False),
    ),
    _row("logdet", lambda A: np.log(np.linalg.det(A)), _squares()),
    _row("ormqr", _ormqr, _ormqr_samples),
    _row("svd", _legacy_svd, _up_to_phase(_legacy_svd, _oblongs())),
    _other_name("cholesky", _cholesky, lambda make: call(_positive(make, 3, 3), True)),
    _other_name("det", np.linalg.det, _square),
    _other_name("slogdet", np.linalg.slogdet, _square),
    _other_name("inverse", np.linalg.inv, _square),
    _other_name("pinverse", np.linalg.pinv, _square),
    _other_name("matrix_exp", _exponential, lambda make: call(make(3, 3, low=-1, high=1))),
    _other_name("matrix_power", np.linalg.matrix_power, lambda make: _square(make, 2)),
    _other_name("qr", np.linalg.qr, _square),
    _other_name("geqrf", _geqrf, _square),
    _other_name("orgqr", _reflected, lambda make: call(*_geqrf(_general(make, 3, 2)))),
    _other_name("lu", lambda A: _lu(A)[:2], _square),
    _other_name("lu_unpack", _unpacked, lambda make: call(*_factored(make)[:2])),
    _other_name(
        "lu_solve",
        lambda B, *factors: _lu_solve(factors[0], factors[1], B),
        lambda make: call(make(2, 3, 1), *_factored(make)[:2]),
    ),
    _other_name(
        "triangular_solve",
        lambda B, A, upper, transpose: (_substituted(A.mT, B, not upper), A),
        lambda make: call(make(3, 2), _dominant(make, 3, 3), True, True),
    ),
    _other_name("nuclear_norm", lambda A: np.linalg.norm(A, "nuc"), _square),
    _other_name(
        "frobenius_norm", lambda A, dim: np.linalg.norm(A), lambda make: _square(make, (0, 1))
    ),
    _other_name(
        "chain_matmul",
        lambda *matrices: np.linalg.multi_dot(matrices),
        lambda make: call(make(3, 1), make(1, 4), make(4, 2)),
    ),
]
