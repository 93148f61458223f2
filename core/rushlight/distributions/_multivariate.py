"""The normal distribution of vectors."""

from __future__ import annotations

import math

import numpy as np

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.distribution import _Builtin, _Shape
from rushlight.distributions.utils import lazy_property
from rushlight.linalg import solve_triangular


def _factor(name: str, matrix: Tensor) -> Tensor:
    """The lower triangle whose product with its transpose is the matrix. NumPy finds it."""
    if matrix.requires_grad and rushlight.is_grad_enabled():
        raise NotImplementedError(f"MultivariateNormal: {name} has no gradient; pass scale_tril")
    if matrix.is_meta:
        return rushlight.empty_like(matrix)
    try:
        factor = np.linalg.cholesky(matrix.numpy(force=True).astype(np.float64))
    except np.linalg.LinAlgError:
        raise ValueError(f"MultivariateNormal: {name} is not positive definite") from None
    return matrix.new_tensor(factor)


def _inverted(lower: Tensor) -> Tensor:
    identity = rushlight.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return solve_triangular(lower, identity, upper=False)


class MultivariateNormal(_Builtin):
    """Is given its covariance, the inverse of that, or its lower-triangular square root."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support, has_rsample = constraints.real_vector, True
    _unbatched = ("_unbroadcasted_scale_tril",)

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        pairs = zip(
            list(self.arg_constraints)[1:],
            (covariance_matrix, precision_matrix, scale_tril),
            strict=True,
        )
        given = {name: matrix for name, matrix in pairs if matrix is not None}
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal: pass exactly one of covariance_matrix, precision_matrix "
                "and scale_tril"
            )
        ((name, matrix),), event = given.items(), loc.shape[-1:]
        if not event or matrix.shape[-2:] != (*event, *event):
            raise ValueError(
                f"MultivariateNormal: {name}, of shape {tuple(matrix.shape)}, does not suit a loc "
                f"of shape {tuple(loc.shape)}"
            )
        batch = rushlight.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand(*batch, -1), matrix.expand(*batch, -1, -1)
        super().__init__(batch, event, validate_args)
        if covariance_matrix is not None:
            matrix = _factor(name, matrix)
        elif precision_matrix is not None:  # reversed, its factor is the transposed inverse of ours
            matrix = _inverted(_factor(name, matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = _inverted(self.scale_tril)
        return inverse.mT @ inverse

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def _log_normalizer(self) -> Tensor:
        stretch = self.scale_tril.diagonal(0, -2, -1).log().sum(-1)
        return stretch + self.loc.size(-1) * math.log(math.tau) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        offset = (self._checked(value) - self.loc).unsqueeze(-1)
        noise = solve_triangular(self._unbroadcasted_scale_tril, offset, upper=False)
        return -noise.square().sum((-2, -1)) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() + self.loc.size(-1) / 2
