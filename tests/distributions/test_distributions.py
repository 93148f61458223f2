"""Distributions against SciPy: densities, moments, draws, and the gradients of draws."""

import copy
import importlib
import math

import numpy as np
import pytest
from scipy import special, stats

import rushlight
from rushlight import distributions as D
from rushlight.distributions import _sampling, constraints


@pytest.fixture(autouse=True)
def _uncompiled(reference_device):
    """The formulas are the same on any device, and this one has no kernels to compile."""
    with rushlight.device(reference_device):
        yield


def double(values, **options):
    return rushlight.tensor(values, dtype=rushlight.float64, **options)


def array(tensor):
    return np.array(tensor.tolist())


CONTINUOUS = [
    ("Normal", (1, 2), stats.norm(1, 2)),
    ("Laplace", (1, 2), stats.laplace(1, 2)),
    ("Gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("Cauchy", (1, 2), stats.cauchy(1, 2)),
    ("Uniform", (1, 3), stats.uniform(1, 2)),
    ("Exponential", (2,), stats.expon(scale=0.5)),
    ("LogNormal", (1, 0.5), stats.lognorm(0.5, scale=math.e)),
    ("Gamma", (0.1, 2), stats.gamma(0.1, scale=0.5)),
    ("Gamma", (40, 2), stats.gamma(40, scale=0.5)),
    ("Chi2", (3,), stats.chi2(3)),
    ("Beta", (0.5, 3), stats.beta(0.5, 3)),
    ("StudentT", (5, 1, 2), stats.t(5, 1, 2)),
]
DISCRETE = [
    ("Bernoulli", (0.3,), stats.bernoulli(0.3)),
    ("Binomial", (7, 0.3), stats.binom(7, 0.3)),
    ("Binomial", (1000, 0.99), stats.binom(1000, 0.99)),
    ("Poisson", (0.4,), stats.poisson(0.4)),
    ("Poisson", (5000,), stats.poisson(5000)),
    ("NegativeBinomial", (2.5, 0.6), stats.nbinom(2.5, 0.4)),
]


@pytest.mark.parametrize(("name", "args", "peer"), CONTINUOUS + DISCRETE)
def test_formulas_and_draws_are_scipys(name, args, peer):
    d, is_discrete = getattr(D, name)(*map(double, args)), hasattr(peer, "pmf")
    points = peer.ppf([0.05, 0.3, 0.5, 0.7, 0.95])
    expected = peer.logpmf(points) if is_discrete else peer.logpdf(points)
    np.testing.assert_allclose(array(d.log_prob(double(points))), expected, rtol=1e-9)
    if name != "Cauchy":
        np.testing.assert_allclose([d.mean.item(), d.variance.item()], peer.stats())
    if not is_discrete:
        assert d.entropy().item() == pytest.approx(peer.entropy())
    drawn = d.sample((3000,))
    assert d.support.check(drawn).all()
    quantiles = peer.cdf(array(drawn))
    if is_discrete:  # spread each atom evenly, which makes the quantiles uniform
        quantiles -= np.random.default_rng(0).uniform(size=3000) * peer.pmf(array(drawn))
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-3


WEIGHTS = [[0.2, 0.0, 0.8], [0.5, 0.25, 0.25]]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda w: D.OneHotCategorical(w), WEIGHTS),
        (lambda w: D.Multinomial(5, logits=w.log()), 5 * np.array(WEIGHTS)),
        (lambda w: D.Dirichlet(w + 1), (np.array(WEIGHTS) + 1) / 4),
        (lambda w: D.MixtureSameFamily(D.Categorical(w), D.Normal(w[0] * 5, 1)), [3.4, 1.5]),
        (lambda w: D.MixtureSameFamily(D.Categorical(w[0]), D.Normal(w * 5, 1)), [3.4, 1.5]),
    ],
)
def test_each_member_of_a_batch_is_drawn_with_its_own_weights(make, expected):
    d = make(double(WEIGHTS))
    np.testing.assert_allclose(array(d.mean), expected)
    error = array(d.sample((40, 100)).mean((0, 1))) - expected
    assert (abs(error) <= 4 * array(d.stddev) / math.sqrt(4000)).all()
    assert d.sample((0,)).shape == (0, *d.mean.shape)


def test_a_gamma_draw_moves_with_its_shape_as_its_quantile_does():
    a = np.array([0.02, 0.3, 1, 1.9, 2.1, 3, 8, 50, 1e4])[:, None]
    q = np.array([1e-5, 0.01, 0.3, 0.5, 0.7, 0.99, 1 - 1e-6])
    logs = [np.log(special.gammaincinv(a * factor, q)) for factor in (1 - 1e-5, 1, 1 + 1e-5)]
    slope = _sampling.log_gamma_slope(double(a), double(logs[1]))
    np.testing.assert_allclose(array(slope), (logs[2] - logs[0]) / (2e-5 * a), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "args"),
    [(name, args) for name, args, _ in CONTINUOUS if name not in ("Cauchy", "Chi2")],
)
def test_the_gradient_of_draws_averages_to_that_of_the_second_moment(name, args):
    leaves = [double([float(x)] * 3000, requires_grad=True) for x in args]
    d = getattr(D, name)(*leaves)
    exact = rushlight.autograd.grad((d.variance + d.mean**2).sum(), leaves, retain_graph=True)
    drawn = rushlight.autograd.grad(d.rsample().square().sum(), leaves)
    for each, wanted in zip(map(array, drawn), map(array, exact), strict=True):
        assert abs(each.mean() - wanted[0]) < 4 * stats.sem(each)


