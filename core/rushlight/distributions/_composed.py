"""Distributions that are made of others."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._discrete import Categorical
from rushlight.distributions.distribution import Distribution, _Builtin, _Shape
from rushlight.distributions.transforms import ComposeTransform, Transform, _widened
from rushlight.distributions.utils import _sum_rightmost


def _from_base(name: str) -> Any:
    return property(lambda self: getattr(self.base_dist, name))


class Independent(_Builtin):
    """Takes the last dimensions of a batch for one event, so that ``log_prob`` sums over them."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    has_rsample, mean = _from_base("has_rsample"), _from_base("mean")
    mode, variance = _from_base("mode"), _from_base("variance")
    _batched, _unbatched = ("base_dist",), ("reinterpreted_batch_ndims",)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ValueError(f"Independent: cannot take {count} dimensions of the batch {batch}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        kept = len(batch) - count
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def has_enumerate_support(self) -> Any:
        return not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support

    @constraints.dependent_property
    def support(self) -> Any:
        return _widened(self.base_dist.support, len(self.event_shape))

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: cannot list the combinations of values")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(_Builtin):
    """The draws of another distribution, put through one transform or a list of them."""

    arg_constraints: Any = {}
    has_rsample = _from_base("has_rsample")
    _batched, _unbatched = ("base_dist",), ("transforms",)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = transforms if isinstance(transforms, list) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"expected a Transform or a list of them, got {transforms!r}")
        base, whole = base_distribution, self._whole
        shape, rank, needed = base._extended_shape(), len(base.event_shape), whole.domain.event_dim
        if len(shape) < needed:
            raise ValueError(f"the transforms need {needed} dimensions, but draws have {shape}")
        result = whole.forward_shape(shape)
        if (source := whole.inverse_shape(result)) != shape:  # their parameters add to the batch
            base = base.expand(source[: len(source) - rank])
        self.base_dist = Independent(base, needed - rank) if needed > rank else base
        kept = len(source) - max(rank, needed)
        super().__init__(result[:kept], result[kept:], validate_args)

    @property
    def _whole(self) -> ComposeTransform:
        return ComposeTransform(self.transforms)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return _widened(self.transforms[-1].codomain, len(self.event_shape))

    @rushlight.no_grad()
    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, rank, stretch = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), rank - transform.codomain.event_dim
            stretch.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), spare))
            y, rank = x, spare + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(stretch)

    def _oriented(self, probability: Tensor) -> Tensor:
        """A falling transform swaps the two tails."""
        sign = self._whole.sign
        return (
            probability if isinstance(sign, int) and sign == 1 else 0.5 + sign * (probability - 0.5)
        )

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(value)))


class MixtureSameFamily(_Builtin):
    """A ``Categorical`` picks one of the components, which are the last dimension of a batch."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical) or not isinstance(components, Distribution):
            raise ValueError(
                "MixtureSameFamily: expected a Categorical and a Distribution, got "
                f"{type(mixture).__name__} and {type(components).__name__}"
            )
        weights, shape = mixture.logits.shape, components.batch_shape
        sizes = zip(reversed(weights), reversed(shape), strict=False)
        if weights[-1:] != shape[-1:] or any(1 != m != n != 1 for m, n in sizes):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {tuple(weights)} do not suit components "
                f"with the batch shape {tuple(shape)}"
            )
        self.mixture_distribution, self.component_distribution = mixture, components
        batch = rushlight.broadcast_shapes(weights, shape)[:-1]
        super().__init__(batch, components.event_shape, validate_args)

    def expand(self, batch_shape: _Shape, _instance: Any = None) -> Any:
        new = self._get_checked_instance(MixtureSameFamily, _instance)
        MixtureSameFamily.__init__(new, *self._parts(batch_shape), self._validate_args)
        return new

    def _parts(self, batch_shape: _Shape) -> tuple[Categorical, Distribution]:
        mixture, components = self.mixture_distribution, self.component_distribution
        shape = rushlight.Size((*batch_shape, mixture._num_events))
        return (
            mixture if mixture.param_shape == shape else mixture.expand(batch_shape),
            components if components.batch_shape == shape else components.expand(shape),
        )

    @property
    def _dim(self) -> int:
        """That of the components, in their draws."""
        return -1 - len(self.event_shape)

    def _average(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._dim)

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        offsets = components.mean - self.mean.unsqueeze(self._dim)
        return self._average(components.variance + offsets.square())

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        mixture, components = self._parts(self.batch_shape)
        chosen, drawn = mixture.sample(sample_shape), components.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._dim)
        return drawn.take_along_dim(index, self._dim).squeeze(self._dim)

    def log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(x).unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, x: Tensor) -> Tensor:
        each = self.component_distribution.cdf(x.unsqueeze(self._dim))
        return (each * self.mixture_distribution.probs).sum(-1)

    def __repr__(self) -> str:
        return (
            f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"
        )
