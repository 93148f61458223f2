"""The less common arithmetic: divisors, and extremes that pass over NaN."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.backend import complex_dtype_in
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import INTEGER, common_dtype
from rushlight.ops.arithmetic import pow, require_a_tensor, sub, where
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere

_STEPS_PER_LAUNCH = 4


@composite(
    "rsub.Tensor(Tensor self, Tensor other, Scalar alpha=1) -> Tensor",
    variants="function",
    numbers=("other",),
)
def rsub(self: Tensor, other: Tensor, alpha: float) -> Tensor:
    """``other - alpha * self``."""
    return sub(other, self, alpha=alpha)


@composite("positive(Tensor(a) self) -> Tensor(a)")
def positive(self: Tensor) -> Tensor:
    """``+self``, which is this tensor."""
    if self.dtype is dtypes.bool_:
        raise RuntimeError("positive: + is not defined for a bool tensor")
    return self


@composite("float_power(Tensor self, Tensor exponent) -> Tensor", numbers=("self", "exponent"))
def float_power(self: Any, exponent: Any) -> Tensor:
    """``self ** exponent`` in float64, or in complex128."""
    require_a_tensor("float_power", self, exponent)
    is_complex = complex_dtype_in((self, exponent))
    dtype, kind = (dtypes.complex128, complex) if is_complex else (dtypes.float64, float)
    return pow(*[x.to(dtype) if isinstance(x, Tensor) else kind(x) for x in (self, exponent)])


@composite("float_power_(Tensor(a!) self, Tensor exponent) -> Tensor(a!)", numbers=("exponent",))
def float_power_(self: Tensor, exponent: Tensor) -> Tensor:
    """The in-place form of ``float_power``."""
    dtype = dtypes.complex128 if complex_dtype_in((self, exponent)) else dtypes.float64
    if self.dtype is not dtype:
        raise RuntimeError(f"float_power_: the result is {dtype}, but the tensor is {self.dtype}")
    return self.pow_(exponent)


def _ignoring_nan(name: str, wins: Any, what: str) -> None:
    def picks_self(self: Tensor, other: Tensor) -> Any:
        return wins(self, other) | other.isnan()

    def body(self: Tensor, other: Tensor) -> Tensor:
        return where(picks_self(self, other), self, other)

    body.__doc__ = f"The {what} of the two; NaN only if both are."
    backward = {
        "self": lambda grad, self, other: where(picks_self(self, other), grad, 0),
        "other": lambda grad, self, other: where(picks_self(self, other), 0, grad),
    }
    schema = f"{name}(Tensor self, Tensor other) -> Tensor"
    pointwise(schema, in_place=False, backward=backward)(body)


_ignoring_nan("fmax", lambda x, y: x >= y, "greater")
_ignoring_nan("fmin", lambda x, y: x <= y, "lesser")


def _check_step(self: Tensor, values: Tensor) -> None:
    if self.dtype is not values.dtype:
        raise RuntimeError(f"heaviside: the dtypes must match, got {self.dtype} and {values.dtype}")


@pointwise("heaviside(Tensor self, Tensor values) -> Tensor", check=_check_step)
def heaviside(self: Tensor, values: Tensor) -> Tensor:
    """1 where ``self`` is positive, ``values`` where it is zero, and 0 elsewhere."""
    return where(self == 0, values, (self > 0).to(self.dtype))


# Divisors


@pointwise(
    "_euclid(Tensor self, Tensor other) -> (Tensor, Tensor)", accepts=INTEGER, in_place=False
)
def _euclid(self: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    for _ in range(_STEPS_PER_LAUNCH):
        left = self - prims.floor_divide(self, other) * other
        self, other = where(other == 0, self, other), where(other == 0, 0, left)
    return self, other


def _divisor(name: str, x: Tensor, y: Tensor) -> Tensor:
    """The greatest common divisor, of either sign."""
    dtype = common_dtype((x, y))
    if dtype._category is not dtypes.Category.INTEGER:
        raise NotImplementedError(f"{name}: not implemented for {dtype}")
    # Fibonacci numbers take the most steps: 1.44 for each bit.
    for _ in range(0, 12 * dtype.itemsize + 2, _STEPS_PER_LAUNCH):
        x, y = _euclid(x, y)
        if not anywhere(y):
            break
    return x


@composite("gcd(Tensor self, Tensor other) -> Tensor", in_place=True)
def gcd(self: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor."""
    return _divisor("gcd", self, other).abs()


@composite("lcm(Tensor self, Tensor other) -> Tensor", in_place=True)
def lcm(self: Tensor, other: Tensor) -> Tensor:
    """The least common multiple."""
    divisor = _divisor("lcm", self, other)
    return (self // where(divisor == 0, 1, divisor) * other).abs()
