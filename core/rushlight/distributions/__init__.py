"""Probability distributions: drawing from them, and their densities, moments and divergences."""

import sys as _sys

from rushlight.compat import _placeholders
from rushlight.distributions import constraints, kl, transforms, utils
from rushlight.distributions._composed import (
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
)
from rushlight.distributions._continuous import (
    Cauchy,
    Exponential,
    Gumbel,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
)
from rushlight.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from rushlight.distributions._gamma import Beta, Chi2, Dirichlet, Gamma, StudentT
from rushlight.distributions._multivariate import (
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from rushlight.distributions._relaxed import RelaxedBernoulli
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.kl import kl_divergence, register_kl
from rushlight.distributions.transforms import *  # noqa: F403

__all__ = [
    *("Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet"),
    *("Distribution", "Exponential", "Gamma", "Gumbel", "Independent", "Laplace", "LogNormal"),
    *("MixtureSameFamily", "Multinomial", "NegativeBinomial", "Normal", "OneHotCategorical"),
    *("OneHotCategoricalStraightThrough", "Poisson", "StudentT", "TransformedDistribution"),
    *("Uniform", "constraints", "kl", "kl_divergence", "register_kl", "transforms", "utils"),
    *("LowRankMultivariateNormal", "MultivariateNormal", "RelaxedBernoulli", "Wishart"),
    *transforms.__all__,
]

# PyTorch has a module for each class, and programs import from those. Each is a family's here.
_FAMILIES = {
    "_composed": "independent mixture_same_family transformed_distribution",
    "_continuous": "cauchy exponential gumbel laplace log_normal normal uniform",
    "_discrete": (
        "bernoulli binomial categorical multinomial negative_binomial one_hot_categorical poisson"
    ),
    "_gamma": "beta chi2 dirichlet gamma studentT",
    "_multivariate": "lowrank_multivariate_normal multivariate_normal wishart",
    "_relaxed": "relaxed_bernoulli",
}
for _family, _names in _FAMILIES.items():
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = globals()[_family]


def __getattr__(name: str) -> object:
    return _placeholders.submodule(__name__, name)
