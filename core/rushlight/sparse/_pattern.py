"""Where a sparse tensor's values lie: its index tensors, and what has been worked out from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar, cast

from rushlight.autograd._node import detached
from rushlight.dispatch import state
from rushlight.ops._sparse import refuse_unseen
from rushlight.ops.joining import cat, stack
from rushlight.ops.lookup import _tally
from rushlight.ops.sparsity import owners
from rushlight.tensors import dtypes
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape, sparse_coo, sparse_csc, sparse_csr
from rushlight.tensors.strides import layout as Layout
from rushlight.tensors.tensor import Tensor, assemble
from rushlight.tensors.wrappers import is_batched

_Derived = TypeVar("_Derived", bound=tuple[Any, ...])

#: The names of each layout's index tensors.
ARRAY_NAMES = {
    sparse_coo: ("indices",),
    sparse_csr: ("crow_indices", "col_indices"),
    sparse_csc: ("ccol_indices", "row_indices"),
}


def plainly() -> AbstractContextManager[None]:
    """Work on indices outlives the call, so no mode, transform or compiler may take part."""
    refuse_unseen("making a sparse tensor from indices")
    return state.using(state.DEFAULT.with_grad[False])


class Arranged(NamedTuple):
    """A coalesced pattern, and the slot in it of each given entry; or None if none has moved."""

    pattern: Pattern
    slots: Tensor | None

    def carry(self, values: Tensor) -> Tensor:
        """The given entries' values in their slots, summed where they meet."""
        if self.slots is None:
            return values
        zeros = values.new_zeros(self.pattern.nnz, *values.shape[1:])
        return zeros.index_add_(0, self.slots, values)


class ByRows(NamedTuple):
    """A matrix as CSR, which may repeat a column; and the order to take its values in."""

    starts: Tensor
    columns: Tensor
    order: Tensor | None


class Pattern:
    """The index tensors of one layout, over the sparse dimensions. Many tensors may share one.

    Its maker vouches for the indices. If they are written later, ``checked`` goes over them again.
    That misses a write through NumPy, so whatever follows an index also checks its bounds.
    """

    def __init__(
        self, layout: Layout, shape: Shape, arrays: Sequence[Tensor], is_coalesced: bool
    ) -> None:
        self.layout, self.shape = layout, tuple(shape)
        self.arrays = tuple([bare(array) for array in arrays])  # which no one can reshape
        self.nnz: int = self.arrays[-1].shape[-1]
        #: Whether the entries are known to be distinct, and in the layout's order.
        self.is_coalesced = is_coalesced or self.nnz < 2
        self._first_versions = self._checked_versions = self._versions()
        self._derived: dict[Any, Any] = {}

    def _versions(self) -> list[int]:
        return [array._counter[0] for array in self.arrays]

    def checked(self) -> Pattern:
        if self._versions() != self._checked_versions:
            self.check()
        return self

    def distrust(self) -> None:
        """Have the indices checked before their next use."""
        self._checked_versions = []

    def check(self) -> None:
        """Raise unless the indices are valid, and find out if they are in the order claimed."""
        versions, self._derived = self._versions(), {}
        if not self.arrays[0].is_meta:
            with plainly():
                self._check_values()
        self._checked_versions = versions

    def _check_values(self) -> None:
        name, is_coo = ARRAY_NAMES[self.layout][-1], self.layout is sparse_coo
        indices, sizes = self.in_own_order()
        for dim, (row, size) in enumerate(zip(indices, sizes, strict=True)):
            for index in (row.amin().item(), row.amax().item()) if self.nnz else ():
                if not 0 <= index < size:
                    where = f"{name}[{dim}]" if is_coo else name
                    raise RuntimeError(
                        f"{where} of a sparse tensor has {index}, which is out of range for a "
                        f"dimension of size {size}"
                    )
        if self.is_coalesced or not is_coo:
            places = flat_places(indices, sizes)
            self.is_coalesced = _rises(places)
            if not (is_coo or self.is_coalesced or _rises(places.sort()[0])):
                raise RuntimeError(
                    f"{name} of a sparse tensor names one element twice; only COO can, so sum the "
                    "duplicates first"
                )

    @property
    def is_distinct(self) -> bool:
        return self.is_coalesced or self.layout is not sparse_coo

    @property
    def index_dtype(self) -> dtypes.dtype:
        return self.arrays[0].dtype

    def array(self, number: int) -> Tensor:
        """One of the index tensors, for a user to hold."""
        return detached(self.arrays[number])

    def in_own_order(self) -> tuple[Tensor, Shape]:
        """``indices`` and the shape, with the dimension that the layout sorts by first."""
        if self.layout is sparse_coo:
            return self.arrays[0], self.shape
        with plainly():
            indices = stack([owners(self.arrays[0], self.nnz), self.arrays[1].long()])
        return indices, self.shape if self.layout is sparse_csr else self.shape[::-1]

    def indices(self) -> Tensor:
        """The int64 coordinates, with a row for each dimension and a column for each entry."""
        with plainly():
            indices = self.in_own_order()[0]
            return indices.flip(0) if self.layout is sparse_csc else indices

    def equals(self, other: Pattern) -> bool:
        if self is other or self.arrays[0].is_meta:  # where there is nothing to compare
            return self is other
        ours, theirs = ((x.layout, x.shape, x.nnz, x.arrays[0].device) for x in (self, other))
        with plainly():
            return ours == theirs and all(map(Tensor.equal, self.arrays, other.arrays))

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Pattern:
        """The same pattern in copies of the index tensors."""
        with plainly():
            return Pattern(
                self.layout, self.shape, [*map(function, self.arrays)], self.is_coalesced
            )

    def _derive(self, key: Any, build: Callable[[], _Derived]) -> _Derived:
        """Sorting costs many times as much as a product, so a graph's is done once."""
        found = self._derived.get(key)
        made = found and found[0]
        if found is None or (
            isinstance(made, Pattern) and made._versions() != made._first_versions
        ):
            with plainly():
                found = self._derived[key] = build()
        return cast(_Derived, found)

    def arranged(self, layout: Layout | None = None) -> Arranged:
        """Coalesced, in this layout or another."""
        wanted = layout or self.layout
        if wanted is self.layout and self.is_coalesced:
            return Arranged(self, None)
        return self._derive(
            wanted, lambda: arrange(wanted, self.shape, self.indices(), self.index_dtype)
        )

    def permuted(self, dims: Shape) -> Pattern:
        """With the dimensions in another order, and the entries in the same."""
        if dims == tuple(range(len(dims))):
            return self

        def build() -> tuple[Pattern]:
            shape = tuple([self.shape[dim] for dim in dims])
            if self.layout is sparse_coo:
                return (coo(shape, stack([self.arrays[0][dim] for dim in dims]), False),)
            other = sparse_csc if self.layout is sparse_csr else sparse_csr
            return (Pattern(other, shape, self.arrays, self.is_coalesced),)

        return self._derive(dims, build)[0]

    def by_rows(self) -> ByRows:
        if self.layout is sparse_csr:
            return ByRows(self.arrays[0], self.arrays[1], None)

        def build() -> ByRows:
            (rows, columns), order = self.indices(), None
            if rows.is_meta or (rows[1:] < rows[:-1]).any():
                order = rows.argsort()
                columns = columns.gather(0, order)
            starts = _starts(rows, self.shape[0], self.index_dtype)
            return ByRows(starts, columns.to(self.index_dtype).contiguous(), order)

        return self._derive("rows", build)


