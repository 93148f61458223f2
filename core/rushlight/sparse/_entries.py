"""What a sparse tensor has in place of a storage, and the way between it and its values.

``split`` and ``join`` have derivatives. So every operator that is written between them, in dense
ones, is differentiated through its parts, and a sparse tensor's gradient has that tensor's pattern.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.autograd._derivative import Wirtinger
from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._views import Origin
from rushlight.dispatch.keys import SPARSE
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.state import local
from rushlight.ops._declare import Declare, declare
from rushlight.ops._sparse import is_sparse
from rushlight.ops.searching import searchsorted
from rushlight.sparse._pattern import Pattern, bare, flat_places, plainly
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape, sparse_coo
from rushlight.tensors.tensor import Tensor, assemble

#: The operators that the Autograd and Batched layers treat as any others, and their kernels.
PRIMITIVES: dict[Operator, Callable[..., Any]] = {}


class Entries:
    """A pattern, and a value for each of its entries. A tensor and its ``detach`` share one."""

    __slots__ = ("__weakref__", "pattern", "values")

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values

    def shown_by(self, owner: Tensor) -> Tensor:
        """The values, with no history. A write to them counts as one to the sparse tensor."""
        values = self.values
        return assemble(values._impl, values._storage, values._offset, owner._counter)

    @property
    def buffer(self) -> NoReturn:
        raise NotImplementedError(
            f"a tensor of layout {self.pattern.layout} reached code that needs a strided one; "
            "call to_dense() first"
        )


def primitive(schema: str, **options: Any) -> Declare:
    def decorate(kernel: Callable[..., Any]) -> Operator:
        op = declare(schema, kernel.__doc__, variants="", **options)
        PRIMITIVES[op] = kernel
        return op

    return decorate


def pattern_of(x: Tensor) -> Pattern:
    entries: Entries = x._storage
    return entries.pattern.checked()


def is_recorded(*values: Any) -> bool:
    return local.state.grad_enabled and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


def check_shape(shape: Shape) -> None:
    if min(shape, default=0) < 0 or math.prod([size or 1 for size in shape]) >= 1 << 63:
        raise RuntimeError(
            f"a sparse tensor cannot have shape {shape}: no size may be negative, and their "
            "product must fit 64 bits"
        )


def _assembled(pattern: Pattern, values: Tensor, counter: list[int]) -> Tensor:
    shape, device = pattern.shape + values._impl.shape[1:], values._impl.device
    check_shape(shape)
    keys = device_types[device._type].keys | {SPARSE}
    impl = TensorImpl.of(shape, (0,) * len(shape), values._impl.dtype, device, keys)
    return assemble(impl, Entries(pattern, values), 0, counter)


def as_argument(pattern: Pattern) -> Tensor:
    """A pattern as an operator can take and save it: a mask, with the version of the indices."""
    indices = pattern.arrays[-1]
    with plainly():
        trues = indices.new_ones((), dtype=dtypes.bool_).expand(pattern.nnz)
    return _assembled(pattern, trues, [0] if indices._counter is UNVERSIONED else indices._counter)


@primitive(
    "_sparse_tensor(Tensor mask, Tensor values) -> Tensor",
    derivative=Wirtinger(values=lambda grad, mask: sample(grad, pattern_of(mask))),
)
def _sparse_tensor(mask: Tensor, values: Tensor) -> Tensor:
    return _assembled(mask._storage.pattern, bare(values), values._counter)


def join(pattern: Pattern, values: Tensor) -> Tensor:
    """The sparse tensor that shares these values."""
    return _sparse_tensor.call(as_argument(pattern), values)


@primitive(
    "_sparse_values(Tensor self, Tensor mask) -> Tensor",
    derivative=Wirtinger("ValuesBackward0", self=lambda grad, mask: _sparse_tensor(mask, grad)),
)
def _sparse_values(self: Tensor, mask: Tensor) -> Tensor:
    pattern, values = pattern_of(self), self._values()
    return values if pattern.is_distinct else pattern.arranged().carry(values)


def split(x: Tensor) -> tuple[Pattern, Tensor]:
    """A pattern and its values. Duplicates are merged only if a gradient needs them to be."""
    pattern = pattern_of(x)
    if not is_recorded(x):
        return pattern, x._values()
    if not pattern.is_distinct:
        pattern = pattern.arranged().pattern
    return pattern, _sparse_values.call(x, as_argument(pattern))


def merged(x: Tensor) -> tuple[Pattern, Tensor]:
    """``split``, with each element named once."""
    pattern, values = split(x)
    if pattern.is_distinct:
        return pattern, values
    arranged = pattern.arranged()
    return arranged.pattern, arranged.carry(values)


def coalesced(x: Tensor) -> Tensor:
    pattern, values = merged(x)
    is_shared = values._storage is x._storage.values._storage
    return join(pattern, values.clone() if is_shared else values)


def values_view(x: Tensor) -> Tensor:
    values = split(x)[1]
    values._view = x, x._counter[0], Origin.VALUES
    return values


@primitive(
    "_sparse_assign_(Tensor(a!) self, Tensor src) -> Tensor(a!)",
    derivative=Wirtinger(self=lambda grad: None, src=lambda grad: grad),
)
def assign_(self: Tensor, src: Tensor) -> Tensor:
    """Take over the entries of a tensor that is alike in all else, and that no one else has."""
    self._storage.pattern, self._storage.values = src._storage.pattern, src._storage.values
    return self


def subscript(pattern: Pattern) -> tuple[Tensor, ...]:
    with plainly():
        return tuple(pattern.indices())


def sample(source: Tensor, pattern: Pattern) -> Tensor:
    """The elements of a tensor at a pattern's entries. A dense one may have sizes of 1 there."""
    if is_sparse(source):
        return _sample_sparse(source, pattern)
    rank = len(pattern.shape)
    varying = [dim for dim in range(rank) if source.shape[dim] != 1]
    source = source.squeeze([dim for dim in range(rank) if dim not in varying]) if rank else source
    if not varying:
        return source.expand(pattern.nnz, *source.shape).clone()
    indices = subscript(pattern)
    return source[tuple([indices[dim] for dim in varying])]


