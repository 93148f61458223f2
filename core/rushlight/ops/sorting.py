"""Sorting, and the statistics that are read off a sorted row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._promotion import INT_TO_FLOAT, promoted
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.joining import cat
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import wrap_dim
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere, innermost

# topk sorts whole rows unless they are this many times longer than k, and have enough elements
# between them to pay for a dozen more calls.
_LEAST_SAVING, _FEW_ELEMENTS = 16, 2048


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x._impl.shape else x.unsqueeze(0)


@composite(
    "argsort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None) -> Tensor",
    derivative=CONSTANT,
)
def argsort(self: Tensor, dim: int, descending: bool, stable: bool | None) -> Tensor:
    """The indices that sort along ``dim``, with NaN the greatest. The sort is always stable."""
    rows = _at_least_1d(self.transpose(dim, -1))
    # Reversing before and after keeps equal elements in their order.
    order = (
        (rows.shape[-1] - 1 - prims.argsort(rows.flip(-1))).flip(-1)
        if descending
        else prims.argsort(rows)
    )
    return order.transpose(dim, -1).contiguous().view(self.shape)


@composite(
    "sort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None)"
    " -> (Tensor values, Tensor indices)"
)
def sort(self: Tensor, dim: int, descending: bool, stable: bool | None) -> Any:
    """The sorted values along ``dim``, and where they came from. See ``argsort``."""
    order = self.argsort(dim, descending, stable=stable)
    return return_types.sort((self.gather(dim, order), order))


def _best_of(groups: Tensor, largest: bool) -> Tensor:
    """The element of each row that would be sorted first, where NaN is the greatest."""
    if largest or not groups.is_floating_point():
        return groups.amax(-1) if largest else groups.amin(-1)
    is_nan = groups.isnan()
    return where(is_nan.all(-1), math.nan, where(is_nan, math.inf, groups).amin(-1))


@composite(
    "_leading(Tensor rows, int k, bool largest) -> Tensor",
    shape=lambda rows, k, largest: TensorImpl.dense(
        (*rows.shape[:-1], k), dtypes.int64, rows.device
    ),
    derivative=CONSTANT,
)
def _leading(rows: Tensor, k: int, largest: bool) -> Tensor:
    """The first ``k`` indices of the stable order of the last dimension.

    Cut a long row into groups: only the ``k`` with the best elements can hold those, and only
    they are sorted, with whatever is left over at the end.
    """
    length = rows.shape[-1]
    if not 0 < k * _LEAST_SAVING <= length or rows.numel() < _FEW_ELEMENTS:
        return rows.argsort(-1, largest)[..., :k].contiguous()
    width = math.isqrt(length // k)
    whole, places = length - length % width, arange(length, device=rows.device)
    groups = rows[..., :whole].reshape(*rows.shape[:-1], -1, width)
    chosen = _leading(_best_of(groups, largest), k, largest).sort()[0]
    members = (chosen.unsqueeze(-1) * width + places[:width]).flatten(-2)
    candidates: Tensor = cat([members, places[whole:].expand(*rows.shape[:-1], -1)], -1)
    return candidates.gather(-1, _leading(rows.gather(-1, candidates), k, largest))


@composite(
    "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)"
    " -> (Tensor values, Tensor indices)"
)
def topk(self: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    """The ``k`` largest or smallest values along ``dim``, always in order, and their indices."""
    size = _at_least_1d(self).size(dim)
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: cannot take {k} of {size} elements")
    if self.ndim:
        order = _leading(self.detach().transpose(dim, -1).contiguous(), k, largest)
        order = order.transpose(dim, -1).contiguous()
    else:
        order = self.argsort(dim)
    return return_types.topk((self.gather(dim, order), order))


@composite("msort(Tensor self) -> Tensor")
def msort(self: Tensor) -> Tensor:
    """The values sorted along the first dimension."""
    return self.gather(0, self.argsort(0))


def _select(
    name: str, self: Tensor, dim: int, keepdim: bool, rank_of: Callable[[Tensor, Tensor], Tensor]
) -> Any:
    """One element of each row. ``rank_of`` gets the rows and their order, and says which."""
    dim = wrap_dim(name, dim, self.ndim)
    rows = _at_least_1d(self.detach()).transpose(dim, -1)
    if not rows.shape[-1]:
        raise IndexError(f"{name}: dimension {dim} of shape {self._impl.shape} is empty")
    if self.dtype is dtypes.bool_ and name != "mode":
        raise NotImplementedError(f"{name}: not implemented for torch.bool")
    order = rows.argsort()
    indices = order.gather(-1, rank_of(rows, order)).transpose(dim, -1).contiguous()
    pair = self.gather(dim, indices), indices
    kind = getattr(return_types, name)
    return kind([x if keepdim and self.ndim else x.squeeze(dim) for x in pair])


_SELECTED = "bool keepdim=False) -> (Tensor values, Tensor indices)"


@composite(f"kthvalue(Tensor self, SymInt k, int dim=-1, {_SELECTED}")
def kthvalue(self: Tensor, k: int, dim: int, keepdim: bool) -> Any:
    """The ``k``-th smallest value along ``dim``, counting from 1, and its index."""

    def rank_of(rows: Tensor, order: Tensor) -> Tensor:
        if not 1 <= k <= rows.shape[-1]:
            raise RuntimeError(f"kthvalue: k must be from 1 to {rows.shape[-1]}, got {k}")
        return order.new_full((*rows.shape[:-1], 1), k - 1)

    return _select("kthvalue", self, dim, keepdim, rank_of)


def _count_numbers(rows: Tensor) -> Tensor:
    return (rows == rows).sum(-1, keepdim=True)


def _share_among_equals(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    hits = (self == result) | (self.isnan() & result.isnan())
    return where(hits, grad / hits.sum(), 0)


def _median(name: str, skips_nan: bool) -> None:
    def rank_of(rows: Tensor, order: Tensor) -> Tensor:
        count = _count_numbers(rows)  # which is also the rank of the first NaN
        middle = (count - 1).clamp(min=0) >> 1
        return middle if skips_nan else where(count < rows.shape[-1], count, middle)

    def along(self: Tensor, dim: int, keepdim: bool) -> Any:
        return _select(name, self, dim, keepdim, rank_of)

    def whole(self: Tensor) -> Any:
        if self.numel():
            return along(self.reshape(-1), 0, False).values
        if self.is_floating_point():
            return self.new_full((), math.nan)
        return self.new_full((), dtypes.iinfo(self.dtype).min if self.itemsize >= 4 else 0)

    rule = "NaN is left out." if skips_nan else "Any NaN makes it NaN."
    whole.__doc__ = f"The middle element, or the lesser of two. {rule}"
    along.__doc__ = f"The middle value along ``dim``, or the lesser of two, and its index. {rule}"
    derivative = Derivative(self=_share_among_equals)
    composite(f"{name}(Tensor self) -> Tensor", derivative=derivative)(whole)
    composite(f"{name}.dim(Tensor self, int dim, {_SELECTED}")(along)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def run_starts(rows: Tensor) -> Tensor:
    """Whether each element differs from the one before it in the last dimension."""
    starts = rows.new_ones(rows.shape, dtype=dtypes.bool_)
    starts[..., 1:] = rows[..., 1:] != rows[..., :-1]
    return starts


@composite(f"mode(Tensor self, int dim=-1, {_SELECTED}")
def mode(self: Tensor, dim: int, keepdim: bool) -> Any:
    """The least of the most frequent values along ``dim``, and its last index."""

    def rank_of(rows: Tensor, order: Tensor) -> Tensor:
        runs = run_starts(rows.gather(-1, order)).cumsum(-1) - 1
        ones = runs.new_ones(()).expand(runs.shape)
        lengths = runs.new_zeros(runs.shape).scatter_add_(-1, runs, ones)
        return (runs <= lengths.argmax(-1, keepdim=True)).sum(-1, keepdim=True) - 1

    return _select("mode", self, dim, keepdim, rank_of)


_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round"}
_INTERPOLATIONS = ("linear", "midpoint", *_ROUNDINGS)


def _check_quantile(name: str, self: Tensor, q: Tensor, interpolation: str) -> None:
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(
            f"{name}: interpolation must be one of {_INTERPOLATIONS}, got {interpolation!r}"
        )
    if not self.numel() or q.ndim > 1:
        raise RuntimeError(
            f"{name}: expected some elements, and a q of at most one dimension, got shapes "
            f"{self._impl.shape} and {q._impl.shape}"
        )
    if self.dtype not in (dtypes.float32, dtypes.float64) or q.dtype is not self.dtype:
        raise RuntimeError(
            f"{name}: expected both float32 or both float64, got {self.dtype} and {q.dtype}"
        )
    if anywhere(~((q >= 0) & (q <= 1))):
        raise RuntimeError(f"{name}: q must be from 0 to 1, got {innermost(q).tolist()}")


def _quantile(name: str, skips_nan: bool) -> None:
    def body(self: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
        if not isinstance(q, Tensor):
            q = self.new_full((), q, dtype=promoted(self.dtype, INT_TO_FLOAT))
        _check_quantile(name, self, q, interpolation)
        dims = range(self.ndim) if dim is None else [wrap_dim(name, dim, self.ndim)]
        rows = self.reshape(-1) if dim is None or not self.ndim else self.movedim(dim, -1)
        rows, last = rows.sort()[0], rows.shape[-1] - 1
        top = (_count_numbers(rows) - 1).clamp(min=0)
        ranks = q * top
        if not skips_nan:
            ranks, top = where(rows[..., -1:].isnan(), last, ranks), last

        def at(rounding: str) -> Tensor:
            # A long row's last rank may round up as a float.
            return rows.gather(-1, getattr(ranks, rounding)().long().clamp(max=top))

        if interpolation in _ROUNDINGS:
            values = at(_ROUNDINGS[interpolation])
        else:
            weight = ranks - ranks.detach().floor() if interpolation == "linear" else 0.5
            values = at("floor").lerp(at("ceil"), weight)
        shape = [
            1 if d in dims else n for d, n in enumerate(self.shape) if keepdim or d not in dims
        ]
        return values.movedim(-1, 0).contiguous().view((*q.shape, *shape))

    body.__doc__ = (
        "The values below which the fractions ``q`` of those along ``dim``, or of all, lie. "
        + ("NaN is left out." if skips_nan else "Any NaN makes them NaN.")
    )
    options = "int? dim=None, bool keepdim=False, *, str interpolation='linear'"
    composite(f"{name}(Tensor self, Tensor q, {options}) -> Tensor", numbers=("q",))(body)


_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)
