"""The names that linear algebra has outside ``rushlight.linalg``, which each loads and calls."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight import return_types
from rushlight.dispatch import autocast
from rushlight.ops import reflections
from rushlight.ops._declare import composite, function
from rushlight.ops._forms import write_out
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, method


def linalg(part: str = "") -> Any:
    """The package, or a module of it. It lies above the operators, and loads on first use."""
    return importlib.import_module(f"rushlight.linalg{part}")


@composite("cholesky(Tensor self, bool upper=False) -> Tensor")
def cholesky(self: Tensor, upper: bool) -> Any:
    """``linalg.cholesky``."""
    return linalg().cholesky(self, upper=upper)


@composite("cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor")
def cholesky_solve(self: Tensor, input2: Tensor, upper: bool) -> Any:
    """``X`` such that ``A @ X = self``, where ``input2`` is the Cholesky factor of ``A``."""
    return linalg("._symmetric").cholesky_solve(self, input2, upper)


@composite("cholesky_inverse(Tensor self, bool upper=False) -> Tensor")
def cholesky_inverse(self: Tensor, upper: bool) -> Any:
    """The inverse of the matrix that has this Cholesky factor."""
    return linalg("._symmetric").cholesky_inverse(self, upper)


@composite("det(Tensor self) -> Tensor")
def det(self: Tensor) -> Any:
    """``linalg.det``."""
    return linalg().det(self)


@composite("slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)")
def slogdet(self: Tensor) -> Any:
    """``linalg.slogdet``."""
    return return_types.slogdet(linalg().slogdet(self))


@composite("logdet(Tensor self) -> Tensor")
def logdet(self: Tensor) -> Any:
    """The logarithm of the determinant; NaN if that is real and negative."""
    sign, size = linalg().slogdet(self)
    return sign.log() + size if self.is_complex() else size.where(sign != -1, float("nan"))


@composite("inverse(Tensor self) -> Tensor")
def inverse(self: Tensor) -> Any:
    """``linalg.inv``."""
    return linalg().inv(self)


@composite("pinverse(Tensor self, float rcond=1e-15) -> Tensor")
def pinverse(self: Tensor, rcond: float) -> Any:
    """``linalg.pinv``."""
    return linalg().pinv(self, rcond)


@composite("matrix_exp(Tensor self) -> Tensor")
def matrix_exp(self: Tensor) -> Any:
    """``linalg.matrix_exp``."""
    return linalg().matrix_exp(self)


@composite("matrix_power(Tensor self, int n) -> Tensor")
def matrix_power(self: Tensor, n: int) -> Any:
    """``linalg.matrix_power``."""
    return linalg().matrix_power(self, n)


@composite(
    "svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)"
)
def svd(self: Tensor, some: bool, compute_uv: bool) -> Any:
    """``linalg.svd``, with ``V`` in place of ``Vh``. Without ``compute_uv``, the bases are zero."""
    if compute_uv:
        U, S, Vh = linalg().svd(self, not some)
        return return_types.svd((U, S, Vh.mH))
    S = linalg().svdvals(self)
    U, V = (self.new_zeros(*S.shape[:-1], size, size) for size in self.shape[-2:])
    return return_types.svd((U, S, V))


@composite("qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)")
def qr(self: Tensor, some: bool) -> Any:
    """``linalg.qr``: reduced if ``some``, and else complete."""
    return return_types.qr(linalg().qr(self, "reduced" if some else "complete"))


@composite("geqrf(Tensor self) -> (Tensor a, Tensor tau)")
def geqrf(self: Tensor) -> Any:
    """QR as LAPACK packs it: ``R`` above the vectors of the reflections, and their scales."""
    return return_types.geqrf(reflections.geqrf(self))


@composite("orgqr(Tensor self, Tensor input2) -> Tensor")
def orgqr(self: Tensor, input2: Tensor) -> Tensor:
    """``linalg.householder_product``."""
    return reflections.householder_product(self, input2)


@composite(
    "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False)"
    " -> Tensor"
)
def ormqr(self: Tensor, input2: Tensor, input3: Tensor, left: bool, transpose: bool) -> Any:
    """``input3`` multiplied by the ``Q``, or the ``Q.mH``, that ``geqrf``'s results stand for."""
    return linalg("._orthogonal").ormqr(self, input2, input3, left, transpose)


@function
@method
@autocast.applied_to
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False, out: Any = None) -> Any:
    """``linalg.lu_factor``; or with ``get_infos``, ``linalg.lu_factor_ex``."""
    if out is not None:
        return write_out("lu", out, lu, A, pivot, get_infos)
    return tuple((linalg().lu_factor_ex if get_infos else linalg().lu_factor)(A, pivot=pivot))


@composite("lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor")
def lu_solve(self: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Any:
    """``linalg.lu_solve``, with the right-hand side first."""
    return linalg().lu_solve(LU_data, LU_pivots, self)


@composite(
    "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True)"
    " -> (Tensor P, Tensor L, Tensor U)"
)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> Any:
    """The three matrices that ``lu_factor``'s results stand for. Those not asked for are empty."""
    return linalg("._systems").lu_unpack(LU_data, LU_pivots, unpack_data, unpack_pivots)


@composite(
    "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False,"
    " bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)"
)
def triangular_solve(
    self: Tensor, A: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> Any:
    """``linalg.solve_triangular``, with the right-hand side first; and a copy of ``A``."""
    solution = linalg().solve_triangular(
        A.mT if transpose else A, self, upper=upper != transpose, unitriangular=unitriangular
    )
    copy = A.expand(*solution.shape[:-1], -1).contiguous().clone()
    return return_types.triangular_solve((solution, copy))


@composite(
    "nuclear_norm(Tensor self, int[2]? dim=None, bool keepdim=False) -> Tensor", variants="function"
)
def nuclear_norm(self: Tensor, dim: Shape | None, keepdim: bool) -> Any:
    """The sum of the singular values, of a matrix or over two dimensions."""
    return linalg().norm(self, "nuc", dim, keepdim)


@composite(
    "frobenius_norm(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", variants="function"
)
def frobenius_norm(self: Tensor, dim: Shape, keepdim: bool) -> Any:
    """The 2-norm of the elements over one or two dimensions."""
    return self.norm("fro", dim, keepdim)


@function
def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Any:
    """``linalg.multi_dot``, of one or more matrices."""
    if not matrices or any(matrix.ndim != 2 for matrix in matrices):
        raise RuntimeError("chain_matmul: expected one or more tensors of 2 dimensions")
    if len(matrices) > 1:
        return linalg().multi_dot(matrices, out=out)
    return matrices[0].clone() if out is None else write_out("clone", out, Tensor.clone, *matrices)
