"""Running totals other than ``cumsum``; and differences and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator, operators
from rushlight.dispatch.state import local
from rushlight.ops import prims
from rushlight.ops._declare import composite, function, synonyms
from rushlight.ops._families import rowwise
from rushlight.ops._promotion import INT_TO_FLOAT, INT_TO_LONG, NONE, NUMERIC, promoted
from rushlight.ops.arithmetic import where
from rushlight.ops.joining import cat
from rushlight.ops.logarithms import logaddexp
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, wrap_dim, wrap_dims
from rushlight.tensors.tensor import Tensor


def _length(name: str, x: Tensor, dim: int) -> int:
    return (x._impl.shape or (1,))[wrap_dim(name, dim, x.ndim)]


def _part(x: Tensor, dim: int, start: int | None, stop: int | None = None) -> Tensor:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, stop),)]


def _doublings(length: int) -> Iterator[int]:
    return (1 << power for power in range(max(length - 1, 0).bit_length()))


def scan_by_doubling(
    name: str, x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """An associative scan that has no primitive: each pass doubles the span that is combined."""
    result = x
    for step in _doublings(_length(name, x, dim)):
        combined = combine(_part(result, dim, 0, -step), _part(result, dim, step))
        result = cat([_part(result, dim, 0, step), combined], dim)
    return x.clone() if result is x else result


def _discounted(grad: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solve ``r[i] = grad[i] + factors[i] * r[i + 1]`` by doubling, with no division."""
    for step in _doublings(grad.shape[dim]):
        near = _part(grad, dim, 0, -step).addcmul(factors, _part(grad, dim, step))
        grad = cat([near, _part(grad, dim, -step)], dim)
        factors = _part(factors, dim, 0, -step) * _part(factors, dim, step)
    return grad


def _cumprod_backward(grad: Tensor, self: Tensor, dim: int) -> Tensor:
    if _length("cumprod", self, dim) <= 1:
        return grad
    wide = dtypes.widened(grad.dtype)
    x, grad = self.to(wide), grad.to(wide)
    if local.state.grad_enabled:  # slower, but its own derivatives are right at zeros too
        before = cat([_part(x, dim, 0, 1)._full_like(1), _part(x, dim, 0, -1)], dim).cumprod(dim)
        return before * _discounted(grad, _part(x, dim, 1), dim)
    # Divide each factor out of the products that have it. The first zero is left out of them
    # instead, and no product depends on what follows it.
    is_zero = x == 0
    zeros = is_zero.cumsum(dim)
    is_first_zero = is_zero & (zeros == 1)
    terms = grad * where(is_first_zero, 1, x).cumprod(dim)
    at_zero = where(zeros == 0, 0, terms).sum(dim, keepdim=True)
    leading = where(zeros == 0, terms, 0).flip(dim).cumsum(dim).flip(dim) / x
    return where(zeros == 0, leading, where(is_first_zero, at_zero, 0))


@rowwise(
    "cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
    promotion=INT_TO_LONG,
    accepts=NUMERIC,
    derivative=Derivative(self=_cumprod_backward),
)
def cumprod(self: Tensor, dim: Shape) -> Tensor:
    """The running product along ``dim``. Integers are multiplied as int64."""
    return prims.cumprod(self, dim)


