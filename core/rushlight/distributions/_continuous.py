"""Distributions of real numbers that are one formula of a standard draw."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._composed import TransformedDistribution
from rushlight.distributions.distribution import _Builtin, _Shape
from rushlight.distributions.transforms import ExpTransform

EULER = 0.5772156649015329
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _LocationScale(_Builtin):
    """``loc + scale * z``, for a standard ``z`` whose mode is 0. A subclass describes ``z``."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    _mean = 0.0
    _stddev: float
    _entropy: float

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._build(validate_args, loc=loc, scale=scale)

    def _draw(self, blank: Tensor) -> Tensor:
        raise NotImplementedError

    _log_density = _cdf = _icdf = _draw

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self.loc + self._mean * self.scale if self._mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale if self._stddev == 1 else self._stddev * self.scale

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        blank = self.loc.new_empty(self._extended_shape(sample_shape))
        return self.loc + self.scale * self._draw(blank)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._icdf(value)

    def entropy(self) -> Tensor:
        return self._entropy + self.scale.log()


class Normal(_LocationScale):
    """The Gaussian with mean ``loc`` and standard deviation ``scale``."""

    _stddev, _entropy = 1, 0.5 + _LOG_ROOT_TWO_PI

    def _draw(self, blank: Tensor) -> Tensor:
        return blank.normal_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - _LOG_ROOT_TWO_PI

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 * (z / -math.sqrt(2)).erfc()

    def _icdf(self, p: Tensor) -> Tensor:
        return math.sqrt(2) * (2 * p - 1).erfinv()


class Laplace(_LocationScale):
    """Falls off as ``exp(-|x - loc| / scale)``."""

    _stddev, _entropy = math.sqrt(2), 1 + math.log(2)

    def _draw(self, blank: Tensor) -> Tensor:
        return blank.clone().exponential_() - blank.exponential_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _cdf(self, z: Tensor) -> Tensor:
        tail = 0.5 * z.where(z < 0, -z).exp()
        return tail.where(z < 0, 1 - tail)

    def _icdf(self, p: Tensor) -> Tensor:
        depth = (2 * p.where(p < 0.5, 1 - p)).log()
        return depth.where(p < 0.5, -depth)


class Cauchy(_LocationScale):
    """Has half of its mass within ``scale`` of ``loc``, and no mean."""

    _mean, _stddev, _entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _draw(self, blank: Tensor) -> Tensor:
        return blank.cauchy_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _icdf(self, p: Tensor) -> Tensor:
        return (math.pi * (p - 0.5)).tan()


class Gumbel(_LocationScale):
    """The limit of the greatest of many draws, with its mode at ``loc``."""

    _mean, _stddev, _entropy = EULER, math.pi / math.sqrt(6), 1 + EULER

    def _draw(self, blank: Tensor) -> Tensor:
        return -blank.exponential_().clamp(min=rushlight.finfo(blank.dtype).tiny).log()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class Uniform(_Builtin):
    """Even from ``low`` up to ``high``, which is left out."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._build(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.low * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self.low <= self._checked(value)) & (self.high > value)
        return (-self.entropy()).where(is_inside, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(_Builtin):
    """The wait for an event that comes at a constant ``rate``."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._build(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return rushlight.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class LogNormal(TransformedDistribution):
    """The exponential of ``Normal(loc, scale)``."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    base_dist: Normal

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()
