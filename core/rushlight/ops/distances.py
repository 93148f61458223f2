"""Norms, and the distances that they measure."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch import autocast
from rushlight.ops._declare import composite, function
from rushlight.ops._families import reduction
from rushlight.ops._forms import write_out
from rushlight.ops._promotion import FLOATING
from rushlight.ops.arithmetic import where
from rushlight.ops.linear_algebra import nuclear_norm
from rushlight.ops.reductions import norm_kind, norm_of, norm_slope, vector_norm
from rushlight.tensors import dtypes, strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, method

# Up to this many points on each side, cdist takes differences, which cancel less than products.
_FEW_POINTS = 25
_USES_PRODUCTS = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


def converted_for_norm(input: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    if dtype is not None:
        is_alike = input.dtype._is_inexact and input.dtype._category is dtype._category
        if not is_alike or dtypes.promote_types(input.dtype, dtype) is not dtype:
            raise RuntimeError(f"norm: cannot take the norm of {input.dtype} in {dtype}")
        input = input.to(dtype)
    return input


@function
@method
@autocast.applied_to
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The ``p``-norm of the elements over ``dim``, or of all. "fro" and None stand for 2.

    "nuc" is the sum of the singular values.
    """
    if out is not None:
        return write_out("norm", out, norm, input, p, dim, keepdim, dtype=dtype)
    dims = tuple(dim) if isinstance(dim, Sequence) else dim
    if p == "nuc":
        return nuclear_norm(converted_for_norm(input, dtype), dims, keepdim)
    if isinstance(p, str) and (p != "fro" or (isinstance(dims, tuple) and len(dims) > 2)):
        raise RuntimeError(f"norm: there is no {p!r} norm over dim={dim}")
    input = converted_for_norm(input, dtype)
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dims, keepdim)


@composite("dist(Tensor self, Tensor other, Scalar p=2) -> Tensor")
def dist(self: Tensor, other: Tensor, p: float) -> Tensor:
    """The ``p``-norm of ``self - other``."""
    return vector_norm(self - other, p)


@composite("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", in_place=True)
def renorm(self: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along ``dim`` whose ``p``-norm exceeds ``maxnorm``."""
    if not (p > 0 and maxnorm >= 0):
        raise RuntimeError(f"renorm: expected p > 0 and maxnorm >= 0, got {p} and {maxnorm}")
    if self.ndim < 2:
        raise RuntimeError(f"renorm: expected at least 2 dimensions, got shape {self._impl.shape}")
    dim = strides.wrap_dim("renorm", dim, self.ndim)
    wide = self.to(dtypes.widened(self.dtype))
    norms = vector_norm(wide, p, tuple([d for d in range(self.ndim) if d != dim]), keepdim=True)
    exceeds = norms > maxnorm
    factor = where(exceeds, where(exceeds, norms + 1e-7, 1).reciprocal() * maxnorm, 1)
    return (wide * factor).to(self.dtype).contiguous()


@reduction(
    "_distance_backward(Tensor grad, Tensor x, Tensor y, Tensor distance, str kind, float p,"
    " int dim) -> Tensor"
)
def _distance_backward(
    grad: Tensor, x: Tensor, y: Tensor, distance: Tensor, kind: str, p: Tensor, dim: Shape
) -> Tensor:
    return (grad * norm_slope(x - y, distance, kind, p)).sum(dim, keepdim=True)


@reduction(
    "_distance(Tensor x, Tensor y, str kind, float p, int dim) -> Tensor",
    accepts=FLOATING,
    derivative=Derivative(
        "CdistBackward0",
        x=lambda grad, x, y, result, kind, p: _distance_backward(
            grad.unsqueeze(-1), x, y, result.unsqueeze(-1), kind, p, -2
        ).unsqueeze(-2),
        y=lambda grad, x, y, result, kind, p: _distance_backward(
            grad.unsqueeze(-1), y, x, result.unsqueeze(-1), kind, p, -3
        ).unsqueeze(-3),
    ),
)
def _distance(x: Tensor, y: Tensor, kind: str, p: Tensor, dim: Shape) -> Tensor:
    """Between points of shapes (..., P, 1, M) and (..., 1, R, M), with no difference stored."""
    return norm_of(x - y, kind, p, dim)


def _distance_by_products(x: Tensor, y: Tensor) -> Tensor:
    squared = (x * x).sum(-1, keepdim=True) + (y * y).sum(-1).unsqueeze(-2) - 2 * (x @ y.mT)
    coincide = squared <= 0
    return where(coincide, 0, where(coincide, 1, squared).sqrt())


@function
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The ``p``-norm distance from each row of ``x1`` to each row of ``x2``, in batches."""
    if compute_mode not in _USES_PRODUCTS:
        raise ValueError(
            f"cdist: compute_mode must be one of {list(_USES_PRODUCTS)}, got {compute_mode!r}"
        )
    left, right = x1._impl.shape, x2._impl.shape
    if min(len(left), len(right)) < 2 or left[-1] != right[-1]:
        raise RuntimeError(f"cdist: expected matrices of equal width, got {left} and {right}")
    if x1.dtype is not x2.dtype or not x1.is_floating_point():
        raise RuntimeError(f"cdist: expected one floating dtype, got {x1.dtype} and {x2.dtype}")
    if not p >= 0:
        raise RuntimeError(f"cdist: p must not be negative, got {p}")
    uses_products = _USES_PRODUCTS[compute_mode]
    if uses_products is None:
        uses_products = max(left[-2], right[-2]) > _FEW_POINTS
    if p == 2 and uses_products:
        wide = dtypes.widened(x1.dtype)
        return _distance_by_products(x1.to(wide), x2.to(wide)).to(x1.dtype)
    kind = norm_kind(p if left[-1] else 1)  # points with no coordinates are at distance 0
    return _distance(x1.unsqueeze(-2), x2.unsqueeze(-3), kind, p, -1)
