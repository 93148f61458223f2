"""Reductions and scans."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.dispatch.keys import Plan
from rushlight.ops import prims
from rushlight.ops._declare import composite, staged
from rushlight.ops._families import reduction, rowwise
from rushlight.ops._promotion import FLOATING, INEXACT, INT_TO_FLOAT, INT_TO_LONG, NONE, NUMERIC
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, wrap_dims
from rushlight.tensors.tensor import Tensor

Dims = Shape | int | None


def _reduced(dim: Dims, rank: int) -> Shape:
    named = (dim,) if isinstance(dim, int) else dim
    return wrap_dims("reduction", named, rank) if named and rank else tuple(range(rank))


def unreduce(x: Tensor, source: TensorImpl, dim: Dims) -> Tensor:
    """View a reduction's result, or its gradient, with the reduced dimensions kept."""
    if len(x._impl.shape) in (0, len(source.shape)):
        return x
    dims = _reduced(dim, len(source.shape))
    return x.view([1 if d in dims else size for d, size in enumerate(source.shape)])


def _count(source: TensorImpl, dim: Dims) -> int:
    return math.prod([source.shape[d] for d in _reduced(dim, len(source.shape))])


def _spread(grad: Tensor, self_impl: TensorImpl, dim: Dims) -> Tensor:
    return unreduce(grad, self_impl, dim).expand(self_impl.shape)


@reduction(
    "sum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    promotion=INT_TO_LONG,
    derivative=Derivative(self=_spread),
)
def sum(self: Tensor, dim: Shape) -> Tensor:
    """The sum over ``dim``, or over everything. Integers are summed as int64."""
    return (prims.amax if self.dtype is dtypes.bool_ else prims.sum)(self, dim)


@reduction(
    "mean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    accepts=INEXACT,
    derivative=Derivative(
        self=lambda grad, self_impl, dim: _spread(grad / _count(self_impl, dim), self_impl, dim)
    ),
)
def mean(self: Tensor, dim: Shape) -> Tensor:
    """The mean over ``dim``, or over everything."""
    return self.sum(dim, keepdim=True) / prims.length(self, dim)


@rowwise("_prod_backward(Tensor grad, Tensor self, int[] dim) -> Tensor")
def _prod_backward(grad: Tensor, self: Tensor, dim: Shape) -> Tensor:
    # The product of the others, which dividing the whole would lose wherever there is a zero.
    is_zero = self == 0
    safe, zeros = where(is_zero, 1, self), is_zero.sum(dim, keepdim=True)
    # With one zero among the others, their product is that zero times the rest: written so, it
    # can be differentiated again.
    lone = where(is_zero, self, 0).sum(dim, keepdim=True) - where(is_zero, self, 0)
    others = zeros - is_zero.long()
    return (
        grad
        * safe._prod(dim, keepdim=True)
        / safe
        * where(others == 0, 1, where(others == 1, lone, 0))
    )


@reduction(
    "_prod(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    promotion=INT_TO_LONG,
    derivative=Derivative(
        "ProdBackward0",
        self=lambda grad, self, dim: _prod_backward(
            unreduce(grad, self._impl, dim), self, _reduced(dim, self.ndim)
        ),
    ),
)
def _prod(self: Tensor, dim: Shape) -> Tensor:
    return (prims.amin if self.dtype is dtypes.bool_ else prims.prod)(self, dim)


@composite(
    "prod(Tensor self, int? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"
)
def prod(self: Tensor, dim: int | None, keepdim: bool, dtype: dtypes.dtype | None) -> Tensor:
    """The product over ``dim``, or over everything. Integers are multiplied as int64."""
    return self._prod(dim, keepdim, dtype=dtype)


def _needs_elements(name: str) -> Callable[..., None]:
    def check(self: Tensor, dim: Dims, keepdim: bool) -> None:
        named, shape = (dim,) if isinstance(dim, int) else dim, self._impl.shape
        if not named and 0 in shape:
            error = IndexError if name.startswith("arg") else RuntimeError
            raise error(f"{name}: a tensor of shape {shape} has no elements; name a dim that has")
        if shape and 0 in [shape[d] for d in wrap_dims(name, named or (), len(shape))]:
            raise IndexError(f"{name}: cannot reduce {dim} of shape {shape}, where it is empty")

    return check


