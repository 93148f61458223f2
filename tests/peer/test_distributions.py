"""Distributions, constraints and transforms beside PyTorch's."""

import functools
import itertools

import numpy as np
import pytest

import rushlight


@pytest.fixture(autouse=True)
def _uncompiled(reference_device):
    """The formulas are the same on any device, and this one has no kernels to compile."""
    with rushlight.device(reference_device):
        yield


# a, b: positive, of shape (3,). p: (2, 3), in (0, 1). r: (2, 3), of either sign.
PLAIN = """
Normal(r, a); Laplace(r, a); Gumbel(r, a); Cauchy(r, a); LogNormal(r, a); Uniform(r, r + a)
Exponential(a); Gamma(a, p); Beta(a, p + 1); Dirichlet(p * a); StudentT(a, r, b); Chi2(a)
Bernoulli(p); Bernoulli(logits=r); Binomial(5, p); Binomial(5, logits=r); Poisson(a)
NegativeBinomial(a, p); Categorical(p); Categorical(logits=r); OneHotCategorical(p)
Multinomial(4, logits=r); Independent(Normal(r, a), 1); Uniform(p / 2, p)
"""
GAUSSIANS = """
MultivariateNormal(r, scale_tril=(p.T @ p).tril()); MultivariateNormal(r, p.T @ p + a.diag())
MultivariateNormal(r, precision_matrix=p.T @ p + a.diag()); LowRankMultivariateNormal(r, p.T, a)
"""
COMPOSED = """
Independent(Bernoulli(p), 0); OneHotCategoricalStraightThrough(logits=r)
MixtureSameFamily(Categorical(p), Normal(r, a)); MixtureSameFamily(Categorical(p), Gamma(p, b))
MixtureSameFamily(Categorical(p[:, 0]), Independent(Normal(r, a), 1))
TransformedDistribution(Normal(r, p), [TanhTransform(cache_size=1), AffineTransform(a, -b)])
TransformedDistribution(Normal(a, b), AffineTransform(r, 2.0, event_dim=1))
TransformedDistribution(Normal(r, a), [SigmoidTransform(), PowerTransform(b), ExpTransform().inv])
TransformedDistribution(Laplace(r, a), ComposeTransform([SoftplusTransform(), ExpTransform().inv]))
TransformedDistribution(Normal(r, a), IndependentTransform(ExpTransform(), 1))
TransformedDistribution(Normal(r, a), [])
Wishart(b[:2] + 4, p.T @ p + a.diag()); Wishart(3.5, precision_matrix=p.T @ p + a.diag())
"""


def listed(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def evaluate(t, expression, seed=0):
    random = np.random.default_rng(seed)
    values = {
        "a": np.array([0.6, 1.7, 4.2]) + seed / 10,
        "b": random.uniform(0.5, 2, 3),
        "p": random.uniform(0.1, 0.9, (2, 3)),
        "r": random.normal(size=(2, 3)),
    }
    leaves = {name: t.tensor(x, requires_grad=True) for name, x in values.items()}
    names = {name: getattr(t.distributions, name) for name in rushlight.distributions.__all__}
    return eval(expression, names | leaves | {"t": t}), list(leaves.values())


def attempt(function, *args):
    try:
        return function(*args)
    except (NotImplementedError, ValueError) as error:
        return type(error)


def assert_same(ours, theirs, what=""):
    if not hasattr(theirs, "detach"):
        assert ours == theirs, what
        return
    assert (str(ours.dtype), tuple(ours.shape)) == (str(theirs.dtype), tuple(theirs.shape)), what
    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-6, atol=1e-9, err_msg=what)


ENTROPIES = "d.entropy()", "d.perplexity()"
QUERIES = """
d.batch_shape; d.event_shape; d.has_rsample; d.has_enumerate_support; d.mean; d.mode; d.variance
d.stddev; d.entropy(); d.perplexity(); d.log_prob(x); d.cdf(x); d.icdf(u); d.enumerate_support()
d.enumerate_support(False); (y := d.sample((2, 1))).shape, str(y.dtype), y.requires_grad
type(d.support).__name__; d.support.event_dim; d.support.is_discrete
list(d.arg_constraints); d.log_prob(x * t.nan); d.log_prob(x.new_ones(7, 7))
"""


@pytest.mark.filterwarnings("ignore:Singular sample")  # PyTorch's Wishart says so of sound ones
@pytest.mark.parametrize("expression", listed(PLAIN) + listed(GAUSSIANS) + listed(COMPOSED))
def test_a_distribution_answers_as_pytorchs(torch, expression):
    torch.manual_seed(0)
    drawn = evaluate(torch, expression)[0].sample((4, 1)).numpy()
    answers = []
    for t in (rushlight, torch):
        (d, leaves), x = evaluate(t, expression), t.tensor(drawn)
        found = {"repr": repr(d)}
        gradients = t.autograd.grad(d.log_prob(x).sum(), leaves, allow_unused=True)
        found |= {f"gradient {index}": each for index, each in enumerate(gradients)}
        for each in (d, d.expand((5, *d.batch_shape))):
            scope = {"t": t, "d": each, "x": x, "u": t.tensor(0.3, dtype=t.float64)}
            found |= {
                f"{query} of {tuple(each.batch_shape)}": attempt(eval, query, scope)
                for query in listed(QUERIES)
                # PyTorch's Multinomial loses its entropy when it is expanded.
                if each is d or "Multinomial" not in expression or query not in ENTROPIES
            }
        answers.append(found)
    assert list(answers[0]) == list(answers[1])
    for query, theirs in answers[1].items():
        assert_same(answers[0][query], theirs, query)


