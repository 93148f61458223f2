"""Arithmetic, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator, operators
from rushlight.ops import prims
from rushlight.ops._declare import composite, functions, synonyms
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import INEXACT, INT_TO_FLOAT, NUMERIC, common_dtype, fit
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor, extend

BOTH = ("self", "other")


def require_a_tensor(name: str, self: Any, other: Any) -> None:
    if not isinstance(self, Tensor) and not isinstance(other, Tensor):
        raise TypeError(f"{name}: one operand must be a tensor, got {self} and {other}")


def either_number(name: str) -> dict[str, Any]:
    """The options of an operator that takes a Python number for either operand, but not both."""
    return {"numbers": BOTH, "check": functools.partial(require_a_tensor, name)}


def zero_gradient(grad: Tensor) -> Tensor:
    return grad._full_like(0)


def _scaled(x: Tensor, factor: Tensor | float) -> Tensor:
    """Spares the multiplication when a factor has been left at its default."""
    return x if isinstance(factor, int) and factor == 1 else x * factor


def _guard_where(condition: Tensor, *values: Any) -> Callable[..., None] | None:
    """A number is checked on every call, since a plan would let 256 wrap to 0."""
    dtype = common_dtype(values)

    def check(condition: Tensor, *values: Any) -> None:
        for value in values:
            if isinstance(value, int):
                fit("where", value, dtype)

    is_integer = dtype._category is dtypes.Category.INTEGER
    return check if is_integer and any(isinstance(x, int) for x in values) else None


@pointwise(
    "where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
    variants="",
    keep=("condition",),
    numbers=BOTH,
    guard=_guard_where,
    backward={
        "self": lambda grad, condition: grad.where(condition, 0),
        "other": lambda grad, condition: grad.where(~condition.bool(), 0),
    },
)
def where(condition: Tensor, self: Tensor, other: Tensor) -> Tensor:
    """``self`` where the condition holds, and ``other`` elsewhere."""
    return prims.where(
        condition.bool() if condition.dtype is dtypes.uint8 else condition, self, other
    )


@composite("where(Tensor condition) -> Tensor[]", variants="")
def _where_true(condition: Tensor) -> tuple[Tensor, ...]:
    """The indices at which the condition holds, a tensor for each dimension."""
    return tuple(condition.nonzero(as_tuple=True))


functions["where"] = [where, _where_true]


def _where_method(self: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    """``rushlight.where(condition, self, other)``."""
    return where(condition, self, other)


extend("where", _where_method)


def _check_alpha(self: Any, other: Any, alpha: float) -> None:
    if isinstance(alpha, bool) and not (_is_bool(self) and _is_bool(other)):
        raise RuntimeError("a bool alpha can be used only with bool tensors")


def _is_bool(operand: Any) -> bool:
    return isinstance(operand, bool) or getattr(operand, "dtype", None) is dtypes.bool_


@pointwise(
    "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    numbers=BOTH,
    check=_check_alpha,
    derivative=Derivative(self=lambda grad: grad, other=lambda grad, alpha: _scaled(grad, alpha)),
)
def add(self: Tensor, other: Tensor, alpha: Tensor) -> Tensor:
    """``self + alpha * other``."""
    return (prims.bitwise_or if _is_bool(self) else prims.add)(self, _scaled(other, alpha))


def _check_subtraction(self: Any, other: Any, alpha: float) -> None:
    if _is_bool(self) or _is_bool(other):
        raise NotImplementedError("sub: cannot subtract with a bool; use ^ or ~ for masks")
    _check_alpha(self, other, alpha)


@pointwise(
    "sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    numbers=BOTH,
    check=_check_subtraction,
    derivative=Derivative(self=lambda grad: grad, other=lambda grad, alpha: grad * -alpha),
)
def sub(self: Tensor, other: Tensor, alpha: Tensor) -> Tensor:
    """``self - alpha * other``."""
    return prims.sub(self, _scaled(other, alpha))


@pointwise(
    "mul.Tensor(Tensor self, Tensor other) -> Tensor",
    numbers=BOTH,
    derivative=Derivative(
        self=lambda grad, other: grad * other, other=lambda grad, self: grad * self
    ),
)
def mul(self: Tensor, other: Tensor) -> Tensor:
    """``self * other``."""
    return (prims.bitwise_and if _is_bool(self) else prims.mul)(self, other)


@pointwise(
    "div.Tensor(Tensor self, Tensor other) -> Tensor",
    promotion=INT_TO_FLOAT,
    numbers=BOTH,
    backward={
        "self": lambda grad, other: grad / other,
        "other": lambda grad, self, other: -grad * (self / other / other),
    },
)
def div(self: Tensor, other: Tensor) -> Tensor:
    """``self / other``, in floating point."""
    return prims.div(self, other)


def _nonzero(divisor: Tensor) -> Tensor:
    return prims.check(divisor, divisor != 0, "RuntimeError", "ZeroDivisionError")


def _signs_differ(remainder: Tensor, divisor: Tensor) -> Tensor:
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


_STEPPED = Derivative("DivBackward2", self=zero_gradient, other=zero_gradient)


@pointwise(
    "floor_divide(Tensor self, Tensor other) -> Tensor",
    accepts=NUMERIC,
    numbers=BOTH,
    derivative=_STEPPED,
)
def floor_divide(self: Tensor, other: Tensor) -> Tensor:
    """``self // other``, as Python computes it."""
    if not self.dtype._is_inexact:
        return prims.floor_divide(self, _nonzero(other))
    # Flooring self / other would be off by one where that quotient rounds up to an integer.
    left = self.fmod(other)
    quotient = ((self - left) / other).round() - _signs_differ(left, other).to(self.dtype)
    plain = self / other
    return where(other == 0, plain, where(quotient == 0, plain * 0, quotient))