def sample_broadcast(source: Tensor, pattern: Pattern, ndim: int) -> Tensor:
    """``sample`` of a dense tensor that may lack some of the first of ``ndim`` dimensions."""
    return sample(source[(None,) * (ndim - source.ndim)], pattern)


def _sample_sparse(source: Tensor, pattern: Pattern) -> Tensor:
    if source.sparse_dim() != len(pattern.shape):
        raise NotImplementedError(
            f"two sparse tensors must have the same number of sparse dimensions, got "
            f"{source.sparse_dim()} and {len(pattern.shape)}"
        )
    own, values = merged(source)
    if own.equals(pattern):
        return values
    if not pattern.is_distinct and own.equals((arranged := pattern.arranged()).pattern):
        return values if arranged.slots is None else values.index_select(0, arranged.slots)
    padded = values.new_zeros(own.nnz + 1, *values.shape[1:])
    padded[:-1] = values
    return padded.index_select(0, find(own, pattern))


def find(within: Pattern, wanted: Pattern) -> Tensor:
    """The number of each wanted entry within a distinct pattern, or else that pattern's ``nnz``."""
    with plainly():
        places, sought = (flat_places(x.indices(), x.shape) for x in (within, wanted))
        if not within.nnz:
            return sought.new_zeros(wanted.nnz)
        order = None
        if within.layout is not sparse_coo:
            places, order = places.sort()
        slots = searchsorted(places, sought).clamp(max=within.nnz - 1)
        return (slots if order is None else order[slots]).where(places[slots] == sought, within.nnz)