def test_samplers_end_and_stay_in_the_support_at_the_extremes():
    assert D.Binomial(9, double([0, 1])).sample((2,)).tolist() == [[0, 9]] * 2
    assert D.Poisson(0.0).sample() == D.NegativeBinomial(0, 0.5).sample() == 0
    for d in (D.Gamma(1e-4, 1.0), D.Beta(1e-4, 1e-4), D.Dirichlet(rushlight.full((3,), 1e-4))):
        assert d.log_prob(d.sample((50,))).isfinite().all()
    assert D.Gamma(math.nan, 1.0, validate_args=False).sample().isnan()
    with pytest.raises(RuntimeError, match="finite"):
        D.Poisson(math.inf).sample()


def test_float32_draws_follow_the_seed_on_the_cpu():
    with rushlight.device("cpu"):
        for d in (D.Normal(0, 1), D.Categorical(logits=rushlight.zeros(9)), D.Gamma(2, 1)):
            rushlight.manual_seed(1)
            first = d.sample((8,))
            rushlight.manual_seed(1)
            assert (
                first.tolist() == copy.deepcopy(d).sample((8,)).tolist() != d.sample((8,)).tolist()
            )


@pytest.mark.parametrize("family", [D.Normal, D.NegativeBinomial])
def test_shapes_are_known_without_data(family):
    d = family(rushlight.ones(2, device="meta"), 0.5)
    assert d.log_prob(d.expand((3, 2)).sample((4,))).shape == (4, 3, 2)


def test_validation_names_the_parameter_and_can_be_turned_off():
    with pytest.raises(ValueError, match=r"Normal: the parameter scale.*GreaterThan"):
        D.Normal(0, -1)
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Categorical(double([1, 1])).log_prob(double(0.5)).item() == math.log(0.5)
    finally:
        D.Distribution.set_default_validate_args(True)


def test_a_subclass_gets_the_most_specific_divergence_and_must_expand_its_own_state():
    class Unit(D.Normal):
        def __init__(self, loc):
            super().__init__(loc, 1)

    assert D.kl_divergence(Unit(0), Unit(2)) == 2
    D.register_kl(Unit, D.Normal)(lambda p, q: "left")
    assert D.kl_divergence(Unit(0), Unit(2)) == "left"
    D.register_kl(D.Normal, Unit)(lambda p, q: "right")
    with pytest.warns(RuntimeWarning, match="two formulas"):
        assert D.kl_divergence(Unit(0), Unit(2)) == "left"
    with pytest.raises(NotImplementedError, match="Normal and Poisson"):
        D.kl_divergence(D.Normal(0, 1), D.Poisson(1.0))
    with pytest.raises(NotImplementedError, match="expand"):
        Unit(0).expand((2,))


def test_a_cached_transform_inverts_what_would_round_away():
    d = D.TransformedDistribution(D.Normal(30.0, 1.0), D.TanhTransform(cache_size=1))
    drawn = d.rsample()
    assert drawn == 1 and d.log_prob(drawn).isfinite()


def test_pytorchs_module_paths_import():
    assert importlib.import_module("rushlight.distributions.normal").Normal is D.Normal
    assert D.categorical.Categorical is D.Categorical
    assert constraints.is_dependent(D.Uniform.support)


def test_multivariate_normal_draws_have_their_covariance():
    covariance = [[2.0, -0.8], [-0.8, 0.5]]
    drawn = array(D.MultivariateNormal(double([1, 2]), double(covariance)).sample((4000,)))
    np.testing.assert_allclose(drawn.mean(0), [1, 2], atol=0.1)
    np.testing.assert_allclose(np.cov(drawn.T), covariance, rtol=0.1)


def test_draws_of_low_rank_and_of_scatter_have_their_moments():
    normal = D.LowRankMultivariateNormal(double([1, 2]), double([[1], [2]]), double([1, 0.5]))
    np.testing.assert_allclose(np.cov(array(normal.sample((4000,))).T), [[2, 2], [2, 4.5]], 0.1)
    drawn = array(D.Wishart(3.5, normal.covariance_matrix).sample((4000,)))
    expected = stats.wishart(3.5, [[2, 2], [2, 4.5]])
    np.testing.assert_allclose(drawn.mean(0), expected.mean(), rtol=0.1)
    np.testing.assert_allclose(drawn.var(0), expected.var(), rtol=0.2)


def test_a_relaxed_coin_is_logistic_in_its_log_odds():
    drawn = array(D.RelaxedBernoulli(double(2.0), logits=double(1.0)).sample((2000,)))
    assert stats.kstest(special.logit(drawn), stats.logistic(0.5, 0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "parameters", "mean"),
    [("poisson", [3], 3), ("binomial", [8, 0.25], 2), ("_standard_gamma", [2], 2)],
)
def test_a_sampler_draws_from_the_generator_that_it_is_given(name, parameters, mean):
    operands, state = [double([x] * 2000) for x in parameters], rushlight.get_rng_state()
    first, second = (getattr(rushlight, name)(*operands, rushlight.Generator()) for _ in range(2))
    assert first.equal(second) and rushlight.get_rng_state().equal(state)
    assert abs(first.mean() - mean) < 0.15