@pointwise(
    "_trunc_divide(Tensor self, Tensor other) -> Tensor",
    accepts=NUMERIC,
    numbers=BOTH,
    derivative=_STEPPED,
)
def _trunc_divide(self: Tensor, other: Tensor) -> Tensor:
    if self.dtype._is_inexact:
        return (self / other).trunc()
    floored = self // other
    return floored + ((floored * other != self) & ((self < 0) != (other < 0)))


def _division(rounding_mode: str | None) -> Operator:
    modes = {None: div, "trunc": _trunc_divide, "floor": floor_divide}
    if rounding_mode not in modes:
        raise RuntimeError(
            f"div: rounding_mode must be one of {list(modes)}, got {rounding_mode!r}"
        )
    return modes[rounding_mode]


@composite(
    "div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor", numbers=BOTH
)
def _div_rounded(self: Tensor, other: Tensor, rounding_mode: str | None) -> Tensor:
    """``self / other``, or that rounded towards zero ("trunc") or down ("floor")."""
    return _division(rounding_mode)(self, other)


@composite(
    "div_.Tensor_mode(Tensor(a!) self, Tensor other, *, str? rounding_mode) -> Tensor(a!)",
    numbers=("other",),
)
def _div_rounded_(self: Tensor, other: Tensor, rounding_mode: str | None) -> Tensor:
    """The in-place form of ``div``."""
    if rounding_mode is None:
        return self.div_(other)
    return operators[f"aten.{_division(rounding_mode).name}_"](self, other)


@composite("true_divide.Tensor(Tensor self, Tensor other) -> Tensor", numbers=BOTH)
def true_divide(self: Tensor, other: Tensor) -> Tensor:
    """``div`` with no rounding."""
    return div(self, other)


@composite("true_divide_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", numbers=("other",))
def true_divide_(self: Tensor, other: Tensor) -> Tensor:
    """The in-place form of ``true_divide``."""
    return self.div_(other)


@pointwise(
    "remainder.Tensor(Tensor self, Tensor other) -> Tensor",
    accepts=NUMERIC,
    derivative=Derivative(
        self=lambda grad: grad, other=lambda grad, self, other: -grad * floor_divide(self, other)
    ),
    **either_number("remainder"),
)
def remainder(self: Tensor, other: Tensor) -> Tensor:
    """``self % other``, with the sign of ``other``."""
    if not self.dtype._is_inexact:
        return self - self // other * other
    left = self.fmod(other)
    return where(_signs_differ(left, other), left + other, left)


@pointwise(
    "fmod.Tensor(Tensor self, Tensor other) -> Tensor",
    accepts=NUMERIC,
    numbers=("other",),
    derivative=Derivative(
        self=lambda grad: grad, other=lambda grad, self, other: -grad * self._trunc_divide(other)
    ),
)
def fmod(self: Tensor, other: Tensor) -> Tensor:
    """The remainder with the sign of ``self``."""
    if self.dtype._is_inexact:
        return prims.fmod(self, other)
    return self - self._trunc_divide(other) * other


