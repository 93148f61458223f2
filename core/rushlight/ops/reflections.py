"""The library operators behind QR, which keep an orthogonal matrix as Householder reflections."""

from __future__ import annotations

from rushlight.ops._library import library_operator
from rushlight.ops._matrices import (
    by_columns,
    check_matrices,
    identity,
    matrices,
    vectors,
    without_gradient,
)
from rushlight.ops.linear_systems import solve_triangular
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor


@library_operator(
    "geqrf(Tensor self) -> (Tensor packed, Tensor tau)", derivative=without_gradient("geqrf")
)
def geqrf(self: Tensor) -> tuple[TensorImpl, ...]:
    """``R`` above the reflections' vectors, and their scales, as by LAPACK's ``geqrf``."""
    check_matrices("prims.geqrf", self)
    shape = self._impl.shape[-2:]
    return matrices(self, *shape), vectors(self, (min(shape),), self.dtype)


def reflect(packed: Tensor, tau: Tensor, x: Tensor, adjoint: bool = False) -> Tensor:
    """``Q @ x``, or ``Q.mH @ x``, with all the reflections at once.

    ``Q = I - V T Vᴴ``, where ``T⁻¹`` has ``1 / tau`` on its diagonal and ``Vᴴ V`` above it.
    """
    count, scales = tau.shape[-1], tau.unsqueeze(-1)
    V = packed[..., :count].tril(-1) + identity(packed, packed.shape[-2], count)
    scaled = (scales.conj() if adjoint else scales) * V.mH  # so that a zero tau divides nothing
    return x - V @ solve_triangular(scaled @ V, scaled @ x, not adjoint, True)


def _reflect_identity(self: Tensor, tau: Tensor) -> Tensor:
    return by_columns(reflect(self, tau, identity(self, *self.shape[-2:])))


def check_reflections(name: str, packed: Tensor, tau: Tensor) -> None:
    check_matrices(name, packed, tau)
    if (
        not tau.ndim
        or tau.shape[:-1] != packed.shape[:-2]
        or tau.shape[-1] > min(packed.shape[-2:])
    ):
        raise RuntimeError(
            f"{name}: tau, of shape {tau._impl.shape}, must have at most one scale for each "
            f"reflection in shape {packed._impl.shape}"
        )


@library_operator(
    "householder_product(Tensor self, Tensor tau) -> Tensor",
    derivative=None,
    decomposition=_reflect_identity,
    on_empty=_reflect_identity,
)
def householder_product(self: Tensor, tau: Tensor) -> TensorImpl:
    """The leading columns of the product of the reflections, as by LAPACK's ``orgqr``."""
    check_reflections("householder_product", self, tau)
    if self.shape[-2] < self.shape[-1]:
        raise RuntimeError(f"householder_product: {self._impl} has fewer rows than columns")
    return matrices(self, *self.shape[-2:])
