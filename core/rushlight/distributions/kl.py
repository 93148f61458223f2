"""Kullback-Leibler divergences, by the pair of classes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import rushlight
from rushlight import Tensor
from rushlight.distributions._composed import Independent, TransformedDistribution
from rushlight.distributions._continuous import (
    EULER,
    Cauchy,
    Exponential,
    Gumbel,
    Laplace,
    Normal,
    Uniform,
)
from rushlight.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    OneHotCategorical,
    Poisson,
    weighted,
)
from rushlight.distributions._gamma import Beta, Dirichlet, Gamma, log_beta
from rushlight.distributions._multivariate import (
    LowRankMultivariateNormal,
    MultivariateNormal,
    _Gaussian,
)
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.utils import _sum_rightmost
from rushlight.ops.rectifiers import log_sigmoid

__all__ = ["kl_divergence", "register_kl"]

_Formula = TypeVar("_Formula", bound=Callable[..., Any])
_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}
_chosen: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Formula], _Formula]:
    """Decorate a function of ``p`` and ``q``, to serve those classes and their subclasses."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl: expected two classes, got {type_p!r} and {type_q!r}")

    def register(formula: _Formula) -> _Formula:
        _KL_REGISTRY[type_p, type_q] = formula
        _chosen.clear()
        return formula

    return register


def _choose(p: type, q: type) -> Callable[[Any, Any], Tensor]:
    ranked = {
        (p.__mro__.index(left), q.__mro__.index(right)): formula
        for (left, right), formula in _KL_REGISTRY.items()
        if left in p.__mro__ and right in q.__mro__
    }
    pair = f"{p.__name__} and {q.__name__}"
    if not ranked:
        raise NotImplementedError(f"kl_divergence: no formula for {pair}; see register_kl")
    formula = ranked[min(ranked)]
    if formula is not ranked[min(ranked, key=lambda ranks: ranks[::-1])]:
        message = f"kl_divergence: two formulas suit {pair}; register one for exactly those"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return formula


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of ``log p(x) - log q(x)`` under ``p``, by the most specific formula."""
    pair = type(p), type(q)
    if pair not in _chosen:
        _chosen[pair] = _choose(*pair)
    return _chosen[pair](p, q)


def _for_each(firsts: Iterable[type], *seconds: type) -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        for first in firsts:
            for second in seconds:
                register_kl(first, second)(formula)
        return formula

    return register


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """``p * log(p / q)``. Logits are clamped, so an impossible outcome shows only in ``q``."""
    return (p * log_ratio.where(p != 0, 0)).where((q != 0) | (p == 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _classes(p: Categorical, q: Categorical) -> Tensor:
    possible = q.probs if q._given == "probs" else q.logits != -math.inf
    return _terms(p.probs, possible, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trial(p: Bernoulli | Binomial, q: Bernoulli | Binomial) -> Tensor:
    # A large logit rounds its probability to 1, though the other outcome is still possible.
    if q._given == "probs":
        can_win, can_lose = q.probs != 0, q.probs != 1
    else:
        can_win, can_lose = q.logits != -math.inf, q.logits != math.inf
    wins = _terms(p.probs, can_win, log_sigmoid(p.logits) - log_sigmoid(q.logits))
    return wins + _terms(1 - p.probs, can_lose, log_sigmoid(-p.logits) - log_sigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: q must not have more trials than p")
    return weighted(p.total_count, _trial(p, q)).where(p.total_count == q.total_count, math.inf)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, offset = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + offset.square() - 1) / 2 - ratio.log()


@_for_each([Beta, Exponential, Gamma, Gumbel, Laplace, Uniform], Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return p.variance / (2 * q.variance) - q.log_prob(p.mean) - p.entropy()


@_for_each([Laplace, Normal], Laplace)
def _to_laplace(p: Laplace | Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    if isinstance(p, Laplace):
        distance = z.abs() + (-z.abs()).exp()
    else:
        distance = z * (z / math.sqrt(2)).erf() + math.sqrt(2 / math.pi) * (-z * z / 2).exp()
    return distance * p.scale / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


#: The logarithm of the mean of ``exp(-t * x)``.
_LOG_TRANSFORMS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Exponential: lambda p, t: -(t / p.rate).log1p(),
    Gamma: lambda p, t: -p.concentration * (t / p.rate).log1p(),
    Gumbel: lambda p, t: (1 + t * p.scale).lgamma() - t * p.loc,
    Normal: lambda p, t: (t * p.scale).square() / 2 - t * p.loc,
    Uniform: lambda p, t: (-(t * (p.low - p.high)).expm1() / t).log() - p.entropy() - t * p.low,
}
#: The mean of ``log(x)``.
_MEAN_LOGS: dict[type, Callable[[Any], Tensor]] = {
    Beta: lambda p: p._dirichlet._mean_log()[..., 0],
    Exponential: lambda p: -EULER - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Uniform: lambda p: _mean_log_between(p.low, p.high),
}


def _entry(table: dict[type, _Formula], p: Distribution) -> _Formula:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)


def _unless_negative(p: Distribution, divergence: Tensor) -> Tensor:
    return divergence.where(p.low >= 0, math.inf) if isinstance(p, Uniform) else divergence


@_for_each(_LOG_TRANSFORMS, Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (q.loc / q.scale + _entry(_LOG_TRANSFORMS, p)(p, 1 / q.scale)).exp()
    return (p.mean - q.loc) / q.scale + tail + q.scale.log() - p.entropy()


@_for_each([Beta, Uniform], Uniform)
def _to_uniform(p: Beta | Uniform, q: Uniform) -> Tensor:
    is_within = (q.low <= p.support.lower_bound) & (q.high >= p.support.upper_bound)
    return (q.entropy() - p.entropy()).where(is_within, math.inf)


@_for_each([Beta, Exponential, Gamma, Uniform], Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_negative(p, q.rate * p.mean - q.rate.log() - p.entropy())


@_for_each(_MEAN_LOGS, Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    a, rate, mean_log = q.concentration, q.rate, _entry(_MEAN_LOGS, p)(p)
    cross = a.lgamma() - a * rate.log() - (a - 1) * mean_log + rate * p.mean
    return _unless_negative(p, cross - p.entropy())


def _mean_log_between(start: Tensor, end: Tensor) -> Tensor:
    return (end.xlogy(end) - start.xlogy(start)) / (end - start) - 1


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    mean = (a - 1) * _mean_log_between(p.low, p.high)
    mean = mean + (b - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    divergence = log_beta(q._dirichlet.concentration) - mean - p.entropy()
    return divergence.where((p.low >= 0) & (p.high <= 1), math.inf)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@_for_each([Gumbel, Laplace, Normal], Beta, Exponential, Gamma, Uniform)
@_for_each([Exponential, Gamma], Beta, Uniform)
@_for_each([Poisson], Bernoulli, Binomial)
def _beyond_support(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(rushlight.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: p and q must reinterpret as many dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: p and q must have equal transforms and events")
    return kl_divergence(p.base_dist, q.base_dist)


_GAUSSIANS = MultivariateNormal, LowRankMultivariateNormal


@_for_each(_GAUSSIANS, *_GAUSSIANS)
def _gaussians(p: _Gaussian, q: _Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: event shapes {p.event_shape} and {q.event_shape} differ")
    offset = q._whitened_size((p.loc - q.loc).unsqueeze(-1))
    return q._log_volume() - p._log_volume() + (p._spread_in(q) + offset - p.loc.size(-1)) / 2
