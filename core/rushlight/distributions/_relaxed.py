"""A stand-in for a coin toss, whose draws have gradients."""

from __future__ import annotations

from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions._discrete import Bernoulli, _Parameter, _Trials
from rushlight.distributions.distribution import _Shape
from rushlight.distributions.utils import clamp_probs, probs_to_logits


class RelaxedBernoulli(_Trials):
    """A number in (0, 1), which tends to a ``Bernoulli`` draw as the temperature falls."""

    arg_constraints = Bernoulli.arg_constraints
    support, has_rsample = constraints.unit_interval, True
    _unbatched = (*_Trials._unbatched, "temperature")

    def __init__(
        self,
        temperature: Tensor,
        probs: _Parameter = None,
        logits: _Parameter = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        uniform = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        noisy = self.logits + probs_to_logits(uniform, is_binary=True)
        return clamp_probs((noisy / self.temperature).sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        value = clamp_probs(self._checked(value))
        noise = self.temperature * value.logit() - self.logits
        logistic = -noise.abs() - 2 * (-noise.abs()).exp().log1p()
        return logistic + (self.temperature / (value * (1 - value))).log()
