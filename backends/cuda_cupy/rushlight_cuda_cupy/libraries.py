"""The library operators, by CuPy's wrappers of cuSOLVER and cuFFT.

Each function gets those wrappers and then the operator's arguments, with arrays for tensors, and
returns the results. LDL is omitted, and the core builds the rest of what CuPy lacks.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight import Tensor, plugin
from rushlight_cuda_cupy import devices, driver
from rushlight_cuda_cupy.memory import address

Array: TypeAlias = Any
Shape = tuple[int, ...]

_NORMS = "backward", "ortho", "forward"  # of a forward transform, for each scaling


def _first(xp: Any, flags: Array) -> Array:
    """The place of the first flag that is set, counted from 1; or zero."""
    return xp.where(flags.any(-1), flags.argmax(-1) + 1, 0)


def _attempt(function: Callable[[Array], Any], A: Array) -> Any:
    try:
        return function(A)
    except np.linalg.LinAlgError:
        return None


def solve_triangular(xp: Any, dense: Any, A: Array, B: Array, upper: bool, unit: bool) -> Any:
    return [dense.solve_triangular(A, B, lower=not upper, unit_diagonal=unit)]


def cholesky(xp: Any, dense: Any, A: Array, upper: bool) -> Any:
    """CuPy tells only that some matrix failed. Where it did is then found by bisection."""
    A, size = A.mT if upper else A, A.shape[-1]
    info = np.zeros(A.shape[:-2], np.int32)
    if (L := _attempt(xp.linalg.cholesky, A)) is None:
        L = xp.zeros(A.shape, A.dtype)
        for at in np.ndindex(info.shape):
            good, bad, order = 0, size + 1, size
            while bad - good > 1:
                if (part := _attempt(xp.linalg.cholesky, A[at][:order, :order])) is None:
                    bad = order
                else:
                    good, L[at][:order, :order] = order, part
                order = (good + bad) // 2
            info[at] = bad % (size + 1)
    first_nan = _first(xp, xp.isnan(L.diagonal(0, -2, -1)))
    return L.mT if upper else L, xp.where(first_nan > 0, first_nan, xp.asarray(info))


def lu(xp: Any, dense: Any, A: Array) -> Any:
    LU, pivots = xp.empty(A.shape, A.dtype), xp.empty((*A.shape[:-2], min(A.shape[-2:])), np.int32)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a zero pivot
        for at in np.ndindex(A.shape[:-2]):
            LU[at], pivots[at] = dense.lu_factor(A[at], check_finite=False)
    return LU, pivots + 1, _first(xp, LU.diagonal(0, -2, -1) == 0)


def geqrf(xp: Any, dense: Any, A: Array) -> Any:
    packed, tau = xp.linalg.qr(A, mode="raw")
    return packed.mT, tau


def _iterate(xp: Any, A: Array, function: Callable[[Array], Sequence[Array]]) -> list[Array]:
    """The results of a method that may not converge: NaN where it does not, or ``A`` is not finite.

    CuPy takes a batch by Jacobi's method, and one matrix by another, which is the second try.
    """
    is_bad = ~xp.isfinite(A).all((-2, -1))
    A = xp.where(is_bad[..., None, None], 0, A)
    if (results := _attempt(function, A)) is None:
        results = function(xp.zeros(A.shape, A.dtype))
        for at in np.ndindex(A.shape[:-2]):
            parts = _attempt(function, A[at]) or [np.nan] * len(results)
            for result, part in zip(results, parts, strict=True):
                result[at] = part
    return [xp.where(is_bad[(..., *[None] * (x.ndim - A.ndim + 2))], np.nan, x) for x in results]


def eigh(xp: Any, dense: Any, A: Array) -> Any:
    return _iterate(xp, xp.tril(A), xp.linalg.eigh)


def eigvalsh(xp: Any, dense: Any, A: Array) -> Any:
    return _iterate(xp, xp.tril(A), lambda x: [xp.linalg.eigvalsh(x)])


def eig(xp: Any, dense: Any, A: Array) -> Any:
    return _iterate(xp, A, xp.linalg.eig)


def svd(xp: Any, dense: Any, A: Array, full: bool) -> Any:
    return _iterate(xp, A, lambda x: xp.linalg.svd(x, full_matrices=full))


def svdvals(xp: Any, dense: Any, A: Array) -> Any:
    return _iterate(xp, A, lambda x: [xp.linalg.svd(x, compute_uv=False)])


def fft_c2c(xp: Any, dense: Any, x: Array, dims: Shape, scaling: int, inverse: bool) -> Any:
    if inverse:
        return [xp.fft.ifftn(x, axes=dims, norm=_NORMS[2 - scaling])]
    return [xp.fft.fftn(x, axes=dims, norm=_NORMS[scaling])]


def fft_r2c(xp: Any, dense: Any, x: Array, dims: Shape, scaling: int) -> Any:
    return [xp.fft.rfftn(x, axes=dims, norm=_NORMS[scaling])]


def fft_c2r(xp: Any, dense: Any, x: Array, dims: Shape, scaling: int, length: int) -> Any:
    """cuFFT's result is undefined unless the entries that must be real are, so they are made so."""
    norm = _NORMS[2 - scaling]
    x = xp.moveaxis(xp.fft.ifftn(x, axes=dims[:-1], norm=norm) if dims[1:] else x, dims[-1], -1)
    x = xp.where(2 * xp.arange(x.shape[-1]) % length == 0, x.real, x)
    return [xp.moveaxis(xp.fft.irfft(x, length, norm=norm), -1, dims[-1])]


def _kernel(function: Callable[..., Any]) -> Callable[..., None]:
    arity = function.__code__.co_argcount - 2

    def fill(xp: Any, dense: Any, *given: Any) -> None:
        for result, value in zip(given[:-arity], function(xp, dense, *given[-arity:]), strict=True):
            result[...] = value

    def launch(*given: Any) -> None:
        driver.call_libraries(fill, [_array(x) if isinstance(x, Tensor) else x for x in given])

    return lambda *given: devices.on(given[0].device.index or 0, launch)(*given)


def _array(x: Tensor) -> Array:
    steps = tuple([step * x.itemsize for step in x.stride()])
    nbytes = sum((size - 1) * step for size, step in zip(x.shape, steps, strict=True)) + x.itemsize
    return driver.array(address(x), nbytes, tuple(x.shape), plugin.numpy_dtype(x.dtype), steps)


KERNELS = {
    f"prims.{function.__name__}": _kernel(function)
    for family in (
        (solve_triangular, cholesky, lu, geqrf, eigh, eigvalsh, eig, svd, svdvals),
        (fft_c2c, fft_r2c, fft_c2r),
    )
    for function in family
}
