"""Linear algebra, written in a few library operators that each device takes from its LAPACK.

Every function works on a batch: the dimensions before the last two.
"""

from rushlight.linalg._determinants import det, slogdet
from rushlight.linalg._least_squares import lstsq, matrix_rank, pinv
from rushlight.linalg._norms import cond, matrix_norm, norm, vector_norm
from rushlight.linalg._orthogonal import householder_product, qr
from rushlight.linalg._powers import matrix_exp, matrix_power, vander
from rushlight.linalg._products import cross, diagonal, matmul, multi_dot, vecdot
from rushlight.linalg._spectra import eig, eigh, eigvals, eigvalsh, svd, svdvals
from rushlight.linalg._symmetric import (
    cholesky,
    cholesky_ex,
    ldl_factor,
    ldl_factor_ex,
    ldl_solve,
)
from rushlight.linalg._systems import (
    inv,
    inv_ex,
    lu,
    lu_factor,
    lu_factor_ex,
    lu_solve,
    solve,
    solve_ex,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from rushlight.ops._matrices import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]
