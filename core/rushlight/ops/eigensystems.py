"""The library operators for eigenvalues and singular values.

None raises: the results for a matrix that is not finite, or that does not converge, are NaN.
"""

from __future__ import annotations

from rushlight.autograd._derivative import Wirtinger
from rushlight.ops._library import library_operator
from rushlight.ops._matrices import (
    by_columns,
    check_info,
    check_matrices,
    diagonal,
    identity,
    matrices,
    vectors,
    with_diagonal,
)
from rushlight.ops.linear_systems import lu, solve_factored
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

Gradients = list[Tensor | None]


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """``x[i, j] / (values[j] - values[i])``, and zero on the diagonal."""
    return with_diagonal(x, 0) / with_diagonal(values.unsqueeze(-2) - values.unsqueeze(-1), 1)


def _check_phase(name: str, left: Tensor, right: Tensor | None = None) -> None:
    """Each complex vector has an arbitrary phase, and a loss that depends on it has no gradient."""
    if left.is_complex():
        turns = [diagonal(x.detach()).imag for x in (left, right) if x is not None]
        is_off = sum(turns[1:], turns[0]).abs() > 1e-2 * (1 + turns[0].abs())
        problem = "the loss depends on the phase of a complex vector, which is arbitrary"
        check_info(is_off.any(-1), f"{name} backward", problem)


def _eigh_backward(grads: Gradients, values: Tensor, V: Tensor) -> Tensor | None:
    for_values, for_v = grads
    if for_v is None:
        return None if for_values is None else V * for_values.unsqueeze(-2) @ V.mH
    turned = V.mH @ for_v
    _check_phase("linalg.eigh", turned)
    middle = _over_gaps((turned - turned.mH) / 2, values)
    return V @ (middle if for_values is None else with_diagonal(middle, for_values)) @ V.mH


@library_operator(
    "eigh(Tensor self) -> (Tensor values, Tensor V)",
    derivative=Wirtinger("LinalgEighBackward0", self=_eigh_backward),
)
def eigh(self: Tensor) -> tuple[TensorImpl, ...]:
    """The rising eigenvalues and eigenvectors of a Hermitian matrix, from its lower triangle."""
    check_matrices("prims.eigh", self, square=True)
    size = self.shape[-1]
    return vectors(self, (size,), self.dtype.to_real()), matrices(self, size, size)


def _eig_backward(grads: Gradients, values: Tensor, V: Tensor) -> Tensor | None:
    for_values, for_v = grads
    if for_v is not None:
        turned = V.mH @ for_v
        _check_phase("linalg.eig", turned)
        stretched = V.mH @ V * diagonal(turned).real.unsqueeze(-2)  # each vector keeps length 1
        middle = _over_gaps(turned - stretched, values.conj())
        right = (middle if for_values is None else with_diagonal(middle, for_values)) @ V.mH
    elif for_values is not None:
        right = for_values.unsqueeze(-1) * V.mH
    else:
        return None
    return solve_factored(V, *lu(V.detach())[:2], right, True)


@library_operator(
    "eig(Tensor self) -> (Tensor values, Tensor V)",
    derivative=Wirtinger("LinalgEigBackward0", self=_eig_backward),
)
def eig(self: Tensor) -> tuple[TensorImpl, ...]:
    """The complex eigenvalues, in any order, and eigenvectors of length 1."""
    check_matrices("prims.eig", self, square=True)
    size, dtype = self.shape[-1], self.dtype.to_complex()
    return vectors(self, (size,), dtype), matrices(self, size, size, dtype)


def _tall_svd_backward(
    for_u: Tensor | None,
    for_s: Tensor | None,
    for_v: Tensor | None,
    U: Tensor,
    S: Tensor,
    V: Tensor,
) -> Tensor:
    """The gradient for ``U * S @ V.mH``, where ``V`` is square."""
    across, down = S.unsqueeze(-2), S.unsqueeze(-1)
    if for_u is None and for_v is None:
        assert for_s is not None
        return U * for_s.unsqueeze(-2) @ V.mH
    left, right = [
        V.new_zeros(V.shape) if grad is None else basis.mH @ grad
        for basis, grad in ((U, for_u), (V, for_v))
    ]
    _check_phase("linalg.svd", left, right)
    middle = _over_gaps((left - left.mH) * across + down * (right - right.mH), S * S)
    if U.is_complex() and for_u is not None and for_v is not None:
        middle = with_diagonal(middle, diagonal(left).imag / S * 1j)
    inner = U @ (middle if for_s is None else middle + for_s.diag_embed())
    if for_u is not None and U.shape[-2] > U.shape[-1]:
        inner = inner + (for_u - U @ left) / across
    return inner @ V.mH


def _svd_backward(grads: Gradients, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor | None:
    """The columns that complete a basis are arbitrary, and their gradients count for nothing."""
    if all(grad is None for grad in grads):
        return None
    k, (for_u, for_s, for_vh) = S.shape[-1], grads
    for_u = None if for_u is None else for_u[..., :k]
    for_v = None if for_vh is None else for_vh[..., :k, :].mH
    U, V = U[..., :k], Vh[..., :k, :].mH
    if V.shape[-2] == k:
        return _tall_svd_backward(for_u, for_s, for_v, U, S, V)
    return _tall_svd_backward(for_v, for_s, for_u, V, S, U).mH


def _svd_of_nothing(self: Tensor, full: bool) -> tuple[Tensor, ...]:
    U, S, Vh = _svd_rule(self, full)
    U_, Vh_ = (by_columns(identity(self, *x.shape[-2:]).expand(x.shape).clone()) for x in (U, Vh))
    return U_, self.new_zeros(S.shape, dtype=S.dtype), Vh_


def _svd_rule(self: Tensor, full: bool) -> tuple[TensorImpl, ...]:
    """``U``, the falling singular values, and ``Vh``. With ``full``, both bases are square."""
    check_matrices("prims.svd", self)
    rows, columns = self.shape[-2:]
    k = min(rows, columns)
    return (
        matrices(self, rows, rows if full else k),
        vectors(self, (k,), self.dtype.to_real()),
        matrices(self, columns if full else k, columns),
    )


svd = library_operator(
    "svd(Tensor self, bool full) -> (Tensor U, Tensor S, Tensor Vh)",
    derivative=Wirtinger("LinalgSvdBackward0", self=_svd_backward),
    on_empty=_svd_of_nothing,
)(_svd_rule)


# Values alone are quicker. A gradient needs the vectors, so autograd takes the decompositions.


@library_operator(
    "eigvalsh(Tensor self) -> Tensor", derivative=None, decomposition=lambda self: eigh(self)[0]
)
def eigvalsh(self: Tensor) -> TensorImpl:
    """The values of ``eigh``."""
    check_matrices("prims.eigvalsh", self, square=True)
    return vectors(self, (self.shape[-1],), self.dtype.to_real())


@library_operator(
    "eigvals(Tensor self) -> Tensor", derivative=None, decomposition=lambda self: eig(self)[0]
)
def eigvals(self: Tensor) -> TensorImpl:
    """The values of ``eig``."""
    check_matrices("prims.eigvals", self, square=True)
    return vectors(self, (self.shape[-1],), self.dtype.to_complex())


@library_operator(
    "svdvals(Tensor self) -> Tensor",
    derivative=None,
    decomposition=lambda self: svd(self, False)[1],
)
def svdvals(self: Tensor) -> TensorImpl:
    """The values of ``svd``."""
    return _svd_rule(self, False)[1]
