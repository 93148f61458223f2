"""Copying sparse tensors, and moving between layouts, dtypes and devices."""

from __future__ import annotations

from typing import Any

from rushlight.autograd._derivative import Wirtinger
from rushlight.autograd._node import detached
from rushlight.dispatch.operator import Operator
from rushlight.ops._sparse import is_sparse
from rushlight.sparse._creation import check_layout, nothing
from rushlight.sparse._entries import (
    assign_,
    is_recorded,
    join,
    merged,
    pattern_of,
    primitive,
    sample,
    split,
    subscript,
)
from rushlight.sparse._layer import overwrite, rule, unsupported
from rushlight.sparse._pattern import Pattern, arrange, constant, coo, plainly
from rushlight.tensors import dtypes
from rushlight.tensors.devices import device as Device
from rushlight.tensors.strides import Shape, memory_format, preserve_format, sparse_coo, strided
from rushlight.tensors.strides import layout as Layout
from rushlight.tensors.tensor import Tensor

Format = memory_format | None


def add_into(dense: Tensor, pattern: Pattern, values: Tensor) -> Tensor:
    if not pattern.shape:
        return dense.add_(values.sum(0, dtype=dense.dtype))
    if dense.dtype is dtypes.widened(dense.dtype):
        return dense.index_put_(subscript(pattern), values, accumulate=True)
    # Accumulating a half type would widen all of it.
    arranged = pattern.arranged()
    places = subscript(arranged.pattern)
    return dense.index_put_(places, dense[places] + arranged.carry(values))


def spread(pattern: Pattern, values: Tensor) -> Tensor:
    return add_into(values.new_zeros(pattern.shape + values.shape[1:]), pattern, values)


@primitive("_sparse_to_dense(Tensor self) -> Tensor", derivative=Wirtinger(self=lambda grad: grad))
def _sparse_to_dense(self: Tensor) -> Tensor:
    return spread(*split(self))


def to_dense(x: Tensor, masks_gradient: bool) -> Tensor:
    return spread(*split(x)) if masks_gradient else _sparse_to_dense.call(x)


def to_sparse(x: Tensor, layout: Layout, sparse_dim: int | None, dense_dim: int | None) -> Tensor:
    name, rank = "to_sparse", x.sparse_dim() if is_sparse(x) else x.ndim
    if x.is_quantized:
        raise NotImplementedError(f"{name}: not implemented for quantized tensors")
    if sparse_dim is not None and dense_dim is not None:
        raise TypeError(f"{name}: give sparse_dim or dense_dim, not both")
    wanted = x.ndim - dense_dim if dense_dim is not None else sparse_dim
    wanted = rank if wanted is None else wanted
    if not min(x.ndim, 1) <= wanted <= x.ndim or (is_sparse(x) and wanted != rank):
        raise RuntimeError(
            f"{name}: {x._impl} of {x.layout} cannot have {wanted} sparse dimensions"
        )
    check_layout(name, layout, wanted)
    if x.layout is layout:
        return x
    if is_sparse(x):
        pattern, values = split(x)
        arranged = pattern.arranged(layout)
        moved = arranged.carry(values)
        return join(arranged.pattern, values.clone() if moved is values else moved)
    x = constant(x)
    with plainly():
        is_stored = (x != 0).any(tuple(range(wanted, x.ndim)))
        pattern = coo(x.shape[:wanted], is_stored.nonzero().t().contiguous(), True)
    if layout is not sparse_coo:
        pattern = arrange(layout, pattern.shape, pattern.indices()).pattern
    return join(pattern, sample(x, pattern))


def check_alike(name: str, x: Tensor, y: Tensor) -> None:
    if x.shape != y.shape or x.device is not y.device:
        raise RuntimeError(
            f"{name}: with a sparse tensor, both must have one shape and device, got "
            f"{x._impl.shape} on {x.device} and {y._impl.shape} on {y.device}"
        )


def masked(x: Tensor, mask: Tensor) -> Tensor:
    check_alike("sparse_mask", x, mask)
    values = sample(x, pattern := pattern_of(mask))
    return join(pattern, values.clone() if is_sparse(x) else values)


def _check_format(op: Operator, self: Tensor, format: Format) -> None:
    if format not in (None, preserve_format):
        raise unsupported(op, self, case=str(format))


@rule("detach")
def _detach(op: Operator, self: Tensor) -> Tensor:
    return detached(self)


@rule("alias")
def _alias(op: Operator, self: Tensor) -> Tensor:
    return join(*split(self)) if is_recorded(self) else detached(self)


@rule("clone")
def _clone(op: Operator, self: Tensor, format: Format) -> Tensor:
    _check_format(op, self, format)
    pattern, values = split(self)
    return join(pattern.mapped(Tensor.clone), values.clone())


def split_for(x: Tensor, dtype: dtypes.dtype) -> tuple[Pattern, Tensor]:
    """``split``, with duplicates merged if they would sum to something else in that dtype."""
    if dtype is x.dtype or (x.dtype is not dtypes.bool_ and dtypes.can_cast(x.dtype, dtype)):
        return split(x)
    return merged(x)


@rule("_convert")
def _convert(op: Operator, self: Tensor, dtype: dtypes.dtype) -> Tensor:
    pattern, values = split_for(self, dtype)
    return join(pattern, op(values, dtype))


@rule("_to_copy")
def _to_copy(
    op: Operator, self: Tensor, dtype: dtypes.dtype, device: Device, format: Format, later: bool
) -> Tensor:
    _check_format(op, self, format)
    pattern, values = split_for(self, dtype)
    moved = pattern.mapped(lambda indices: indices.to(device, copy=True))
    return join(moved, values.to(device, dtype, non_blocking=later, copy=True))


@rule("copy_")
def _copy(op: Operator, self: Tensor, src: Any, non_blocking: bool) -> Tensor:
    if not (is_sparse(self) and is_sparse(src)) or self.layout is not src.layout:
        raise RuntimeError(
            f"copy_: cannot copy {getattr(src, 'layout', strided)} to {self.layout}; convert it "
            "first, with to_sparse() or to_dense()"
        )
    copy: Tensor = src.to(self.device, self.dtype, non_blocking=non_blocking, copy=True)
    check_alike("copy_", self, copy)
    return overwrite(self, copy)


@rule("zeros_like empty_like")
def _like(
    op: Operator, self: Tensor, dtype: dtypes.dtype | None, device: Device | None, format: Format
) -> Tensor:
    _check_format(op, self, format)
    pattern, options = self._storage.pattern, (dtype or self.dtype, device or self.device)
    return nothing(self.layout, self.shape, len(pattern.shape), *options, pattern.index_dtype)


@rule("new_zeros new_empty")
def _new(
    op: Operator, self: Tensor, size: Shape, dtype: dtypes.dtype | None, device: Device | None
) -> Tensor:
    return nothing(self.layout, size, len(size), dtype or self.dtype, device or self.device)


@rule("zero_")
def _zero(op: Operator, self: Tensor) -> Tensor:
    return assign_.call(self, _like(op, self, None, None, None))