def _scan_in_place(name: str) -> None:
    def body(self: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
        if dtype not in (None, self.dtype):
            raise RuntimeError(f"{name}_: dtype must be that of self, {self.dtype}, got {dtype}")
        source = self.clone() if self.requires_grad else self  # the backward may need it
        return self.copy_(getattr(source, name)(dim, dtype=self.dtype))

    body.__doc__ = f"The in-place form of ``{name}``."
    composite(f"{name}_(Tensor(a!) self, int dim, *, ScalarType? dtype=None) -> Tensor(a!)")(body)


_scan_in_place("cumsum")
_scan_in_place("cumprod")


def _to_records(grad: Tensor, dim: int, indices: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape).scatter_add_(dim, indices, grad)


def _running_extreme(running: Operator, word: str, combine: Operator) -> None:
    name = running.name

    def by_doubling(self: Tensor, dims: Shape) -> Tensor:
        return scan_by_doubling(name, self, dims[0] if dims else 0, combine).contiguous()

    @rowwise(
        f"_{name}(Tensor self, int dim) -> (Tensor, Tensor indices)",
        promotion=NONE,
        derivative=Derivative(f"{name.title()}Backward0", self=_to_records),
    )
    def fused(self: Tensor, dim: Shape) -> tuple[Tensor, Tensor]:
        values = running(self, dim)
        is_record = (self == values) | (self != self)
        return values, prims.cummax(where(is_record, prims.position(self, dim), 0), dim)

    def body(self: Tensor, dim: int) -> Any:
        return getattr(return_types, name)(fused(self, wrap_dim(name, dim, self.ndim)))

    running.decomposition = by_doubling
    body.__doc__ = f"The {word} value so far along ``dim``, and the last index that had it."
    composite(f"{name}(Tensor self, int dim) -> (Tensor values, Tensor indices)")(body)


_running_extreme(prims.cummax, "greatest", prims.maximum)
_running_extreme(prims.cummin, "least", prims.minimum)


def _logcumsumexp_backward(grad: Tensor, self: Tensor, result: Tensor, dim: int) -> Tensor:
    if self.ndim:
        grad = _discounted(grad, (_part(result, dim, 0, -1) - _part(result, dim, 1)).exp(), dim)
    return grad * (self - result).exp()


@composite(
    "_logcumsumexp(Tensor self, int dim) -> Tensor",
    derivative=Derivative("LogcumsumexpBackward0", self=_logcumsumexp_backward),
)
def _logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return scan_by_doubling("logcumsumexp", self, dim, logaddexp)


@composite("logcumsumexp(Tensor self, int dim) -> Tensor")
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    """``log(cumsum(exp(self)))`` along ``dim``, without overflow."""
    if not self.dtype._is_inexact:
        raise NotImplementedError(f"logcumsumexp: not implemented for {self.dtype}")
    return _logcumsumexp(self.to(dtypes.widened(self.dtype)), dim).to(self.dtype).contiguous()


@composite(
    "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor"
)
def diff(self: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    """Each element along ``dim`` less the one before it, ``n`` times over; for bools, ``^``."""
    parts = [x for x in (prepend, self, append) if x is not None]
    if n < 0 or not self.ndim or any(x.ndim != self.ndim for x in parts):
        shapes = [x._impl.shape for x in parts]
        raise RuntimeError(f"diff: cannot take differences of order {n} over shapes {shapes}")
    dim = wrap_dim("diff", dim, self.ndim)
    result = cat(parts, dim) if n and len(parts) > 1 else self
    for _ in range(min(n, result.shape[dim])):
        later, earlier = _part(result, dim, 1), _part(result, dim, 0, -1)
        result = later ^ earlier if result.dtype is dtypes.bool_ else later - earlier
    return self.clone() if result is self else result


def _slopes(y: Tensor, steps: Tensor | float, dim: int, edge_order: int) -> Tensor:
    """From the parabola through each point and its neighbours, in terms of the chords' slopes."""
    chords = diff(y, 1, dim) / steps
    first, last = _part(chords, dim, 0, 1), _part(chords, dim, -1)
    if isinstance(steps, Tensor) and steps.ndim:
        before, after = _part(chords, dim, 0, -1), _part(chords, dim, 1)
        left, right = _part(steps, dim, 0, -1), _part(steps, dim, 1)
        inner = (right * before + left * after) / (left + right)
    else:
        inner = (_part(y, dim, 2) - _part(y, dim, 0, -2)) / steps / 2
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its ends
        first, last = 2 * first - _part(inner, dim, 0, 1), 2 * last - _part(inner, dim, -1)
    return cat([first, inner, last], dim)


@function
def gradient(
    input: Tensor,
    *,
    spacing: float | Sequence[float | Tensor] | None = None,
    dim: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """Estimate the slope along each of ``dim``, or every dimension, by central differences.

    ``spacing`` is the step between samples; or for each dimension, a step or the coordinates.
    """
    named = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    dims = wrap_dims("gradient", named, input.ndim)
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient: got {len(spacings)} spacings for {len(dims)} dimensions")
    if edge_order not in (1, 2) or any(input.size(d) <= edge_order for d in dims):
        raise RuntimeError(
            f"gradient: edge_order must be 1 or 2, and less than each size, got {edge_order} for "
            f"shape {input._impl.shape}"
        )
    if input.dtype in (dtypes.bool_, dtypes.uint8):
        raise RuntimeError(f"gradient: cannot take differences of {input.dtype}")
    results = []
    for d, steps in zip(dims, spacings, strict=True):
        dtype = input.dtype
        if isinstance(steps, Tensor) and steps.ndim:
            if steps.shape != (input.shape[d],) or steps.device != input.device:
                raise RuntimeError(
                    f"gradient: expected {input.shape[d]} coordinates on {input.device}, got shape "
                    f"{steps._impl.shape} on {steps.device}"
                )
            dtype = dtypes.promote_types(dtype, steps.dtype)
            steps = steps.to(dtypes.widened(steps.dtype)).diff()
            steps = steps.view([-1 if n == d else 1 for n in range(input.ndim)])
        slopes = _slopes(input.to(dtypes.widened(input.dtype)), steps, d, edge_order)
        results.append(slopes.to(promoted(dtype, INT_TO_FLOAT)))
    return tuple(results)


def _trapezoid_rule(name: str, doc: str, total: Callable[[Tensor, int], Tensor]) -> None:
    def integrate(y: Tensor, steps: Tensor | float, dim: int, dtype: dtypes.dtype) -> Tensor:
        if not y.ndim:
            raise IndexError(f"{name}: a 0-dim tensor has no dimension {dim}")
        if dtypes.bool_ in (y.dtype, dtype):
            raise RuntimeError(f"{name}: cannot integrate bools")
        dtype = promoted(dtype, INT_TO_FLOAT)
        y, dim = y.to(dtypes.widened(y.dtype)), wrap_dim(name, dim, y.ndim)
        areas = (_part(y, dim, 0, -1) + _part(y, dim, 1)) * steps
        return (total(areas, dim - y.ndim) / 2).to(dtype)

    def between(y: Tensor, x: Tensor, dim: int) -> Tensor:
        inner = wrap_dim(name, dim, y.ndim) - max(y.ndim, 1)
        if x.dtype is dtypes.bool_ or (x.ndim == 1 and x.shape[0] != y.size(dim)):
            raise RuntimeError(
                f"{name}: {x.dtype} of shape {x._impl.shape} cannot be the coordinates along "
                f"dimension {dim} of shape {y._impl.shape}"
            )
        dtype = dtypes.promote_types(y.dtype, x.dtype)
        if x.ndim == 1:
            x = x.view(x.shape[0], *[1] * (-inner - 1))
        x = x.view((1,) * (y.ndim - x.ndim) + x._impl.shape).to(dtypes.widened(x.dtype))
        return integrate(y, x.diff(dim=inner), dim, dtype)

    def evenly(y: Tensor, dx: float, dim: int) -> Tensor:
        return integrate(y, dx, dim, y.dtype)

    between.__doc__ = f"{doc} along ``dim`` by the trapezoid rule, with ``y`` sampled at ``x``."
    evenly.__doc__ = f"{doc} along ``dim`` by the trapezoid rule, with samples ``dx`` apart."
    composite(f"{name}.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor")(between)
    composite(f"{name}.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor")(evenly)


_trapezoid_rule("trapezoid", "The integral", lambda areas, dim: areas.sum(dim))
_trapezoid_rule(
    "cumulative_trapezoid", "The running integral", lambda areas, dim: areas.cumsum(dim)
)
synonyms(operators["aten.trapezoid.x"], "trapz")