@pointwise(
    "neg(Tensor self) -> Tensor", accepts=NUMERIC, derivative=Derivative(self=lambda grad: -grad)
)
def neg(self: Tensor) -> Tensor:
    """``-self``."""
    return prims.neg(self)


@pointwise(
    "abs(Tensor self) -> Tensor",
    accepts=NUMERIC,
    backward={"self": lambda grad, self: grad * self.sgn()},
    holomorphic=False,
)
def abs(self: Tensor) -> Tensor:
    """The magnitude."""
    return prims.abs(self)


@pointwise("sign(Tensor self) -> Tensor", derivative=Derivative(self=zero_gradient))
def sign(self: Tensor) -> Tensor:
    """-1, 0 or 1; and 0 for NaN."""
    return self if _is_bool(self) else (self > 0).to(self.dtype) - (self < 0).to(self.dtype)


@pointwise(
    "reciprocal(Tensor self) -> Tensor",
    promotion=INT_TO_FLOAT,
    backward={"self": lambda grad, result: -grad * (result * result)},
)
def reciprocal(self: Tensor) -> Tensor:
    """``1 / self``."""
    return 1 / self


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    result, square = where((exponent & 1) == 1, base, 1), base
    for bit in range(1, dtypes.iinfo(base.dtype).bits - base.dtype.is_signed):
        square = square * square
        result = where((exponent >> bit & 1) == 1, result * square, result)
    return where((exponent >= 0) | (base.abs() == 1), result, 0)


@pointwise(
    "_pow(Tensor self, Tensor exponent) -> Tensor",
    accepts=NUMERIC,
    numbers=("self", "exponent"),
    node="PowBackward1",
    backward={
        "self": lambda grad, self, exponent: where(
            exponent == 0, 0, grad * (exponent * self ** (exponent - 1))
        ),
        "exponent": lambda grad, self, exponent, result: (
            grad
            * where((self == 0) & exponent.isreal() & (exponent.real >= 0), 0, result * self.log())
        ),
    },
)
def _pow(self: Tensor, exponent: Tensor) -> Tensor:
    return (prims.pow if self.dtype._is_inexact else _integer_power)(self, exponent)


@pointwise(
    "_pow_by_products(Tensor self, Tensor like, int exponent) -> Tensor",
    accepts=NUMERIC,
    numbers=("like",),  # the exponent as it was given, which takes part in promotion
    node="PowBackward0",
    backward={
        "self": lambda grad, self, exponent: (
            grad * (exponent * self ** (exponent - 1)) if exponent else grad._full_like(0)
        )
    },
)
def _pow_by_products(self: Tensor, exponent: int) -> Tensor:
    product = self if exponent else self._full_like(1)
    for _ in range(1, max(exponent, -exponent)):
        product = product * self
    return 1 / product if exponent < 0 else product


def _power(self: Any, exponent: Any, suffix: str) -> Tensor:
    """Small constant exponents are far cheaper than the general function, and exact."""
    if not isinstance(self, Tensor):
        require_a_tensor("pow", self, exponent)
        return _pow(self, exponent)
    if exponent is True or exponent is False:  # a bool tensor stays one
        power = self.clone() if exponent else self._pow_by_products(0, 0).to(self.dtype)
        return self.copy_(power) if suffix else power
    if isinstance(exponent, int) and exponent < 0 and not self.dtype._is_inexact:
        raise RuntimeError("pow: integers to negative integer powers are not allowed")
    if not isinstance(exponent, (Tensor, complex)):
        if exponent in (0.5, -0.5):
            return operators[("aten.sqrt" if exponent > 0 else "aten.rsqrt") + suffix](self)
        if exponent in (-2, -1, 0, 1, 2, 3):
            return operators["aten._pow_by_products" + suffix](self, exponent, int(exponent))
    return operators["aten._pow" + suffix](self, exponent)


@composite("pow(Tensor self, Tensor exponent) -> Tensor", numbers=("self", "exponent"))
def pow(self: Tensor, exponent: Tensor) -> Tensor:
    """``self ** exponent``."""
    return _power(self, exponent, "")


@composite("pow_(Tensor(a!) self, Tensor exponent) -> Tensor(a!)", numbers=("exponent",))
def pow_(self: Tensor, exponent: Tensor) -> Tensor:
    """The in-place form of ``pow``."""
    return _power(self, exponent, "_")


