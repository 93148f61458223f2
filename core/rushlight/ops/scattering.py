"""Writing or accumulating into the places that an index names.

Each is written in place, so that it costs only as much as it writes. Its other form copies first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator
from rushlight.loops.iteration import apart, check_distinct_elements
from rushlight.ops._declare import Declare, composite, function
from rushlight.ops._forms import write_out
from rushlight.ops._promotion import fit
from rushlight.ops.arithmetic import where
from rushlight.ops.gathering import along, as_index, covered_by, overwrite_, scatter_into
from rushlight.ops.joining import cat
from rushlight.ops.locating import flat_places, from_either_end
from rushlight.ops.views import batched_like
from rushlight.tensors import dtypes
from rushlight.tensors.strides import (
    broadcast,
    contiguous_format,
    memory_format,
    preserve_format,
    wrap_dim,
)
from rushlight.tensors.tensor import Tensor, method
from rushlight.tensors.wrappers import anywhere, innermost


def _writing(signature: str, format: memory_format = contiguous_format, **options: Any) -> Declare:
    """Declare ``name_`` from its body, and ``name`` as that on a copy.

    ``signature`` is the schema of ``name``, less its result.
    """

    def decorate(body: Callable[..., Tensor]) -> Operator:
        def on_copy(self: Tensor, *rest: Any) -> Tensor:
            return in_place.apply((self.clone(memory_format=format), *rest))

        on_copy.__doc__ = f"``{body.__name__}`` into a copy."
        copying = composite(f"{signature} -> Tensor", **options)(on_copy)
        in_place = composite(str(copying.schema.in_place()), **options)(body)
        copying.takes_host_scalars = in_place.takes_host_scalars = "numbers" in options
        return in_place

    return decorate


def _product_gradients(
    grad: Tensor, self: Tensor, dim: int, index: Tensor, src: Tensor
) -> tuple[Tensor, Tensor]:
    """A factor's gradient is the product of the others, so zeros are kept out of the division."""
    self = batched_like(self, index, src)
    is_zero = src == 0
    nonzero = src.masked_fill(is_zero, 1)
    product = _combine_(self.new_ones(self.shape), dim, index, nonzero, "mul")
    # The zeros multiply apart, to 1 if there is none. Their sum is the only one, if there is one.
    count = self.new_zeros(self.shape, dtype=dtypes.int64).scatter_add_(dim, index, is_zero.long())
    total = self.new_zeros(self.shape).scatter_add_(dim, index, where(is_zero, src, 0))
    zeros = where(count == 0, 1, where(count == 1, total, 0))
    among = count.gather(dim, index)
    other_zeros = where(among == 1, 1, where(among == 2, total.gather(dim, index) - src, 0))
    others = where(is_zero, other_zeros, zeros.gather(dim, index) / nonzero)
    return grad * product * zeros, (grad * self * product).gather(dim, index) * others


def _combine_backward(
    grad: Tensor, self: Tensor, dim: int, index: Tensor, src: Tensor, how: str, result: Tensor
) -> tuple[Tensor, Tensor]:
    if how == "mul":
        return _product_gradients(grad, self, dim, index, src)
    stayed, won = self == result, src == result.gather(dim, index)
    share = grad / stayed.long().scatter_add_(dim, index, won.long())  # ties share equally
    return share * stayed, share.gather(dim, index) * won


@composite(
    "_combine_(Tensor(a!) self, int dim, Tensor index, Tensor src, str how) -> Tensor(a!)",
    derivative=Derivative("ScatterReduceBackward0", (("self", "src"), _combine_backward)),
)
def _combine_(self: Tensor, dim: int, index: Tensor, src: Tensor, how: str) -> Tensor:
    return scatter_into("scatter_reduce", self, dim, index, src, how)


_COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