def not_constant() -> NotImplementedError:
    return NotImplementedError(
        "inside vmap, grad or functionalize, a sparse tensor can only be a constant, and cannot "
        "depend on the inputs; use ordinary autograd, or dense tensors"
    )


def constant(tensor: Tensor) -> Tensor:
    """Without the wrappers that ``func.grad`` gives even to what does not depend on its inputs."""
    while tensor._impl.level:
        if tensor.requires_grad or is_batched(tensor):
            raise not_constant()
        tensor = tensor._storage.inner
    return tensor


def bare(tensor: Tensor) -> Tensor:
    """Another object for the same memory and version, with no history and no class of its own."""
    tensor = constant(tensor)
    storage, impl = tensor.untyped_storage(), tensor._impl
    keys = device_types[impl.device._type].keys
    return assemble(impl.with_keys(keys), storage, tensor._offset, tensor._counter)


def coo(shape: Shape, indices: Tensor, is_coalesced: bool) -> Pattern:
    return Pattern(sparse_coo, shape, [indices], is_coalesced)


def flat_places(indices: Tensor, shape: Shape) -> Tensor:
    """Each entry's place in the flattened tensor."""
    if not shape:
        return indices.new_zeros(indices.shape[1])
    places = indices[0]
    for row, size in zip(indices[1:], shape[1:], strict=True):
        places = row.add(places, alpha=size)
    return places


def _rises(places: Tensor) -> bool:
    return places.is_meta or bool((places[1:] > places[:-1]).all())


def _starts(rows: Tensor, count: int, dtype: dtypes.dtype) -> Tensor:
    return cat([rows.new_zeros(1), _tally(rows, count).cumsum(0)]).to(dtype)


def arrange(
    layout: Layout, shape: Shape, indices: Tensor, dtype: dtypes.dtype = dtypes.int64
) -> Arranged:
    """Sort entries for a layout, and merge equal ones. Compressed indices get ``dtype``."""
    with plainly():
        is_flipped = layout is sparse_csc
        indices, sizes = (indices.flip(0), shape[::-1]) if is_flipped else (indices, shape)
        places, slots = flat_places(indices, sizes), None
        if len(places) > 1 and not _rises(places):
            ordered, order = places.sort()
            is_first = cat([ordered.new_ones(1, dtype=dtypes.bool_), ordered[1:] != ordered[:-1]])
            slots = order.new_empty(len(order)).scatter_(0, order, is_first.cumsum(0) - 1)
            indices = indices.index_select(1, order[is_first])
        if layout is sparse_coo:
            return Arranged(coo(shape, indices, True), slots)
        if max(indices.shape[1], sizes[1]) > dtypes.iinfo(dtype).max:
            dtype = dtypes.int64
        arrays = _starts(indices[0], sizes[0], dtype), indices[1].to(dtype, copy=True)
        return Arranged(Pattern(layout, shape, arrays, True), slots)
