"""The library operators of linear algebra, as calls of LAPACK.

The core lays results out by columns, so most kernels copy their operand there and work in place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rushlight
from rushlight import Tensor, plugin
from rushlight_cpu_llvm.lapack import Work, call

_INT = np.dtype(np.int32)
_IGNORED = Work(_INT, 8)  # for a status that can report only bad arguments, or an unwanted result


def _work(like: Tensor, size: int | None = None) -> Work:
    return Work(plugin.numpy_dtype(like.dtype), size)


def _array(tensor: Tensor) -> NDArray[Any]:
    array: NDArray[Any] = tensor.detach().numpy()
    return array


def _dense(tensor: Tensor, rank: int) -> Tensor:
    """A contiguous operand; but one whose last ``rank`` dimensions are all it stores stays so."""
    if tensor.is_contiguous() or any(tensor.stride()[:-rank]):
        return tensor.contiguous()
    return tensor[(0,) * (tensor.ndim - rank)].contiguous().expand(tensor.shape)


def _by_columns(A: Tensor) -> Tensor:
    return _dense(A.mT, 2)


def _copy_by_columns(A: Tensor) -> Tensor:
    return A.new_empty(A.mT.shape).mT.copy_(A)


@functools.lru_cache(maxsize=16)
def _places(n: int) -> tuple[Tensor, Tensor]:
    columns = rushlight.from_numpy(np.arange(n, dtype=np.int32))
    return columns.unsqueeze(1), columns


def _triangle(A: Tensor, upper: bool = False) -> Tensor:
    """``tril`` or ``triu``, in a fifth of their time for a small matrix."""
    rows, columns = _places(A.shape[-1])
    return A.where(rows <= columns if upper else rows >= columns, 0)


def solve_triangular(X: Tensor, A: Tensor, B: Tensor, upper: bool, unit: bool) -> None:
    """To LAPACK, a matrix that is stored by rows is its own transpose."""
    (n, k), is_by_rows = X.shape[-2:], A.stride(-1) == 1
    A, one = _dense(A, 2) if is_by_rows else _by_columns(A), plugin.numpy_dtype(X.dtype).type(1)
    letters = "L", "LU"[upper != is_by_rows], "NT"[is_by_rows], "NU"[unit]
    call("trsm", X, n * n * k, *letters, n, k, one, A, n, X.copy_(B), n)


def cholesky(L: Tensor, info: Tensor, A: Tensor, upper: bool) -> None:
    n = L.copy_(_triangle(A, upper)).shape[-1]
    call("potrf", L, n**3 // 3, "LU"[upper], n, L, n, info)
    is_nan, status = np.isnan(_array(L).diagonal(0, -2, -1)), _array(info)
    if is_nan.any():  # which OpenBLAS takes for positive
        status[...] = np.where(is_nan.any(-1) & (status == 0), is_nan.argmax(-1) + 1, status)


def lu(LU: Tensor, pivots: Tensor, info: Tensor, A: Tensor) -> None:
    m, n = A.shape[-2:]
    call("getrf", LU, m * n * min(m, n), m, n, LU.copy_(A), m, pivots, info)


def _solve(name: str, letter: str, X: Tensor, factors: Tensor, pivots: Tensor, B: Tensor) -> None:
    (n, k), factors, pivots = X.shape[-2:], _by_columns(factors), _dense(pivots, 1)
    call(name, X, n * n * k, letter, n, k, factors, n, pivots, X.copy_(B), n, _IGNORED)


def lu_solve(X: Tensor, LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> None:
    _solve("getrs", "NC"[adjoint], X, LU, pivots, B)


def ldl(LD: Tensor, pivots: Tensor, info: Tensor, A: Tensor, hermitian: bool) -> None:
    n, name = A.shape[-1], "hetrf" if hermitian and A.is_complex() else "sytrf"
    with _Finite(LD.copy_(_triangle(A)), info, LD):
        call(name, LD, n**3 // 3, "L", n, LD, n, pivots, _work(A), info)


def ldl_solve(X: Tensor, LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> None:
    _solve("hetrs" if hermitian and X.is_complex() else "sytrs", "L", X, LD, pivots, B)


def geqrf(packed: Tensor, tau: Tensor, A: Tensor) -> None:
    m, n = A.shape[-2:]
    call("geqrf", A, 2 * m * n * min(m, n), m, n, packed.copy_(A), m, tau, _work(A), _IGNORED)


def householder_product(Q: Tensor, packed: Tensor, tau: Tensor) -> None:
    (m, n), k, name = Q.shape[-2:], tau.shape[-1], "ungqr" if Q.is_complex() else "orgqr"
    call(name, Q, 2 * m * n * k, m, n, k, Q.copy_(packed), m, _dense(tau, 1), _work(Q), _IGNORED)


class _Finite:
    """Keeps matrices that are not finite from a routine, which might never return, or print.

    They are zeroed. Afterwards their results are NaN, and their ``info`` is not zero.
    """

    def __init__(self, A: Tensor, info: Tensor, *results: Tensor) -> None:
        self._A, self._info, self._results = _array(A), _array(info), results

    def __enter__(self) -> None:
        is_finite = np.isfinite(self._A)
        self._bad = None if is_finite.all() else ~is_finite.all((-2, -1))
        if self._bad is not None:
            self._A[self._bad] = 0

    def __exit__(self, *exception: object) -> None:
        if self._bad is not None:
            self._info[self._bad] = 1
            _spoil(self._bad, *self._results)


def _spoil(which: NDArray[np.bool_], *results: Tensor) -> None:
    for result in results:
        _array(result)[which] = np.nan


def _iterate(name: str, A: Tensor, results: list[Tensor], *arguments: Any) -> None:
    """Call a routine that destroys ``A`` and may not converge. Its status is its last argument."""
    info, (m, n) = A.new_empty(A.shape[:-2], dtype=rushlight.int32), A.shape[-2:]
    with _Finite(A, info):
        call(name, A, 2 * m * n * min(m, n), *arguments, info)
    if (status := _array(info)).any():
        _spoil(status != 0, *results)


def _eigh(values: Tensor, V: Tensor, job: str) -> None:
    n, is_complex = V.shape[-1], V.is_complex()
    work = _work(V), *[_work(values)] * is_complex, Work(_INT)
    _iterate("heevd" if is_complex else "syevd", V, [values, V], job, "L", n, V, n, values, *work)


def eigh(values: Tensor, V: Tensor, A: Tensor) -> None:
    _eigh(values, V.copy_(_triangle(A)), "V")


def eigvalsh(values: Tensor, A: Tensor) -> None:
    _eigh(values, _copy_by_columns(_triangle(A)), "N")


def _shift(array: NDArray[Any], exponents: NDArray[Any]) -> None:
    """Multiply by powers of two, in place, and so with no rounding."""
    for part in (array.real, array.imag) if np.iscomplexobj(array) else (array,):
        with np.errstate(over="ignore", under="ignore"):
            np.ldexp(part, exponents, out=part)


def eig(values: Tensor, V: Tensor | None, A: Tensor) -> None:
    """``geev`` is given no matrix that is so large or small that it would scale it.

    The one in SciPy 1.17 does not scale the eigenvalues back.
    """
    array = _array(A := _copy_by_columns(A))
    exponents = np.frexp(np.maximum(abs(array.real), abs(array.imag)).max((-2, -1)))[1][..., None]
    most = np.finfo(array.dtype).maxexp // 4
    if is_extreme := (excess := exponents - exponents.clip(-most, most)).any():
        _shift(array, -excess[..., None])
    _eig(values, V, A)
    if is_extreme:
        _shift(_array(values), excess)


def _eig(values: Tensor, V: Tensor | None, A: Tensor) -> None:
    n = A.shape[-1]
    leading = "N", "N" if V is None else "V", n, A, n
    if A.is_complex():
        vectors, work = A if V is None else V, (_work(A), _work(A.real, 2 * n))
        _iterate("geev", A, [values, vectors], *leading, values, _IGNORED, 1, vectors, n, *work)
        return
    real, imag, packed = A.new_empty(values.shape), A.new_empty(values.shape), A.new_empty(A.shape)
    _iterate("geev", A, [real, packed], *leading, real, imag, _IGNORED, 1, packed, n, _work(A))
    values.real.copy_(real)
    values.imag.copy_(imag)
    if V is not None:  # a conjugate pair has its real part in one column, and the rest in the next
        columns, side, result = _array(packed), _array(imag)[..., None], _array(V).mT
        result.real = np.where(side < 0, np.roll(columns, 1, -2), columns)
        result.imag = np.where(side > 0, np.roll(columns, -1, -2), np.where(side < 0, -columns, 0))


def _svd(S: Tensor, A: Tensor, job: str, *bases: Tensor) -> None:
    (m, n), k, A = A.shape[-2:], S.shape[-1], _copy_by_columns(A)
    where = (bases[0], m, bases[1], bases[1].shape[-2]) if bases else (_IGNORED, 1) * 2
    reals = k * max(5 * k + 7, 2 * (m + n) + 1) if bases else 7 * k  # as ``cgesdd`` documents
    work = _work(A), *[_work(S, reals)] * A.is_complex(), Work(_INT, 8 * k)
    _iterate("gesdd", A, [S, *bases], job, m, n, A, m, S, *where, *work)


KERNELS: dict[str, Callable[..., None]] = {
    "solve_triangular": solve_triangular,
    "cholesky": cholesky,
    "lu": lu,
    "lu_solve": lu_solve,
    "ldl": ldl,
    "ldl_solve": ldl_solve,
    "geqrf": geqrf,
    "householder_product": householder_product,
    "eigh": eigh,
    "eigvalsh": eigvalsh,
    "eig": eig,
    "eigvals": lambda values, A: eig(values, None, A),
    "svd": lambda U, S, Vh, A, full: _svd(S, A, "SA"[full], U, Vh),
    "svdvals": lambda S, A: _svd(S, A, "N"),
}
