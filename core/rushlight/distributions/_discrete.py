"""Distributions of counts and of classes. Most take either ``probs`` or ``logits``."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import _sampling, constraints
from rushlight.distributions.distribution import _Builtin, _Shape
from rushlight.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from rushlight.ops.rectifiers import log_sigmoid

_Parameter = Tensor | float | None


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which a weight of zero cancels an infinite logarithm."""
    return weight * logarithm.where((weight != 0) | logarithm.isfinite(), 0)


def _log_factorial(count: Tensor) -> Tensor:
    return (count + 1).lgamma()


class _Chances(_Builtin):
    """Is given ``probs`` or ``logits``, and computes the other when it is asked for."""

    _is_binary = True
    _unbatched: tuple[str, ...] = ("_given",)

    def _choose(self, probs: Any, logits: Any) -> dict[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: pass exactly one of probs and logits")
        self._given = "logits" if probs is None else "probs"
        return {self._given: logits if probs is None else probs}

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self._param, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self._param, self._is_binary)

    @property
    def _param(self) -> Tensor:
        given: Tensor = vars(self)[self._given]
        return given

    @property
    def param_shape(self) -> Size:
        return self._param.shape

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        shaped = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return shaped.expand(self._extended_shape((len(values),))) if expand else shaped


class _Trials(_Chances):
    """Is about trials that succeed with probability ``probs``, whose log-odds are ``logits``."""

    def __init__(
        self, probs: _Parameter = None, logits: _Parameter = None, validate_args: bool | None = None
    ) -> None:
        self._build(validate_args, **self._choose(probs, logits))

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Of one sequence of outcomes."""
        logits = self.logits
        return weighted(successes, log_sigmoid(logits)) + weighted(failures, log_sigmoid(-logits))

    def _count_to(self, last: int, expand: bool) -> Tensor:
        like = self._param
        return self._enumerated(
            rushlight.arange(last + 1, dtype=like.dtype, device=like.device), expand
        )


class Bernoulli(_Trials):
    """1 with the probability ``probs``, and else 0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self.probs.detach().round().where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._count_to(1, expand)


class _Counted(_Trials):
    total_count: Tensor

    def _count(
        self, total_count: Tensor | float, probs: Any, logits: Any, validate_args: bool | None
    ) -> None:
        self._build(validate_args, **self._choose(probs, logits), total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)


class Binomial(_Counted):
    """The number of successes in ``total_count`` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Bernoulli.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: _Parameter = None,
        logits: _Parameter = None,
        validate_args: bool | None = None,
    ) -> None:
        self._count(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return _sampling.binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        n, k = self.total_count, self._checked(value)
        ways = _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)
        return ways + self._log_chance(k, n - k)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -weighted(logs.exp(), logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        last = int(self.total_count.max())
        if (self.total_count != last).any():
            raise NotImplementedError("Binomial: listing the values needs one total_count for all")
        return self._count_to(last, expand)


class NegativeBinomial(_Counted):
    """The number of successes before ``total_count`` failures."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: _Parameter = None,
        logits: _Parameter = None,
        validate_args: bool | None = None,
    ) -> None:
        self._count(total_count, probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    @rushlight.no_grad()
    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        failures = self.total_count.expand(self._extended_shape(sample_shape))
        rate = (_sampling.log_gamma(failures) + self.logits).exp()
        return _sampling.poisson(rate).to(failures.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        r, k = self.total_count, self._checked(value)
        ways = (r + k).lgamma() - r.lgamma() - _log_factorial(k)
        return ways.where(r + k != 0, 0) + self._log_chance(k, r)


class Poisson(_Builtin):
    """The number of independent events, of which ``rate`` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._build(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return _sampling.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value).xlogy(self.rate) - self.rate - _log_factorial(value)


class _Classes(_Chances):
    """Has a weight for each class along the last dimension, which it normalises."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _is_vector = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        [(name, given)] = self._choose(probs, logits).items()
        if not isinstance(given, Tensor) or not given.ndim:
            raise ValueError(f"{type(self).__name__}: {name} must be a tensor with a dimension")
        if name == "probs":
            vars(self)[name] = given / given.sum(-1, keepdim=True)
        else:
            vars(self)[name] = given - given.logsumexp(-1, keepdim=True)
        event_shape = given.shape[-1:] if self._is_vector else ()
        super().__init__(given.shape[:-1], event_shape, validate_args)

    @property
    def _num_events(self) -> int:
        return int(self._param.shape[-1])

    def _classes(self) -> Tensor:
        return rushlight.arange(self._num_events, device=self._param.device)

    def _draw(self, sample_shape: _Shape) -> Tensor:
        """Class indices."""
        shape, count = (*sample_shape, *self.batch_shape), math.prod(sample_shape)
        rows = self.probs.detach().reshape(-1, self._num_events)
        if not math.prod(shape):
            return rows.new_empty(shape, dtype=rushlight.int64)
        return rows.multinomial(count, replacement=True).t().reshape(shape)

    def _log_prob_of(self, index: Tensor) -> Tensor:
        shape = rushlight.broadcast_shapes(index.shape, self.batch_shape)
        logits = self.logits.expand(*shape, -1)
        return logits.gather(-1, index.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()" if self._is_vector else super().__repr__()


class Categorical(_Classes):
    """The index of a class."""

    has_enumerate_support = True
    _is_vector = False

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self.batch_shape, math.nan)  # classes have no order

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._checked(value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._classes(), expand)


class OneHotCategorical(_Classes):
    """A vector with 1 for one class, and 0 for the others."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _one_hot(self, index: Tensor) -> Tensor:
        return (index.unsqueeze(-1) == self._classes()).to(self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return self._one_hot(self._draw(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._checked(value).argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._one_hot(self._classes()), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its ``rsample`` has, by definition, the gradient of ``probs``: a biased estimator."""

    has_rsample = True

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_Classes):
    """How often each class comes up in ``total_count`` draws."""

    _unbatched = ("_given", "total_count")

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                "Multinomial: total_count must be one int for the whole batch"
            )
        if total_count < 0:
            raise ValueError(f"Multinomial: total_count must not be negative, got {total_count}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        drawn = self._draw((self.total_count, *sample_shape)).movedim(0, -1)
        counts = drawn.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, drawn, rushlight.ones_like(drawn)).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        ways = _log_factorial(self._checked(value).sum(-1)) - _log_factorial(value).sum(-1)
        return ways + weighted(value, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        n = self.total_count
        each = Binomial(n, self.probs, validate_args=False)  # the count of one class
        counts = each.enumerate_support(expand=False)
        repeats = (each.log_prob(counts).exp() * _log_factorial(counts)).sum((0, -1))
        return n * super().entropy() - math.lgamma(n + 1) + repeats
