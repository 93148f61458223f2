"""Sets of valid values, for parameters and for samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import rushlight
from rushlight import Tensor

__all__ = [
    *("Constraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property"),
    *("greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval"),
    *("interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "multinomial"),
    *("nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite"),
    *("positive_integer", "real", "real_vector", "simplex", "square", "stack", "symmetric"),
    *("positive_semidefinite", "unit_interval"),
]

_TOLERANCE = 1e-6
_Bound = Tensor | float


class Constraint:
    """A set of values. Each spans the last ``event_dim`` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """For each value in a batch, whether it is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        bounds = [f"{name}={x}" for name, x in vars(self).items() if name.endswith("_bound")]
        return f"{type(self).__name__.lstrip('_')}({', '.join(bounds)})"


class _Dependent(Constraint):
    """Stands for a set that only an instance of the distribution can tell."""

    def __init__(self, **known: Any) -> None:
        if unknown := set(known) - {"is_discrete", "event_dim"}:
            raise TypeError(f"dependent: unexpected arguments {sorted(unknown)}")
        self._known = known

    def _get(self, name: str) -> Any:
        if name not in self._known:
            raise NotImplementedError(f"a dependent constraint does not know its {name}")
        return self._known[name]

    is_discrete: Any = property(lambda self: self._get("is_discrete"))
    event_dim: Any = property(lambda self: self._get("event_dim"))

    def __call__(self, **known: Any) -> _Dependent:
        return _Dependent(**(self._known | known))

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot check values; ask an instance for it")


class _DependentProperty(property, _Dependent):
    """A decorator for a property that, read from the class, is a dependent constraint."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **known: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **known)

    def __call__(self, fn: Callable[[Any], Any]) -> _DependentProperty:  # type: ignore[override]
        return _DependentProperty(fn, **self._known)


def is_dependent(constraint: Constraint) -> bool:
    """Whether it only stands for a set."""
    return isinstance(constraint, _Dependent)


class _IndependentConstraint(Constraint):
    """Takes the last dimensions of a batch for one value, which is valid if all of them are."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise AssertionError(
                "independent: expected a constraint and a number of dimensions, got "
                f"{base_constraint!r} and {reinterpreted_batch_ndims}"
            )
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    is_discrete: Any = property(lambda self: self.base_constraint.is_discrete)
    event_dim: Any = property(lambda x: x.base_constraint.event_dim + x.reinterpreted_batch_ndims)

    def check(self, value: Tensor) -> Tensor:
        valid, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if valid.ndim < count:
            raise ValueError(f"{self} needs {self.event_dim} dimensions, got {value.ndim}")
        return valid.flatten(-count).all(-1) if count else valid

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """The values that suit every component of a mixture."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


@dataclasses.dataclass(eq=False, repr=False)
class _GreaterThan(Constraint):
    lower_bound: _Bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


@dataclasses.dataclass(eq=False, repr=False)
class _GreaterThanEq(Constraint):
    lower_bound: _Bound

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


@dataclasses.dataclass(eq=False, repr=False)
class _LessThan(Constraint):
    upper_bound: _Bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


@dataclasses.dataclass(eq=False, repr=False)
class _Interval(Constraint):
    lower_bound: _Bound
    upper_bound: _Bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Interval):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value != self.upper_bound)


class _Integers(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


class _IntegerInterval(_Integers, _Interval):
    pass


class _IntegerGreaterThan(_Integers, _GreaterThanEq):
    pass


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        # Rounding each entry to a half type moves the sum by up to half of its eps.
        eps = rushlight.finfo(value.dtype).eps if value.is_floating_point() else 0
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < max(_TOLERANCE, 2 * eps))


class _OneHot(_Boolean):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return super().check(value).all(-1) & (value.sum(-1) == 1)


@dataclasses.dataclass(eq=False, repr=False)
class _Multinomial(Constraint):
    upper_bound: _Bound
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)

    def __repr__(self) -> str:
        return "Multinomial()"


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        tolerance: float = 10 * value.shape[-1] * rushlight.finfo(value.dtype).eps
        lengths = value.detach().square().sum(-1).sqrt()
        return super().check(value) & (lengths - 1).abs().le(tolerance).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        *batch, rows, columns = value.shape
        return value.new_full(batch, rows == columns, dtype=rushlight.bool)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        return value.isclose(value.mT, atol=_TOLERANCE).flatten(-2).all(-1)


class _PositiveDefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        valid, is_square = super().check(value), value.shape[-2] == value.shape[-1]
        return valid & self._is_positive(value.detach()) if is_square else valid

    def _is_positive(self, value: Tensor) -> Tensor:
        return rushlight.linalg.cholesky_ex(value).info == 0


class _PositiveSemidefinite(_PositiveDefinite):
    def _is_positive(self, value: Tensor) -> Tensor:
        return (rushlight.linalg.eigvalsh(value.nan_to_num()) >= 0).all(-1)


class _Cat(Constraint):
    """A constraint for each run of ``lengths`` entries along ``dim``."""

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise AssertionError(f"cat: {len(self.cseq)} constraints, but lengths {self.lengths}")
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return rushlight.cat([each.check(part) for each, part in pairs], self.dim)


class _Stack(Constraint):
    """A constraint for each slice along ``dim``."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        inner = max(each.event_dim for each in self.cseq)
        self.event_dim = inner + (dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return rushlight.stack([each.check(part) for each, part in pairs], self.dim)


dependent, dependent_property, independent = (
    _Dependent(),
    _DependentProperty,
    _IndependentConstraint,
)
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
multinomial, cat, stack = _Multinomial, _Cat, _Stack

real, boolean, one_hot, simplex = _Real(), _Boolean(), _OneHot(), _Simplex()
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer, positive_integer = _IntegerGreaterThan(0), _IntegerGreaterThan(1)
square, symmetric, positive_definite = _Square(), _Symmetric(), _PositiveDefinite()
lower_triangular, lower_cholesky = _LowerTriangular(), _LowerCholesky()
corr_cholesky, positive_semidefinite = _CorrCholesky(), _PositiveSemidefinite()
