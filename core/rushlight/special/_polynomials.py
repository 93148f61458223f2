"""The orthogonal polynomials, each element at its own degree.

A degree is rounded towards zero, and one that is negative or not finite gives 0. Chebyshev's have
a closed form. The others run their recurrence as far as the greatest degree, which is read first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.dispatch.backend import Backend, structured
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.state import below_layers
from rushlight.ops._declare import composite, planned
from rushlight.ops._families import pointwise
from rushlight.ops.arithmetic import where
from rushlight.ops.reshaping import broadcast_tensors
from rushlight.special._common import widened_pair
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

_STEPS = 16  # of a recurrence, in one kernel
_GREATEST_DEGREE = 1 << 20  # for a recurrence, whose time grows with it


@pointwise("_degree(Tensor n) -> Tensor")
def _degree(n: Tensor) -> Tensor:
    return where(n.isfinite() & (n > -1), n.abs().floor(), -1)


def _closed_chebyshev(x: Tensor, n: Tensor, excess: Tensor) -> Tensor:
    """``T(n, x) + excess * U(n - 1, x)``, from the angle of ``|x|``, which is imaginary past 1."""
    size, excess = x.abs(), where(x < 0, -excess, excess)
    sine = (1 - size).abs().sqrt() * (1 + size).sqrt()
    ratio, angle = where(excess == 0, 0, excess / sine), n * sine.atan2(size)
    inside = angle.cos() + ratio * angle.sin()
    # The exponential of half the angle, since that of the whole overflows before the result does.
    rise = (0.5 * n * size.acosh()).expm1()
    half = rise + 1
    sinh_over_power = rise / half * ((rise + 2) / half) * (0.5 + 0.5 / (half * half))
    outside = (1 + ratio) * sinh_over_power * half * half + 1 / (half * half)
    outside = where(half.isinf(), half, outside)
    value = where(size == 1, 1 + excess * n, where(size < 1, inside, outside))
    return where((x < 0) & (n / 2).floor().ne(n / 2), -value, value)


# The kinds differ in launch arguments alone, so that one long kernel serves all eight.
@pointwise("_chebyshev(Tensor x, Tensor n, float slope, float offset) -> Tensor")
def _chebyshev(x: Tensor, n: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    """The polynomial of degree 1 is ``x + slope * x + offset``."""
    excess = where(slope == 0, 0, slope * x) + offset
    before, last = x._full_like(1), x + excess
    value = where(n == 1, last, where(n == 0, before, 0))
    for degree in range(2, _STEPS + 1):  # exact for small integers, as the closed form is not
        before, last = last, 2 * x * last - before
        value = where(n == degree, last, value)
    return where((n > _STEPS) | value.isnan(), _closed_chebyshev(x, n, excess), value)


#: The polynomial of degree k + 1, from x, k, and those of degrees k and k - 1.
_RECURRENCES: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "hermite_polynomial_h": lambda x, k, p, q: 2 * x * p - 2 * k * q,
    "hermite_polynomial_he": lambda x, k, p, q: x * p - k * q,
    "laguerre_polynomial_l": lambda x, k, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1),
    "legendre_polynomial_p": lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
}


@pointwise(
    "_raise_degree(Tensor x, Tensor n, Tensor last, Tensor before, float start, str name) "
    "-> (Tensor, Tensor)"
)
def _raise_degree(
    x: Tensor, n: Tensor, last: Tensor, before: Tensor, start: Tensor, name: str
) -> tuple[Tensor, Tensor]:
    for step in range(_STEPS):
        k = start + step
        before, last = last, where(k < n, _RECURRENCES[name](x, k, last, before), last)
    return last, before


def _recur(result: Tensor, x: Tensor, n: Tensor, name: str) -> None:
    if (greatest := int(n.max().item())) > _GREATEST_DEGREE:
        raise ValueError(f"{name}: the degree must be at most {_GREATEST_DEGREE}, got {greatest}")
    last, before = (n >= 0).to(x.dtype), x.new_zeros(x.shape)
    for start in range(0, greatest, _STEPS):
        last, before = _raise_degree(x, n, last, before, float(start), name)
    result.copy_(last)


def _batch(args: list[Any], batched: list[bool]) -> Any:
    return _by_recurrence(*broadcast_tensors(*args[:2]), args[2])


@planned("_by_recurrence(Tensor x, Tensor n, str name) -> Tensor", batching=_batch)
def _by_recurrence(backend: Backend, *args: Any) -> Plan:
    fill = below_layers(_recur) if backend.runtime.holds_data else lambda *args: None
    return structured(_by_recurrence, args, fill)


_by_recurrence.shape_rule = lambda x, n, name: TensorImpl.dense(x._impl.shape, x.dtype, x.device)


def _declare(name: str, doc: str, evaluate: Callable[[Tensor, Tensor], Tensor]) -> None:
    def body(x: Tensor | float, n: Tensor | float) -> Tensor:
        points, degrees, dtype = widened_pair(name, x, n)
        return evaluate(points.detach(), _degree(degrees.detach())).to(dtype)

    body.__doc__ = doc
    schema = f"special_{name}(Tensor x, Tensor n) -> Tensor"
    composite(schema, variants="", numbers=("x", "n"))(body)


def _declare_chebyshev(letter: str, kind: str, slope: float, offset: float) -> None:
    name = f"chebyshev_polynomial_{letter}"
    doc = f"Chebyshev's polynomial of the {kind} kind and of degree ``n``."
    _declare(name, doc, lambda x, n: _chebyshev(x, n, slope, offset))
    doc = f"``{name}(2 * x - 1, n)``."
    _declare(f"shifted_{name}", doc, lambda x, n: _chebyshev(2 * x - 1, n, slope, offset))


def _declare_recurrence(name: str, whose: str) -> None:
    _declare(name, f"{whose} polynomial of degree ``n``.", lambda x, n: _by_recurrence(x, n, name))


_declare_chebyshev("t", "first", 0.0, 0.0)
_declare_chebyshev("u", "second", 1.0, 0.0)
_declare_chebyshev("v", "third", 1.0, -1.0)
_declare_chebyshev("w", "fourth", 1.0, 1.0)
_declare_recurrence("hermite_polynomial_h", "The physicists' Hermite")
_declare_recurrence("hermite_polynomial_he", "The probabilists' Hermite")
_declare_recurrence("laguerre_polynomial_l", "Laguerre's")
_declare_recurrence("legendre_polynomial_p", "Legendre's")