def _attains(self: Tensor, extreme: Tensor) -> Tensor:
    return (self == extreme) | self.isnan()


@rowwise("_extreme_backward(Tensor grad, Tensor self, Tensor extreme, int[] dim) -> Tensor")
def _extreme_backward(grad: Tensor, self: Tensor, extreme: Tensor, dim: Shape) -> Tensor:
    hits = _attains(self, extreme)
    return where(hits, grad / hits.sum(dim, keepdim=True), 0)


def _share_among_ties(grad: Tensor, self: Tensor, result: Tensor, dim: Dims) -> Tensor:
    grad, result = unreduce(grad, self._impl, dim), unreduce(result, self._impl, dim)
    return _extreme_backward(grad, self, result, _reduced(dim, self.ndim))


@reduction(
    "amax(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor",
    check=_needs_elements("amax"),
    derivative=Derivative(self=_share_among_ties),
)
def amax(self: Tensor, dim: Shape) -> Tensor:
    """The greatest value over ``dim``, or NaN if there is one."""
    return prims.amax(self, dim)


@reduction(
    "amin(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor",
    check=_needs_elements("amin"),
    derivative=Derivative(self=_share_among_ties),
)
def amin(self: Tensor, dim: Shape) -> Tensor:
    """The least value over ``dim``, or NaN if there is one."""
    return prims.amin(self, dim)


def _first(self: Tensor, extreme: Tensor, dim: Shape) -> Tensor:
    candidates = where(_attains(self, extreme), prims.position(self, dim), prims.length(self, dim))
    return prims.amin(candidates, dim)


@reduction(
    "argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
    accepts=NUMERIC,
    check=_needs_elements("argmax"),
    derivative=CONSTANT,
)
def argmax(self: Tensor, dim: Shape) -> Tensor:
    """The index of the first greatest value along ``dim``, or in the flattened tensor."""
    return _first(self, prims.amax(self, dim), dim)


@reduction(
    "argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
    accepts=NUMERIC,
    check=_needs_elements("argmin"),
    derivative=CONSTANT,
)
def argmin(self: Tensor, dim: Shape) -> Tensor:
    """The index of the first least value along ``dim``, or in the flattened tensor."""
    return _first(self, prims.amin(self, dim), dim)


def _extreme(name: str, word: str) -> None:
    """Declare the three overloads of ``max`` or ``min``."""

    def whole(self: Tensor) -> Any:
        return getattr(self, f"a{name}")()

    def along(self: Tensor, dim: int, keepdim: bool) -> Any:
        numeric = self.to(dtypes.int32) if self.dtype is dtypes.bool_ else self
        indices = getattr(numeric, f"arg{name}")(dim, keepdim=True)
        pair = self.gather(dim, indices), indices
        return getattr(return_types, name)([x if keepdim else x.squeeze(dim) for x in pair])

    def between(self: Tensor, other: Tensor) -> Any:
        return getattr(self, f"{name}imum")(other)

    whole.__doc__ = f"The {word} element."
    between.__doc__ = f"The same as ``{name}imum``."
    along.__doc__ = f"The {word} values along ``dim``, and their first indices."
    composite(f"{name}(Tensor self) -> Tensor")(whole)
    composite(f"{name}.other(Tensor self, Tensor other) -> Tensor")(between)
    composite(
        f"{name}.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)"
    )(along)


_extreme("max", "greatest")
_extreme("min", "least")


def _truth(self: Tensor, count: Tensor) -> Tensor:
    return count.to(dtypes.uint8 if self.dtype is dtypes.uint8 else dtypes.bool_)


@reduction(
    "_any(Tensor self, int[1]? dim, bool keepdim) -> Tensor",
    promotion=NONE,
    derivative=CONSTANT,
)
def _any(self: Tensor, dim: Shape) -> Tensor:
    return _truth(self, self.bool().sum(dim, keepdim=True) != 0)


@reduction(
    "_all(Tensor self, int[1]? dim, bool keepdim) -> Tensor",
    promotion=NONE,
    derivative=CONSTANT,
)
def _all(self: Tensor, dim: Shape) -> Tensor:
    return _truth(self, self.logical_not().sum(dim, keepdim=True) == 0)


