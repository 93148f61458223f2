"""Arithmetic on sparse tensors, and the functions that leave zero as it is."""

from __future__ import annotations

import math
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import check_storable
from rushlight.ops._promotion import common_dtype
from rushlight.ops._sparse import is_sparse
from rushlight.ops.joining import cat
from rushlight.sparse._conversion import add_into, check_alike, split_for
from rushlight.sparse._entries import find, join, merged, sample_broadcast, split
from rushlight.sparse._layer import in_place, rule, unsupported
from rushlight.sparse._pattern import Pattern, arrange, coo, plainly
from rushlight.tensors import strides
from rushlight.tensors.strides import sparse_coo
from rushlight.tensors.tensor import Tensor


def _mapped(op: Operator, pattern: Pattern, values: Tensor, *rest: Any) -> Tensor:
    return join(pattern, op.apply((values, *rest)))


@rule("neg positive conj_physical imag deg2rad rad2deg")
def _linear(op: Operator, self: Tensor) -> Tensor:
    return _mapped(op, *split(self))


@rule("conj real")
def _linear_if_complex(op: Operator, self: Tensor) -> Tensor:
    return _linear(op, self) if self.is_complex() else self


@rule(
    "abs angle asin asinh atan atanh ceil erf erfinv expm1 floor frac isinf isnan isneginf "
    "isposinf log1p nan_to_num relu round sgn sign signbit sin sinh sqrt square tan tanh trunc"
)
def _keeping_zero(op: Operator, self: Tensor, *options: Any) -> Tensor:
    return _mapped(op, *merged(self), *options)


def _is_number(value: Any) -> bool:
    return not isinstance(value, Tensor) or not (value.ndim or is_sparse(value))


@rule("pow")
def _pow(op: Operator, self: Any, exponent: Any) -> Tensor:
    if not (is_sparse(self) and _is_number(exponent) and exponent > 0):
        raise unsupported(op, self, exponent, case="any exponent but a positive number")
    return _mapped(op, *merged(self), exponent)


@rule("div floor_divide")
def _divide(op: Operator, self: Any, other: Any, *mode: Any) -> Tensor:
    if not (is_sparse(self) and _is_number(other)):
        raise unsupported(op, self, other, case="any divisor but a number")
    if op.name == "div" and not any(mode):
        return _mapped(op, *split_for(self, common_dtype((self, 1.0))), other, *mode)
    return _mapped(op, *merged(self), other, *mode)


def _check_pair(name: str, x: Tensor, y: Tensor) -> None:
    check_alike(name, x, y)
    if x.sparse_dim() != y.sparse_dim():
        raise RuntimeError(
            f"{name}: both must have as many sparse dimensions, got {x.sparse_dim()} and "
            f"{y.sparse_dim()}"
        )


@rule("mul")
def _mul(op: Operator, self: Any, other: Any) -> Tensor:
    x, y = (self, other) if is_sparse(self) else (other, self)
    if is_sparse(y):
        return _intersection(x, y)
    pattern, values = split_for(x, dtype := common_dtype((x, y)))
    if _is_number(y):
        return join(pattern, (values * y).to(dtype))
    if strides.broadcast("mul", [x._impl.shape, y._impl.shape]) != x._impl.shape:
        raise unsupported(op, x, case=f"broadcasting from shape {x._impl.shape} to {y._impl.shape}")
    if x.device is not y.device:
        check_alike("mul", x, y)
    return join(pattern, values * sample_broadcast(y, pattern, x.ndim))


def _intersection(x: Tensor, y: Tensor) -> Tensor:
    _check_pair("mul", x, y)
    (ours, left), (theirs, right) = merged(x), merged(y)
    if ours.equals(theirs):
        return join(ours, left * right)
    with plainly():
        slots = find(theirs, ours)
        (kept,) = (slots < theirs.nnz).nonzero(as_tuple=True)
        indices, slots = ours.indices().index_select(1, kept), slots[kept]
    arranged = arrange(ours.layout, ours.shape, indices, ours.index_dtype)
    return join(arranged.pattern, arranged.carry(left[kept] * right[slots]))


def _signed(op: Operator, x: Tensor, alpha: float) -> Tensor:
    """What ``add`` or ``sub`` adds, in new memory."""
    return op.apply((x.new_zeros(()), x, alpha))


def _check_terms(op: Operator, self: Any, other: Any) -> None:
    if not (isinstance(self, Tensor) and isinstance(other, Tensor)):
        raise unsupported(op, self, other, case="adding a number to every element")
    check_alike(op.name, self, other)


@rule("add sub")
def _add(op: Operator, self: Any, other: Any, alpha: float) -> Tensor:
    _check_terms(op, self, other)
    dtype = common_dtype((self, other))
    self, other = self.to(dtype), other.to(dtype)
    if not is_sparse(other):
        return add_into(_signed(op, other, alpha), *split(self))
    theirs, right = split(other)
    if not is_sparse(self):
        return add_into(self.clone(), theirs, _signed(op, right, alpha))
    _check_pair(op.name, self, other)
    ours, left = split(self)
    if ours.equals(theirs):
        return join(ours, op.apply((left, right, alpha)))
    values = cat([left, _signed(op, right, alpha)])
    with plainly():
        indices = cat([ours.indices(), theirs.indices()], 1)
    # Gradients are only put end to end, until there are more entries than elements.
    is_loose = ours.layout is sparse_coo and not (ours.is_coalesced and theirs.is_coalesced)
    if is_loose and len(values) <= math.prod(ours.shape):
        return join(coo(ours.shape, indices, False), values)
    arranged = arrange(ours.layout, ours.shape, indices, ours.index_dtype)
    return join(arranged.pattern, arranged.carry(values))


@rule("add_ sub_")
def _add_in_place(op: Operator, self: Tensor, other: Any, alpha: float) -> Tensor:
    if is_sparse(self):
        return in_place(op, self, other, alpha)
    _check_terms(op, self, other)
    check_storable(op.name, other._impl, self._impl)
    assert op.functional is not None
    pattern, values = split(other.to(common_dtype((self, other))))
    return add_into(self, pattern, _signed(op.functional, values, alpha).to(self.dtype))
