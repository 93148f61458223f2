"""What every distribution has: shapes, validation, and the methods that it may define."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self

import rushlight
from rushlight import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import broadcast_all, lazy_property
from rushlight.tensors.wrappers import anywhere

__all__ = ["Distribution"]

_Shape = Sequence[int]


class Distribution:
    """A batch of distributions. A draw has the shape ``sample_shape + batch_shape + event_shape``.

    Parameters are checked against ``arg_constraints``, and values against ``support``, unless
    ``validate_args`` is False.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__

    def __init__(
        self, batch_shape: _Shape = (), event_shape: _Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in (self._declared("arg_constraints") or {}).items():
                is_lazy = isinstance(getattr(type(self), name, None), lazy_property)
                if not constraints.is_dependent(constraint) and (name in vars(self) or not is_lazy):
                    self._require(f"the parameter {name}", getattr(self, name), constraint)
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose what ``validate_args=None`` means. At first it is True."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, got {value!r}")
        Distribution._validate_args = value

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def arg_constraints(self) -> Any:
        """The constraint on each parameter, by name."""
        raise self._lacks("arg_constraints")

    @property
    def support(self) -> Any:
        """The constraint that draws satisfy."""
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def expand(self, batch_shape: _Shape, _instance: Any = None) -> Self:
        """The same distribution with a larger batch, in the same memory."""
        raise self._lacks("expand")

    def sample(self, sample_shape: _Shape = ()) -> Tensor:
        """Draw, with no gradient."""
        with rushlight.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: _Shape = ()) -> Tensor:
        """Draw, as a differentiable function of the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the mass."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most ``value``."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of ``cdf``."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along dimension 0. Unless ``expand``, the batch has size 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: _Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _declared(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError as error:
            warnings.warn(f"{error}; define it, or pass validate_args=False", stacklevel=3)
            return None

    def _require(self, what: str, value: Any, constraint: constraints.Constraint) -> None:
        value = rushlight.as_tensor(value) if isinstance(value, (int, float)) else value
        if not value.is_meta and anywhere(~rushlight.as_tensor(constraint.check(value))):
            raise ValueError(
                f"{type(self).__name__}: {what}, of shape {tuple(value.shape)}, must satisfy the "
                f"constraint {constraint}, but has invalid values:\n{value}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        name, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, got {type(value).__name__}")
        sizes = zip(reversed(value.shape), reversed(self._extended_shape()), strict=False)
        if value.shape[value.ndim - len(event) :] != event or any(
            1 != given != own != 1 for given, own in sizes
        ):
            raise ValueError(
                f"{name}: a value of shape {tuple(value.shape)} does not suit the batch shape "
                f"{tuple(self._batch_shape)} and the event shape {tuple(event)}"
            )
        if (support := self._declared("support")) is not None:
            self._require("the value", value, support)

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Any:
        """A blank for ``expand`` to fill, unless a subclass has state that it would miss."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise self._lacks("expand, which it must since it has an __init__ of its own")
        return object.__new__(type(self)) if _instance is None else _instance

    def __repr__(self) -> str:
        given = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        shown = [
            f"{name}: {x.shape if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in given
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class _Builtin(Distribution):
    """Our own distributions, which share one way to be built and to be expanded."""

    #: Beside the parameters: the tensors and distributions whose batch starts with this one's.
    _batched: tuple[str, ...] = ()
    #: The attributes that do not depend on the batch.
    _unbatched: tuple[str, ...] = ()

    def _build(self, validate_args: bool | None, **parameters: Tensor | float) -> None:
        """Initialise a distribution of numbers, whose parameters broadcast to the batch."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def expand(self, batch_shape: _Shape, _instance: Any = None) -> Self:
        ours = next(each for each in type(self).__mro__ if each.__module__.startswith(__package__))
        new: Self = self._get_checked_instance(ours, _instance)
        rank, held = len(self._batch_shape), vars(self)
        for name in held.keys() & {*self.arg_constraints, *self._batched}:
            own = held[name].shape if isinstance(held[name], Tensor) else held[name].batch_shape
            setattr(new, name, held[name].expand(Size((*batch_shape, *own[rank:]))))
        for name in (*self._unbatched, "_event_shape", "_validate_args"):
            setattr(new, name, getattr(self, name))
        new._batch_shape = Size(batch_shape)
        return new