@composite("square(Tensor self) -> Tensor", in_place=True)
def square(self: Tensor) -> Tensor:
    """``self ** 2``."""
    return self._pow_by_products(2, 2)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


@pointwise(
    "maximum(Tensor self, Tensor other) -> Tensor",
    in_place=False,
    backward={
        "self": lambda grad, self, other: _share(grad, self < other, self == other),
        "other": lambda grad, self, other: _share(grad, other < self, self == other),
    },
)
def maximum(self: Tensor, other: Tensor) -> Tensor:
    """The greater of the two, or NaN if either is."""
    return prims.maximum(self, other)


@pointwise(
    "minimum(Tensor self, Tensor other) -> Tensor",
    in_place=False,
    backward={
        "self": lambda grad, self, other: _share(grad, self > other, self == other),
        "other": lambda grad, self, other: _share(grad, other > self, self == other),
    },
)
def minimum(self: Tensor, other: Tensor) -> Tensor:
    """The lesser of the two, or NaN if either is."""
    return prims.minimum(self, other)


def _only(grad: Tensor, *conditions: Tensor | None) -> Tensor:
    for condition in conditions:
        grad = grad if condition is None else where(condition, grad, 0)
    return grad


@pointwise(
    "_clamp(Tensor self, Tensor? min, Tensor? max) -> Tensor",
    numbers=("min", "max"),
    node="ClampBackward1",
    backward={
        "self": lambda grad, self, min, max: _only(
            grad, None if min is None else self >= min, None if max is None else self <= max
        ),
        "min": lambda grad, self, min, max: _only(
            grad, self < min, None if max is None else min < max
        ),
        "max": lambda grad, self, min, max: _only(
            grad, self > max if min is None else (self > max) | (max < min)
        ),
    },
)
def _clamp(self: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    raised = self if min is None else self.maximum(min)
    return raised if max is None else raised.minimum(max)


def _check_bounds(self: Tensor, min: Any, max: Any) -> None:
    """On every call, since a plan does not know a number's value, and would let 256 wrap to 0."""
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    if self._impl.dtype._category is dtypes.Category.INTEGER:
        for bound in (min, max):
            if isinstance(bound, int):
                fit("clamp", bound, common_dtype((self, min, max)))


_BOUNDS = "Tensor? min=None, Tensor? max=None"


@composite(f"clamp(Tensor self, {_BOUNDS}) -> Tensor", numbers=("min", "max"))
def clamp(self: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    """Raise to ``min``, and then lower to ``max``. NaN passes through."""
    _check_bounds(self, min, max)
    return _clamp.call(self, min, max)


@composite(f"clamp_(Tensor(a!) self, {_BOUNDS}) -> Tensor(a!)", numbers=("min", "max"))
def clamp_(self: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    """The in-place form of ``clamp``."""
    _check_bounds(self, min, max)
    return self._clamp_(min, max)


@composite("clamp_min(Tensor self, Tensor min) -> Tensor", numbers=("min",), in_place=True)
def clamp_min(self: Tensor, min: Tensor) -> Tensor:
    """``clamp`` from below."""
    return self.clamp(min=min)


@composite("clamp_max(Tensor self, Tensor max) -> Tensor", numbers=("max",), in_place=True)
def clamp_max(self: Tensor, max: Tensor) -> Tensor:
    """``clamp`` from above."""
    return self.clamp(max=max)


@pointwise(
    "addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    accepts=NUMERIC,
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Tensor) -> Tensor:
    """``self + value * tensor1 * tensor2``."""
    return self + _scaled(tensor1, value) * tensor2


@pointwise(
    "addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
    accepts=INEXACT,
)
def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Tensor) -> Tensor:
    """``self + value * tensor1 / tensor2``."""
    return self + _scaled(tensor1, value) / tensor2


@pointwise(
    "lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
    accepts=INEXACT,
    numbers=("weight",),
)
def lerp(self: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """``self + weight * (end - self)``, exact at both ends."""
    gap = end - self
    return where(weight.abs() < 0.5, self + weight * gap, end - gap * (1 - weight))


synonyms(sub, "subtract")
synonyms(mul, "multiply")
synonyms(div, "divide")
synonyms(neg, "negative")
synonyms(abs, "absolute")
synonyms(clamp, "clip")
