"""Exact samplers that take more than one draw: gamma, and from it binomial and Poisson."""

from __future__ import annotations

import functools
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.autograd.function import Function, once_differentiable
from rushlight.ops.random import Source
from rushlight.tensors.runtime import device_types
from rushlight.tensors.wrappers import anywhere

_SERIES_END, _SERIES_TERMS = 2, 22
_NODES, _CUTOFF = 24, 28  # the integral ends where its integrand has fallen by exp(-_CUTOFF)


def _widest(x: Tensor) -> Tensor:
    has_double = rushlight.float64 in device_types[x.device.type].dtypes
    return x.detach().to(rushlight.float64 if has_double else rushlight.float32)


def _exponential(model: Tensor, source: Source) -> Tensor:
    return model.new_empty(model.shape).exponential_(generator=source)


def _gamma_from_one(shape: Tensor, source: Source) -> Tensor:
    """For shapes of at least 1, by Marsaglia and Tsang's rejection of a cubed normal number."""
    d = shape - 1 / 3
    result, is_pending = shape, shape.isfinite() & (d > 0)
    while True:
        z = d.new_empty(d.shape).normal_(generator=source)
        cube = (1 + z / (3 * d.sqrt())) ** 3
        is_accepted = z * z / 2 + d * (1 - cube + cube.log()) > -_exponential(d, source)
        result = (d * cube).where(is_pending & is_accepted, result)
        is_pending = is_pending & ~is_accepted
        if not anywhere(is_pending):
            return result


def _slope_by_series(a: Tensor, log_x: Tensor) -> Tensor:
    """Differentiates each term of the power series of the incomplete gamma function."""
    x, term, gap = log_x.exp(), 1 / a, (a + 1).digamma() - log_x
    total = term * gap
    for n in range(1, _SERIES_TERMS):
        term, gap = term * x / (a + n), gap + 1 / (a + n)
        total = total + term * gap
    return total


@functools.cache
def _gauss_legendre() -> list[tuple[float, float]]:
    from numpy.polynomial.legendre import leggauss

    nodes, weights = leggauss(_NODES)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


def _slope_by_quadrature(a: Tensor, log_x: Tensor) -> Tensor:
    """Integrates the density's derivative over the nearer tail, in ``u = log(t / x)``."""
    x, gap = log_x.exp(), log_x - a.digamma()
    end = (2 * _CUTOFF / x).sqrt().copysign(x - a)
    for _ in range(6):  # Newton's method
        end = end - (a * end - x * end.expm1() + _CUTOFF) / (a - x * end.exp())
    total = rushlight.zeros_like(x)
    for node, weight in _gauss_legendre():
        u = end * node
        total = total + weight * (a * u - x * u.expm1()).exp() * (gap + u)
    return total * end


def log_gamma_slope(a: Tensor, log_x: Tensor) -> Tensor:
    """How the logarithm of a gamma draw moves with the shape ``a``, at a fixed quantile."""
    return _slope_by_series(a, log_x).where(
        log_x.exp() < _SERIES_END, _slope_by_quadrature(a, log_x)
    )


class _LogGamma(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(shape: Tensor, source: Source) -> Tensor:
        a = _widest(shape)
        return _gamma_from_one(a + 1, source).log() - _exponential(a, source) / a

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        shape, log_x = ctx.saved_tensors
        return (grad * log_gamma_slope(_widest(shape), log_x)).to(shape.dtype), None


def log_gamma(shape: Tensor, source: Source = None) -> Tensor:
    """Logarithms of standard gamma draws, in the widest dtype. Small shapes would underflow."""
    if not shape.is_floating_point():
        raise RuntimeError(f"a concentration must be floating point, got {shape.dtype}")
    drawn: Tensor = _LogGamma.apply(shape, source)
    return drawn


def _check_finite(what: str, values: Tensor, most: float | None = None) -> None:
    is_valid = values.isfinite() & (values >= 0)
    if anywhere(~is_valid if most is None else ~is_valid | (values > most)):
        bounds = "finite and not negative" if most is None else f"in [0, {most}]"
        raise RuntimeError(f"cannot sample: {what} must be {bounds}")


def binomial(count: Tensor, prob: Tensor, source: Source = None) -> Tensor:
    """How many of ``count`` uniform numbers are below ``prob``.

    Their median is a beta draw, and settles half of them. So it takes ``log2(count)`` rounds.
    """
    n, p = _widest(count), _widest(prob)
    _check_finite("a count", n)
    _check_finite("a probability", p, 1)
    found = rushlight.zeros_like(n)
    while anywhere(n > 0):
        rank = (n / 2).ceil()
        below = _gamma_from_one(rank.clamp(min=1), source)
        above = _gamma_from_one(n + 1 - rank, source)
        median = below / (below + above)
        is_below = (median < p) | (p == 1)
        found = found + rank * is_below
        n = (n - rank).where(is_below, rank - 1).clamp(min=0)
        p = ((p - median) / (1 - median)).where(is_below, p / median).where(p != 1, 1)
    return found.to(prob.dtype)


def poisson(rate: Tensor, source: Source = None) -> Tensor:
    """How many arrivals of a unit process come before the time ``rate``.

    An arrival's time is a gamma draw. Given one that is too late, those before it are uniform.
    """
    time = _widest(rate)
    _check_finite("a rate", time)
    count = last = rushlight.zeros_like(time)
    early, is_pending = count, time >= 0
    while True:
        more = (time + 4 * time.sqrt() + 4).floor()
        wait = _gamma_from_one(more, source)
        count, last = more.where(is_pending, count), wait.where(is_pending, last)
        is_pending = is_pending & (wait <= time)
        early, time = early + more * is_pending, time - wait * is_pending
        if not anywhere(is_pending):
            return (early + binomial(count - 1, time / last, source)).to(rate.dtype)
