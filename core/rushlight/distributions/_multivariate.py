"""The normal distribution of vectors, and the distribution of their scatter matrices."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions._gamma import Chi2
from rushlight.distributions.distribution import _Builtin, _Shape
from rushlight.distributions.utils import lazy_property
from rushlight.linalg import cholesky, solve_triangular

_SCALES = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def _identity(like: Tensor) -> Tensor:
    return rushlight.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def log_volume(lower: Tensor) -> Tensor:
    """The logarithm of a triangle's determinant."""
    return lower.diagonal(0, -2, -1).log().sum(-1)


def whitened_size(lower: Tensor, columns: Tensor) -> Tensor:
    """The sum of the squares of ``inv(lower) @ columns``."""
    if lower.ndim == 2 and columns.ndim > 2:  # one system, whose gradient is then one matrix
        side_by_side = columns.movedim(-2, 0)
        solved = solve_triangular(lower, side_by_side.flatten(1), upper=False)
        return solved.reshape(side_by_side.shape).square().sum((0, -1))
    return solve_triangular(lower, columns, upper=False).square().sum((-2, -1))


class _Scaled(_Builtin):
    """Is given a covariance, the inverse of that, or its lower-triangular square root."""

    _unbatched = ("_unbroadcasted_scale_tril",)

    def _given(self, *matrices: Tensor | None) -> tuple[str, Tensor]:
        given = [(name, x) for name, x in zip(_SCALES, matrices, strict=True) if x is not None]
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__}: pass exactly one of {', '.join(_SCALES)}")
        return given[0]

    def _build_scale(
        self, name: str, matrix: Tensor, batch: Size, event: Size, validate_args: bool | None
    ) -> None:
        vars(self)[name] = matrix.expand(*batch, -1, -1)
        _Builtin.__init__(self, batch, event, validate_args)
        if name == "covariance_matrix":
            matrix = cholesky(matrix)
        elif name == "precision_matrix":  # reversed, its factor is the transposed inverse of ours
            inverse = cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = solve_triangular(inverse, _identity(matrix), upper=False)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        lower = self._unbroadcasted_scale_tril
        return (lower @ lower.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._unbroadcasted_scale_tril.cholesky_inverse().expand(*self.batch_shape, -1, -1)


class _Gaussian(_Builtin):
    """A normal distribution of vectors, however it keeps its covariance."""

    support, has_rsample = constraints.real_vector, True
    loc: Tensor

    def _log_volume(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        raise NotImplementedError

    def _whitened_size(self, columns: Tensor) -> Tensor:
        """The trace of ``columns.mT @ precision @ columns``."""
        raise NotImplementedError

    def _spread_in(self, other: _Gaussian) -> Tensor:
        """The trace of this covariance times the other's precision."""
        raise NotImplementedError

    def _precisions(self) -> Tensor:
        """The diagonal of the precision."""
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def _log_normalizer(self) -> Tensor:
        return self._log_volume() + self.loc.size(-1) * math.log(math.tau) / 2

    def log_prob(self, value: Tensor) -> Tensor:
        offset = (self._checked(value) - self.loc).unsqueeze(-1)
        return -self._whitened_size(offset) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self.loc.size(-1) / 2).expand(self.batch_shape)


class MultivariateNormal(_Scaled, _Gaussian):
    """Is given its covariance, the inverse of that, or its lower-triangular square root."""

    arg_constraints = {"loc": constraints.real_vector, **_SCALES}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        if not (event := loc.shape[-1:]) or matrix.shape[-2:] != (*event, *event):
            raise ValueError(
                f"MultivariateNormal: {name}, of shape {tuple(matrix.shape)}, does not suit a loc "
                f"of shape {tuple(loc.shape)}"
            )
        batch = rushlight.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        self._build_scale(name, matrix, batch, event, validate_args)

    def _log_volume(self) -> Tensor:
        return log_volume(self._unbroadcasted_scale_tril)

    def _whitened_size(self, columns: Tensor) -> Tensor:
        return whitened_size(self._unbroadcasted_scale_tril, columns)

    def _precisions(self) -> Tensor:
        return self.precision_matrix.diagonal(0, -2, -1)

    def _spread_in(self, other: _Gaussian) -> Tensor:
        return other._whitened_size(self._unbroadcasted_scale_tril)

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)