def _identity(how: str, dtype: dtypes.dtype) -> float:
    if how in ("add", "mul"):
        return how == "mul"
    if dtype is dtypes.bool_:
        return how == "minimum"
    if dtype.is_floating_point:
        return math.inf if how == "minimum" else -math.inf
    return dtypes.iinfo(dtype).max if how == "minimum" else dtypes.iinfo(dtype).min


def _check_same_dtype(name: str, self: Tensor, source: Tensor) -> None:
    if source.dtype is not self.dtype:
        raise RuntimeError(
            f"{name}: self and the source must have one dtype, got {self.dtype} and {source.dtype}"
        )


@_writing(
    "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *,"
    " bool include_self=True)"
)
def scatter_reduce_(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    """As ``scatter_``, but all that goes to one place is reduced: by sum, prod, mean, amax or amin.

    What was there takes part if ``include_self``. A place that nothing goes to is left as it is.
    """
    name, reduce = "scatter_reduce", {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in _COMBINERS:
        raise RuntimeError(f"{name}: reduce must be one of {', '.join(_COMBINERS)}; got {reduce!r}")
    if reduce == "mean" and self.dtype is dtypes.bool_:
        raise NotImplementedError(f"{name}: the mean is not implemented for {self.dtype}")
    _check_same_dtype(name, self, src)
    how, index, src = _COMBINERS[reduce], apart(name, self, index), apart(name, self, src)
    if reduce in ("mean", "prod") and self.dtype is not dtypes.widened(self.dtype):
        wide = scatter_reduce_.apply((self.float(), dim, index, src.float(), reduce, include_self))
        return self.copy_(wide)
    src = covered_by(name, index, src)
    if not include_self:
        self.scatter_(dim, index, _identity(how, self.dtype))
    if how != "add":
        return _combine_(self, dim, index, src, how)
    self.scatter_add_(dim, index, src)
    if reduce == "mean":
        counts = index.new_full(self.shape, int(include_self), dtype=dtypes.int64)
        counts.scatter_add_(dim, index, counts.new_ones(()).expand(index.shape))
        self.div_(counts.clamp(min=1), rounding_mode=None if self.is_floating_point() else "floor")
    return self


def _slices(
    name: str, self: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, Tensor]:
    """The index and source with which ``scatter`` puts slice i of ``source`` at ``index[i]``."""
    dim = wrap_dim(name, dim, self.ndim)
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, got shape {index._impl.shape}")
    _check_same_dtype(name, self, source)
    spread = along(as_index(name, index), self._impl.shape or (1,), dim)
    if spread.shape != (source.shape or (1,)):
        raise RuntimeError(
            f"{name}: {index.numel()} indices into dimension {dim} of shape {self._impl.shape} "
            f"need a source of shape {spread._impl.shape}, got {source._impl.shape}"
        )
    return spread, source.reshape(spread.shape)


@_writing("index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)")
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> Tensor:
    """For dim 0, ``self[index[i]] += alpha * source[i]``, counting every duplicate."""
    index, source = _slices("index_add", self, dim, index, source)
    if alpha == 1:
        return self.scatter_add_(dim, index, source)
    wide = dtypes.widened(self.dtype)
    scaled = source.to(wide) * fit("index_add", alpha, wide)
    if wide is self.dtype:
        return self.scatter_add_(dim, index, scaled)
    return self.copy_(self.to(wide).scatter_add_(dim, index, scaled))


@_writing(
    "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *,"
    " bool include_self=True)"
)
def index_reduce_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    """As ``index_add_``, with the prod, mean, amax or amin of ``scatter_reduce_``."""
    if reduce not in ("prod", "mean", "amax", "amin"):
        raise RuntimeError(f"index_reduce: reduce must be prod, mean, amax or amin; got {reduce!r}")
    index, source = _slices("index_reduce", self, dim, index, source)
    return scatter_reduce_.apply((self, dim, index, source, reduce, include_self))


@_writing("index_copy(Tensor self, int dim, Tensor index, Tensor source)")
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """For dim 0, ``self[index[i]] = source[i]``."""
    if index.numel() != (source.size(dim) if source.ndim else 1):
        raise IndexError(
            f"index_copy: got {index.numel()} indices for dimension {dim} of a source of shape "
            f"{source._impl.shape}"
        )
    return self.scatter_(dim, *_slices("index_copy", self, dim, index, source))


@_writing(
    "index_fill(Tensor self, int dim, Tensor index, Tensor value)",
    preserve_format,
    numbers=("value",),
)
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """Set the listed entries of one dimension to a number, or to that of a 0-dim tensor."""
    if index.ndim > 1:
        raise RuntimeError(f"index_fill: the index must be a vector, got shape {index._impl.shape}")
    if index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill: the index must be int64, got {index.dtype}")
    dim, shape = wrap_dim("index_fill", dim, self.ndim), self._impl.shape or (1,)
    index = from_either_end(apart("index_fill", self, index), shape[dim])
    if not isinstance(value, Tensor):
        return self.scatter_(dim, along(index, shape, dim), value)
    # Through a mask, an entry that is listed twice adds to the value's gradient once.
    mask = index.new_zeros(shape[dim], dtype=dtypes.bool_).scatter_(0, index, True)
    return self.masked_fill_(along(mask, shape, dim).view(self.shape), value)


@_writing("put(Tensor self, Tensor index, Tensor source, bool accumulate=False)", preserve_format)
def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    """Write, or add, ``source``'s elements at places that count through the flattened tensor."""
    _check_same_dtype("put", self, source)
    check_distinct_elements("put", self._impl)
    if index.numel() != source.numel():
        raise IndexError(f"put: got {index.numel()} indices for {source.numel()} elements")
    flat, places = self.ravel(), flat_places("put", apart("put", self, index), self)
    (flat.scatter_add_ if accumulate else flat.scatter_)(0, places, source.flatten())
    return self if self.is_contiguous() else self.copy_(flat.view(self.shape))


@composite("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", in_place=True)
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The elements of ``source``, in turn, where the bool mask holds, and ``self`` elsewhere."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_scatter: the mask must be bool, got {mask.dtype}")
    _check_same_dtype("masked_scatter", self, source)
    mask = mask.expand(broadcast("masked_scatter", [self._impl.shape, mask._impl.shape]))
    counts = mask.flatten().cumsum(0)
    if anywhere(counts[-1:] > source.numel()):
        raise RuntimeError(
            f"masked_scatter: the mask has {innermost(counts).max().item()} places, but the "
            f"source has only {source.numel()} elements"
        )
    # The places before the first that the mask holds at read a spare element.
    supply = cat([source.new_zeros(1), source.flatten()])
    return where(mask, supply.gather(0, counts).view(mask.shape), self).contiguous()


_SCATTER_REDUCTIONS = {"add": "sum", "multiply": "prod"}


@method
def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """For dim 1, ``self[i, index[i, j]] = src[i, j]``, or one ``value``.

    With ``reduce``, "add" or "multiply", each is combined with what is there.
    """
    if (src is None) == (value is None):
        raise TypeError("scatter: give either src or value")
    src = value if src is None else src
    if reduce is None:
        return overwrite_(self, dim, index, src)
    if reduce not in _SCATTER_REDUCTIONS:
        raise RuntimeError(f"scatter: reduce must be add or multiply, got {reduce!r}")
    if not isinstance(src, Tensor):
        src = self.new_full((), src).expand(index.shape)
    return scatter_reduce_(self, dim, index, src, _SCATTER_REDUCTIONS[reduce])


@function
@method
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """``scatter_`` into a copy."""
    if out is not None:
        return write_out(
            "scatter", out, scatter, input, dim, index, src, value=value, reduce=reduce
        )
    copy = batched_like(input, index, src).clone(memory_format=contiguous_format)
    return copy.scatter_(dim, index, src, value=value, reduce=reduce)
