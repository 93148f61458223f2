"""Summaries built on the plain reductions: ranges, counts, sums that skip NaN, and covariance."""

from __future__ import annotations

from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops._declare import composite
from rushlight.ops._families import reduction
from rushlight.ops._promotion import INT_TO_FLOAT, NONE, promoted
from rushlight.ops.arithmetic import where
from rushlight.ops.complex_parts import join
from rushlight.ops.reductions import Dims, unreduce
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere

_OVER = "Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None"


@composite("aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)")
def aminmax(self: Tensor, dim: int | None, keepdim: bool) -> Any:
    """The least and the greatest values along ``dim``, or of all."""
    return return_types.aminmax((self.amin(dim, keepdim), self.amax(dim, keepdim)))


@reduction(
    "count_nonzero(Tensor self, int[1]? dim=None) -> Tensor", promotion=NONE, derivative=CONSTANT
)
def count_nonzero(self: Tensor, dim: Shape) -> Tensor:
    """The number of non-zero elements over ``dim``, or in all."""
    return self.bool().sum(dim, keepdim=True)


@reduction(
    "_nansum(Tensor self, int[1]? dim, bool keepdim) -> Tensor",
    derivative=Derivative(
        "NansumBackward0",
        self=lambda grad, self, dim: where(self.isnan(), 0, unreduce(grad, self._impl, dim)),
    ),
)
def _nansum(self: Tensor, dim: Shape) -> Tensor:
    return where(self.isnan(), 0, self).sum(dim, keepdim=True)


@composite(f"nansum({_OVER}) -> Tensor")
def nansum(self: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    """``sum``, with NaN left out."""
    if not self.dtype._is_inexact:
        return self.sum(dim, keepdim, dtype=dtype)
    if dtype in (None, self.dtype):
        return _nansum(self, dim, keepdim)
    return where(self.isnan(), 0, self).sum(dim, keepdim, dtype=dtype)


@composite(f"nanmean({_OVER}) -> Tensor")
def nanmean(self: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    """``mean``, with NaN left out."""
    dtype = dtype or self.dtype
    if not (self.dtype._is_inexact and dtype._is_inexact):
        raise RuntimeError(f"nanmean: expected floating-point dtypes, got {self.dtype} to {dtype}")
    total = _nansum(self.to(dtype).to(dtypes.widened(dtype)), dim, keepdim)
    return (total / (self == self).sum(dim, keepdim)).to(dtype)


def _check_weights(name: str, weights: Tensor, count: int, floating: bool) -> None:
    is_right_kind = weights.is_floating_point() == floating and weights.dtype is not dtypes.bool_
    if weights.ndim > 1 or weights.numel() != count or not is_right_kind:
        raise RuntimeError(
            f"cov: {name} must be a vector of {count} {'floats' if floating else 'integers'}, got "
            f"{weights.dtype} of shape {weights._impl.shape}"
        )
    if anywhere(~(weights >= 0)):
        raise RuntimeError(f"cov: {name} must not be negative")


def _variables(name: str, self: Tensor) -> Tensor:
    """A row of observations for each variable, in the dtype that is computed in."""
    if self.ndim > 2 or self.dtype is dtypes.bool_:
        raise RuntimeError(
            f"{name}: expected numbers in at most 2 dimensions, got {self.dtype} of shape "
            f"{self._impl.shape}"
        )
    rows = self if self.ndim == 2 else self.reshape(1, self.numel())
    return rows.to(dtypes.widened(promoted(self.dtype, INT_TO_FLOAT)))


@composite(
    "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor"
)
def cov(self: Tensor, correction: int, fweights: Tensor | None, aweights: Tensor | None) -> Tensor:
    """The covariance of each row with each, where a column is one observation.

    ``fweights`` says how often each was observed, and ``aweights`` how much it counts.
    """
    rows, dtype = _variables("cov", self), promoted(self.dtype, INT_TO_FLOAT)
    if aweights is not None:
        dtype = promoted(dtypes.promote_types(self.dtype, aweights.dtype), INT_TO_FLOAT)
        rows = rows.to(dtypes.widened(dtype))
    weights = rows.new_ones(count := rows.shape[1], dtype=rows.dtype.to_real())
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            _check_weights(name, given, count, floating=name == "aweights")
            weights = weights * given.to(weights.dtype)
    total = weights.sum()
    if (fweights is not None or aweights is not None) and anywhere(total == 0):
        raise RuntimeError("cov: the weights sum to zero")
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = 1 if aweights is None else (weights * aweights.to(weights.dtype)).sum() / total
    covariance = centred @ (centred * weights).mH / (total - correction * lost).clamp(min=0)
    return covariance.squeeze().to(dtype)


@composite("corrcoef(Tensor self) -> Tensor")
def corrcoef(self: Tensor) -> Tensor:
    """Pearson's correlation of each row with each, where a column is one observation."""
    covariance = cov(_variables("corrcoef", self))
    if covariance.ndim:
        deviations = covariance.diagonal().real.sqrt()
        ratios = covariance / deviations.unsqueeze(1) / deviations
        correlation = ratios.real.clamp(-1, 1)
        if ratios.is_complex():
            correlation = join(correlation, ratios.imag.clamp(-1, 1))
    else:
        correlation = covariance / covariance
    return correlation.to(promoted(self.dtype, INT_TO_FLOAT))