class LowRankMultivariateNormal(_Gaussian):
    """The covariance is ``cov_factor @ cov_factor.mT + diag(cov_diag)``.

    Densities factor only a matrix of the rank's size, by Woodbury's identity.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _unbatched = ("_factor", "_diagonal", "_capacitance_tril")

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            shapes = ", ".join(str(tuple(x.shape)) for x in (loc, cov_factor, cov_diag))
            raise ValueError(f"LowRankMultivariateNormal: expected (n), (n, k), (n); got {shapes}")
        batch = rushlight.broadcast_shapes(
            loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1]
        )
        self.loc, self.cov_diag = loc.expand(*batch, -1), cov_diag.expand(*batch, -1)
        self.cov_factor = cov_factor.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._factor, self._diagonal = cov_factor, cov_diag.unsqueeze(-1)
        capacitance = _identity(cov_factor) + cov_factor.mT @ (cov_factor / self._diagonal)
        self._capacitance_tril = cholesky(capacitance)

    def _log_volume(self) -> Tensor:
        return log_volume(self._capacitance_tril) + self._diagonal.log().sum((-2, -1)) / 2

    def _whitened_size(self, columns: Tensor) -> Tensor:
        scaled = columns / self._diagonal
        explained = whitened_size(self._capacitance_tril, self._factor.mT @ scaled)
        return (columns * scaled).sum((-2, -1)) - explained

    def _correction(self) -> Tensor:
        """The precision is the inverse of the diagonal, less the square of this."""
        scaled = (self._factor / self._diagonal).mT
        return solve_triangular(self._capacitance_tril, scaled, upper=False)

    def _precisions(self) -> Tensor:
        return self.cov_diag.reciprocal() - self._correction().square().sum(-2)

    def _spread_in(self, other: _Gaussian) -> Tensor:
        return other._whitened_size(self._factor) + (self.cov_diag * other._precisions()).sum(-1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._factor @ self._factor.mT + self.cov_diag.diag_embed()

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The diagonal is scaled to 1 first, so that no eigenvalue is less."""
        root = self._diagonal.sqrt()
        scaled = self._factor / root
        lower = root * cholesky(scaled @ scaled.mT + _identity(scaled.mT))
        return lower.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        half = self._correction()
        return self.cov_diag.reciprocal().diag_embed() - half.mT @ half

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = self.loc.new_empty(*shape[:-1], 1, self._factor.shape[-1]).normal_()
        own = self.cov_diag.sqrt() * self.loc.new_empty(shape).normal_()
        return self.loc + (shared @ self._factor.mT).squeeze(-2) + own


class Wishart(_Scaled):
    """The sum of the outer products of ``df`` normal vectors, whose mean is zero."""

    support, has_rsample = constraints.positive_definite, True
    df: Tensor

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        if matrix.ndim < 2:
            raise ValueError(f"Wishart: {name} must be a matrix, got shape {tuple(matrix.shape)}")
        df = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        batch = rushlight.broadcast_shapes(df.shape, matrix.shape[:-2])
        self.df = df.expand(batch)
        self._build_scale(name, matrix, batch, matrix.shape[-2:], validate_args)

    @property
    def arg_constraints(self) -> Any:
        return {**_SCALES, "df": constraints.greater_than(self.event_shape[-1] - 1)}

    @property
    def _size(self) -> int:
        return int(self.event_shape[-1])

    def _degrees(self) -> Tensor:
        """Those of each diagonal entry of Bartlett's triangle."""
        return self.df.unsqueeze(-1) - rushlight.arange(self._size, device=self.df.device)

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        factor = self.df - self._size - 1
        return factor.where(factor > 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        spreads = self.covariance_matrix.diagonal(0, -2, -1)
        products = spreads.unsqueeze(-1) * spreads.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        """With ``df`` below the size, rounding often makes a draw singular."""
        lower = self._unbroadcasted_scale_tril
        squares = Chi2(self._degrees().to(lower.dtype), validate_args=False).rsample(sample_shape)
        noise = lower.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1)
        root = lower @ (noise + squares.sqrt().diag_embed())
        return root @ root.mT

    def _log_normalizer(self) -> Tensor:
        volume = log_volume(self._unbroadcasted_scale_tril) + self._size * math.log(2) / 2
        return self.df * volume + (self.df / 2).mvlgamma(self._size)

    def log_prob(self, value: Tensor) -> Tensor:
        root = cholesky(self._checked(value))
        power = (self.df - self._size - 1) * log_volume(root)
        spread = whitened_size(self._unbroadcasted_scale_tril, root)
        return power - spread / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        size, volume = self._size, log_volume(self._unbroadcasted_scale_tril)
        mean_volume = ((self._degrees() / 2).digamma().sum(-1) + size * math.log(2)) / 2 + volume
        return self._log_normalizer() - (self.df - size - 1) * mean_volume + self.df * size / 2