@pytest.mark.parametrize("family", [PLAIN, GAUSSIANS], ids=["plain", "gaussians"])
def test_divergences_and_their_gradients_are_pytorchs(torch, family):
    made = functools.cache(evaluate)
    for first, second in itertools.product(listed(family), repeat=2):
        results, make = [], evaluate if first == second else made  # a backward pass needs its own
        for t in (rushlight, torch):
            (p, leaves), (q, more) = make(t, first), make(t, second, seed=1)
            results.append((attempt(t.distributions.kl_divergence, p, q), leaves + more))
        (ours, our_leaves), (theirs, their_leaves) = results
        if hasattr(theirs, "isinf") and theirs.isinf().all():  # there PyTorch leaves out q's batch
            theirs = theirs.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))
        assert_same(ours, theirs, f"{first}, {second}")
        if first == second and hasattr(theirs, "sum") and theirs.isfinite().all():
            ours.sum().backward()
            theirs.sum().backward()
            for mine, other in zip(our_leaves, their_leaves, strict=True):
                assert_same(mine.grad, other.grad, first)


@pytest.mark.parametrize(
    "expression",
    listed("""
    RelaxedBernoulli(b[0], p).log_prob(1 - p); RelaxedBernoulli(b, logits=r).log_prob(p)
    MultivariateNormal(a, -a.diag()); MultivariateNormal(a)
    MultivariateNormal(a, scale_tril=p.T @ p)
    Normal(0, -1); Normal(r * t.nan, 1); Normal("0", 1); Uniform(1, 1); Bernoulli(); Bernoulli(a)
    Bernoulli(p, r); Categorical(r); Categorical(a[0]); Gamma(0, 1); Dirichlet(a[0]); Poisson(-1)
    Binomial(a, 0.5); Multinomial(a, p); NegativeBinomial(2, 1.0); Independent(Normal(a, b), 2)
    MixtureSameFamily(Categorical(p.T), Normal(a, b)); TransformedDistribution(Normal(a, b), (1,))
    Normal(a, b).log_prob(1.0); Categorical(p).log_prob(t.tensor(3)); ExpTransform(cache_size=2)
    Exponential(a).log_prob(-a); Bernoulli(p).log_prob(p); Binomial(t.arange(3), p).entropy()
    Normal(0, -1, validate_args=False).stddev; Bernoulli(p, validate_args=False).log_prob(p)
    Categorical(logits=r.where(r > 0, -t.inf)).entropy(); Categorical(p * (r > 0)).entropy()
    kl_divergence(Categorical(p), Categorical(p * (r > 0))); Bernoulli(a.detach() * 0 + 0.5).mode
    kl_divergence(Categorical(logits=r.where(r > 0, -t.inf)), Categorical(p))
    kl_divergence(Bernoulli(p), Bernoulli(p.round())); Dirichlet(p).mode
    Poisson(a * 0).log_prob(a * 0)
    Uniform(r, r + 1).log_prob(r + 1); SoftmaxTransform()(r); AbsTransform()(r)
    ExpTransform() == ExpTransform(); AffineTransform(a, b) == AffineTransform(a, a)
    ComposeTransform([ExpTransform(), AffineTransform(a, b, 1)]).log_abs_det_jacobian(r, p)
    repr(ComposeTransform([ExpTransform().inv, TanhTransform()])); repr(Normal(0, 1))
    """),
)
def test_errors_and_edges_are_pytorchs(torch, expression):
    ours, theirs = (attempt(lambda t: evaluate(t, expression)[0], t) for t in (rushlight, torch))
    assert_same(ours, theirs)


def test_constraints_check_as_pytorchs(torch):
    random = np.random.default_rng(0)
    raw = random.normal(size=(3, 3))
    lower = np.tril(abs(raw))
    unit = lower / np.linalg.norm(lower, axis=1, keepdims=True)
    batch = np.stack([raw, raw + raw.T, raw @ raw.T, lower, unit, unit**2, np.eye(3), raw.round()])
    calls = [
        *("interval(-1, 1)", "half_open_interval(0, 1)", "integer_interval(0, 1)", "less_than(0)"),
        *("multinomial(1)", "independent(positive, 2)", "cat([real, positive], -1, [1, 2])"),
        "stack([real, positive, boolean], -1)",
    ]
    ours = vars(rushlight.distributions.constraints)
    fixed = [x for x in ours["__all__"] if isinstance(ours[x], ours["Constraint"])]
    for name in {*fixed, *calls} - {"dependent"}:
        mine, other = (
            eval(name, dict(vars(t.distributions.constraints))) for t in (rushlight, torch)
        )
        # PyTorch judges definiteness only in a batch that is all symmetric.
        values = batch + batch.swapaxes(1, 2) if name.endswith("definite") else batch
        given = rushlight.tensor(values, device="cpu" if "semi" in name else None)  # it takes eigh
        assert_same(mine.check(given), other.check(torch.tensor(values)), name)
        assert (mine.event_dim, mine.is_discrete) == (other.event_dim, other.is_discrete), name
        assert repr(mine) == repr(other)
