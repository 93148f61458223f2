"""The gamma distribution, and those that are made of gamma draws."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._sampling import log_gamma
from rushlight.distributions.distribution import _Builtin, _Shape
from rushlight.distributions.utils import broadcast_all


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the beta function, of the entries along the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(_Builtin):
    """Has a density in proportion to ``x ** (concentration - 1) * exp(-rate * x)``."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._build(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        shape = self.concentration.expand(self._extended_shape(sample_shape))
        dtype = rushlight.promote_types(shape.dtype, self.rate.dtype)
        drawn = (log_gamma(shape).exp() / self.rate).to(dtype)
        return drawn.clamp(min=rushlight.finfo(dtype).tiny)  # where log_prob is finite

    def log_prob(self, value: Tensor | float) -> Tensor:
        a, rate = self.concentration, self.rate
        x = self._checked(rushlight.as_tensor(value, dtype=rate.dtype, device=rate.device))
        return a * rate.log() + (a - 1).xlogy(x) - rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() + (1 - a) * a.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of ``df`` standard normal draws."""

    arg_constraints = {"df": constraints.positive}
    _batched = ("concentration", "rate")

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class Dirichlet(_Builtin):
    """Vectors of probabilities, whose mean is in proportion to ``concentration``."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: the concentration needs a dimension, got a 0-dim tensor")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        a = self.concentration
        excess = (a - 1).clamp(min=0)
        # With all below 1, the density is unbounded at every corner. The first one stands for them.
        corner = (rushlight.arange(a.shape[-1], device=a.device) == 0).to(a.dtype)
        weights = corner.where((a < 1).all(-1, keepdim=True), excess)
        return weights / weights.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (self._total - self.concentration) / (self._total * (self._total + 1))

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        shape = self.concentration.expand(self._extended_shape(sample_shape))
        drawn, limits = log_gamma(shape).softmax(-1), rushlight.finfo(shape.dtype)
        return drawn.to(shape.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        a = self.concentration
        return (a - 1).xlogy(self._checked(value)).sum(-1) - log_beta(a)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return log_beta(a) - ((a - 1) * self._mean_log()).sum(-1)


class Beta(_Builtin):
    """A probability, with the mean ``concentration1 / (concentration1 + concentration0)``."""

    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True
    _batched = ("_dirichlet",)

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        pairs = rushlight.stack(broadcast_all(concentration1, concentration0), -1)
        self._dirichlet = Dirichlet(pairs, validate_args=False)
        super().__init__(pairs.shape[:-1], (), validate_args)

    @property
    def concentration1(self) -> Tensor:
        return self._dirichlet.concentration[..., 0]

    @property
    def concentration0(self) -> Tensor:
        return self._dirichlet.concentration[..., 1]

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(rushlight.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(_Builtin):
    """Like a normal distribution, with tails that are the heavier the smaller ``df`` is."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._build(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        df = self.df.where(self.df > 2, 3)  # so that no gradient meets a division by zero
        finite = self.scale.square() * df / (df - 2)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * rushlight.randn_like(precision) * precision.rsqrt()

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return (
            (self.scale * (math.pi * self.df).sqrt()).log() + half.lgamma() - (half + 0.5).lgamma()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_normalizer()
