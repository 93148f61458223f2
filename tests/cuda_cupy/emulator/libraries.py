"""NumPy and SciPy in the place of CuPy's array functions, which copy their interface."""

import inspect
import types

import cupy
import cupyx.scipy.linalg
import numpy as np
import scipy.linalg


class Checked:
    """Each name must be one of CuPy's too, and each call must fit the signature there."""

    def __init__(self, ours, theirs):
        self._ours, self._theirs = ours, theirs

    def __getattr__(self, name):
        return Checked(getattr(self._ours, name), getattr(self._theirs, name))

    def __call__(self, *args, **kwargs):
        if inspect.isfunction(self._theirs):
            inspect.signature(self._theirs).bind(*args, **kwargs)
        return self._ours(*args, **kwargs)


def _solve_triangular(a, b, lower, unit_diagonal):
    """By BLAS, which unlike SciPy's function takes a singular matrix."""
    solve, x = scipy.linalg.get_blas_funcs("trsm", (a, b)), np.empty_like(b, order="C")
    for at in np.ndindex(a.shape[:-2]):
        x[at] = solve(1, a[at], b[at], lower=lower, diag=unit_diagonal)
    return x


_DENSE = types.SimpleNamespace(lu_factor=scipy.linalg.lu_factor, solve_triangular=_solve_triangular)
MODULES = Checked(np, cupy), Checked(_DENSE, cupyx.scipy.linalg)
