"""Invertible functions that know how much they stretch, for ``TransformedDistribution``."""

from __future__ import annotations

import copy
import math
from typing import Any, Self

import rushlight
from rushlight import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import _sum_rightmost, broadcast_all
from rushlight.ops.rectifiers import log_sigmoid

__all__ = [
    *("AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform"),
    *("IndependentTransform", "PowerTransform", "SigmoidTransform", "SoftmaxTransform"),
    *("SoftplusTransform", "TanhTransform", "Transform", "identity_transform"),
]


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """The constraint on events of at least that many dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return bool((first == second).all())
    return bool(first == second)


class Transform:
    """A function from ``domain`` to ``codomain``. Subclasses define ``_call`` and ``_inverse``.

    With ``cache_size=1`` it remembers its last pair, so that inverting its own result is exact.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    #: For our own transforms, the attributes that say whether two are equal.
    _fields: tuple[str, ...] = ()

    def __init__(self, cache_size: int = 0) -> None:
        self._set_cache(cache_size)
        super().__init__()

    def _set_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} has one event_dim for its domain and one for its codomain")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where it rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Self:
        """An equal transform with that ``cache_size``."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        new._set_cache(cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        if self._cache_size:
            self._cached_x_y = x, y
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x: Tensor = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        if self._cache_size:
            self._cached_x_y = x, y
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """``log |dy / dx|``, for each event."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        """The shape of the result, given that of the argument."""
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        """The shape of the argument, given that of the result."""
        return shape

    def __eq__(self, other: object) -> bool:
        if type(self).__module__ != __name__ or type(other) is not type(self):
            return self is other  # a user's subclass may have state of its own
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _fields = ("inv",)
    domain = property(lambda self: self.inv.codomain)
    codomain = property(lambda self: self.inv.domain)
    bijective = property(lambda self: self.inv.bijective)
    sign: Any = property(lambda self: self.inv.sign)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Any:
        return self.inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self.inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self.inv.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self.inv})"


class ComposeTransform(Transform):
    """Applies each of ``parts`` in turn."""

    _fields = ("parts",)
    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign: Any = property(lambda self: math.prod(part.sign for part in self.parts))

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    @property
    def domain(self) -> Any:
        rank = 0
        for part in reversed(self.parts):
            rank = part.domain.event_dim + max(rank - part.codomain.event_dim, 0)
        return _widened(self.parts[0].domain, rank) if self.parts else constraints.real

    @property
    def codomain(self) -> Any:
        return self.inv.domain

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Any:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, rank = x.new_zeros(() if self.parts else x.shape), self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            result, spare = (
                y if number == len(self.parts) else part(x),
                rank - part.domain.event_dim,
            )
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, result), spare)
            x, rank = result, spare + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Any) -> Any:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        parts = ",\n    ".join(map(repr, self.parts))
        return f"{type(self).__name__}(\n    {parts}\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Takes the last dimensions of a batch for one event, over which the Jacobian is summed."""

    _fields = ("base_transform", "reinterpreted_batch_ndims")
    bijective = property(lambda self: self.base_transform.bijective)
    sign: Any = property(lambda self: self.base_transform.sign)

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base.codomain, reinterpreted_batch_ndims)

    def _event(self, value: Tensor, constraint: constraints.Constraint) -> Tensor:
        if value.ndim < constraint.event_dim:
            raise ValueError(f"{self} needs {constraint.event_dim} dimensions, got {value.ndim}")
        return value

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._event(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._event(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Any) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


class _Elementwise(Transform):
    """A bijection of each number, whose fields broadcast with its argument."""

    bijective = True
    domain: Any = constraints.real
    sign: Any = 1

    def forward_shape(self, shape: Any) -> Any:
        own = [getattr(getattr(self, name), "shape", ()) for name in self._fields]
        return rushlight.broadcast_shapes(shape, *own)

    inverse_shape = forward_shape


class AffineTransform(_Elementwise):
    """``loc + scale * x``, on events of ``event_dim`` dimensions."""

    _fields = ("loc", "scale", "event_dim")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else int(scale > 0) - int(scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class ExpTransform(_Elementwise):
    """``exp(x)``."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_Elementwise):
    """``x ** exponent``, for positive ``x``."""

    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())
    _fields = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        [self.exponent] = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()


def _inside_unit(y: Tensor) -> Tensor:
    limits = rushlight.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Elementwise):
    """``1 / (1 + exp(-x))``, kept away from 0 and from 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class TanhTransform(_Elementwise):
    """``tanh(x)``. It rounds to 1 for large ``x``, so use it with ``cache_size=1``."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + log_sigmoid(2 * x) + log_sigmoid(-2 * x)


class SoftplusTransform(_Elementwise):
    """``log(1 + exp(x))``."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -log_sigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x)


class AbsTransform(Transform):
    """``|x|``, which is not a bijection."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """``softmax`` along the last dimension, which is not a bijection."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()