# Unlike the other reductions, these two take an empty list to mean no dimensions, and not all.
@composite("any(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", derivative=CONSTANT)
def any(self: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """Whether any element over ``dim`` is non-zero."""
    return _truth(self, self != 0) if dim == () else _any.call(self, dim, keepdim)


@composite("all(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", derivative=CONSTANT)
def all(self: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """Whether every element over ``dim`` is non-zero."""
    return _truth(self, self != 0) if dim == () else _all.call(self, dim, keepdim)


@reduction(
    "_variance(Tensor self, int[1]? dim, float correction, bool keepdim) -> Tensor",
    accepts=FLOATING,
)
def _variance(self: Tensor, dim: Shape, correction: Tensor) -> Tensor:
    centred = self - self.mean(dim, keepdim=True)
    freedom = (prims.length(self, dim) - correction).clamp(min=0)
    # Taking out the rounding error of the mean leaves a row of equal values no variance at all.
    error = centred.mean(dim, keepdim=True) * centred.sum(dim, keepdim=True)
    squares = (centred * centred).sum(dim, keepdim=True) - where(error.isinf(), 0, error)
    return where(squares < 0, 0, squares) / freedom


def _spread_statistic(name: str, doc: str, finish: Callable[[Tensor], Tensor]) -> None:
    with_mean = name.endswith("_mean")

    def corrected(self: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> Any:
        if not self.dtype._is_inexact:
            raise RuntimeError(f"{name}: expected a floating-point tensor, got {self.dtype}")
        options = dim, 1 if correction is None else correction, keepdim
        if self.is_complex():
            variance = self.real._variance(*options) + self.imag._variance(*options)
        else:
            variance = self.to(dtypes.widened(self.dtype))._variance(*options)
        spread = finish(variance).to(self.dtype.to_real())
        return (spread, self.mean(dim, keepdim)) if with_mean else spread

    def along(self: Tensor, dim: Dims, unbiased: bool, keepdim: bool) -> Any:
        return corrected(self, dim, int(unbiased), keepdim)

    def whole(self: Tensor, unbiased: bool) -> Any:
        return corrected(self, None, int(unbiased), False)

    corrected.__doc__ = f"{doc}, dividing by the count less ``correction``, which is 1 by default."
    along.__doc__ = whole.__doc__ = f"{doc}, with a correction of 1 if ``unbiased``, and else 0."
    returns, variants = ("(Tensor, Tensor)", "function") if with_mean else ("Tensor", None)
    options = "*, Scalar? correction=None, bool keepdim=False"
    for signature, body in (
        (f".correction(Tensor self, int[1]? dim=None, {options})", corrected),
        (".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)", along),
        ("(Tensor self, bool unbiased)", whole),
    ):
        composite(f"{name}{signature} -> {returns}", variants=variants)(body)


def _root(squared: Tensor) -> Tensor:
    """The square root, with the subgradient zero at zero."""
    is_zero = squared == 0
    return where(is_zero, 0, where(is_zero, 1, squared).sqrt())


_spread_statistic("var", "The variance", lambda variance: variance)
_spread_statistic("std", "The standard deviation", _root)
_spread_statistic("var_mean", "The variance and the mean", lambda variance: variance)
_spread_statistic("std_mean", "The standard deviation and the mean", _root)


@reduction(
    "logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    promotion=INT_TO_FLOAT,
    derivative=Derivative(
        self=lambda grad, self, result, dim: (
            unreduce(grad, self._impl, dim) * (self - unreduce(result, self._impl, dim)).exp()
        )
    ),
)
def logsumexp(self: Tensor, dim: Shape) -> Tensor:
    """``log(sum(exp(self)))`` over ``dim``, without overflow."""
    top = prims.amax(self.real, dim)
    shift = where(top.isinf(), 0, top)
    return (self - shift).exp().sum(dim, keepdim=True).log() + shift


_NAMED_ORDERS = {0: "count", 1: "sum", 2: "euclidean", math.inf: "greatest", -math.inf: "least"}


def norm_kind(p: float) -> str:
    """Which formula serves the ``p``-norm. A body may branch on this, but not on ``p``."""
    return _NAMED_ORDERS.get(p, "general")


def norm_of(x: Tensor, kind: str, p: Tensor, dim: Shape) -> Tensor:
    """The norm of each row, for use in a body."""
    if kind in ("greatest", "least"):
        return (prims.amax if kind == "greatest" else prims.amin)(x.abs(), dim)
    if kind == "euclidean":
        return prims.sum(x * x, dim).sqrt()
    if kind == "general":
        return prims.sum(x.abs() ** p, dim) ** (1 / p)
    return prims.sum(x.abs() if kind == "sum" else (x != 0).to(x.dtype), dim)


def norm_slope(x: Tensor, norm: Tensor, kind: str, p: Tensor) -> Tensor:
    """The derivative of ``norm_of`` by each element, with the subgradient zero at zero."""
    if kind in ("greatest", "least"):
        return where(_attains(x.abs(), norm), x.sign(), 0)
    if kind == "euclidean":
        return where(norm == 0, 0, x / where(norm == 0, 1, norm))
    if kind == "general":
        is_flat = (x == 0) | (norm == 0)
        share = where(is_flat, 1, x.abs()) / where(is_flat, 1, norm)
        return where(is_flat, 0, x.sign() * share ** (p - 1))
    return x.sign() if kind == "sum" else x.sign() * 0


@rowwise(
    "_norm_backward(Tensor grad, Tensor self, Tensor norm, str kind, float p, int[] dim) -> Tensor"
)
def _norm_backward(
    grad: Tensor, self: Tensor, norm: Tensor, kind: str, p: Tensor, dim: Shape
) -> Tensor:
    if kind in ("greatest", "least"):
        grad = grad / _attains(self.abs(), norm).sum(dim, keepdim=True)
    return grad * norm_slope(self, norm, kind, p)


def _norm_gradient(
    grad: Tensor, self: Tensor, result: Tensor, kind: str, p: float, dim: Dims
) -> Tensor:
    grad, result = unreduce(grad, self._impl, dim), unreduce(result, self._impl, dim)
    return _norm_backward(grad, self, result, kind, p, _reduced(dim, self.ndim))


@reduction(
    "_norm(Tensor self, str kind, float p, int[1]? dim, bool keepdim) -> Tensor",
    accepts=FLOATING,
    derivative=Derivative("LinalgVectorNormBackward0", self=_norm_gradient),
)
def _norm(self: Tensor, kind: str, p: Tensor, dim: Shape) -> Tensor:
    return norm_of(self, kind, p, dim)


def vector_norm(x: Tensor, order: float, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The ``order``-norm of the elements over ``dim``."""
    if x.is_complex():
        x = x.abs()
    if not x.is_floating_point():
        raise RuntimeError(f"norm: expected a floating-point tensor, got {x.dtype}")
    if (order < 0 or order == math.inf) and not _count(x._impl, dim):
        raise RuntimeError(f"norm: no elements of shape {x._impl.shape} to take a {order}-norm of")
    return _norm.call(x, norm_kind(order), order, dim, keepdim)


@rowwise(
    "cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
    promotion=INT_TO_LONG,
    accepts=NUMERIC,
    derivative=Derivative(self=lambda grad, dim: grad.flip(dim).cumsum(dim).flip(dim)),
)
def cumsum(self: Tensor, dim: Shape) -> Tensor:
    """The running sum along ``dim``. Integers are summed as int64."""
    return prims.cumsum(self, dim)


@staged("sum_to_size(Tensor(a) self, int[] size) -> Tensor(a)", variants="method")
def sum_to_size(self: Tensor, size: Shape) -> Plan:
    """Undo broadcasting: sum the dimensions that a tensor of this size would be expanded in."""
    shape = self._impl.shape
    if not size:
        return lambda self, size: sum.call(self)
    if shape == size:
        return lambda self, size: self
    added = len(shape) - len(size)
    if added < 0 or builtins.any(n not in (1, shape[d]) for d, n in enumerate(size, added)):
        raise RuntimeError(f"sum_to_size: size {size} does not broadcast to {shape}")
    dims = (*range(added), *[d for d, n in enumerate(size, added) if n != shape[d]])
    if shape[added:] == size:
        return lambda self, size: sum.call(self, dims)
    return lambda self, size: sum.call(self, dims, True).view(size)
