"""Between places and elements: flat positions, coordinates, and one-hot rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.ops._declare import composite, function
from rushlight.ops._forms import write_out
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.joining import stack
from rushlight.ops.reshaping import atleast_1d
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, broadcast, wrap_dim
from rushlight.tensors.tensor import Tensor, method


def from_either_end(index: Tensor, size: int) -> Tensor:
    """Count negative indices from the end. One that is out of range stays as it is."""
    return where((index < 0) & (index >= -size), index + size, index)


def _check_long(name: str, index: Tensor) -> None:
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: the index must be int64, got {index.dtype}")


def flat_places(name: str, index: Tensor, indexed: Tensor) -> Tensor:
    _check_long(name, index)
    if index.numel() and not indexed.numel():
        raise IndexError(f"{name}: an empty tensor has no element to index")
    return from_either_end(index.flatten(), indexed.numel())


@composite("take(Tensor self, Tensor index) -> Tensor")
def take(self: Tensor, index: Tensor) -> Tensor:
    """The elements at places that count through the flattened tensor, in the shape of ``index``."""
    return self.flatten().gather(0, flat_places("take", index, self)).view(index.shape)


@composite("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor")
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    """``gather`` in which the other dimensions broadcast. With no ``dim``, both are flattened."""
    if dim is None:
        self, indices, dim = self.flatten(), indices.flatten(), 0
    _check_long("take_along_dim", indices)
    if self.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim: shapes {self._impl.shape} and {indices._impl.shape} must have as "
            "many dimensions"
        )
    dim, size = wrap_dim("take_along_dim", dim, self.ndim), self.size(dim)
    others = [(*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (self, indices)]
    shape = [-1 if d == dim else n for d, n in enumerate(broadcast("take_along_dim", others))]
    return self.expand(shape).gather(dim, from_either_end(indices, size).expand(shape))


def _coordinates(flat: Tensor, shape: Shape) -> list[Tensor]:
    return [flat // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)]


@function
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each dimension of ``shape``, the coordinates of places that count through all of it."""
    if indices.dtype._category is not dtypes.Category.INTEGER:
        raise TypeError(f"unravel_index: the indices must be integers, got {indices.dtype}")
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: the shape {sizes} has a negative size")
    return tuple(_coordinates(indices.long(), sizes))


@composite(
    "_first_true(Tensor flags, int count) -> Tensor",
    shape=lambda flags, count: TensorImpl.dense((count,), dtypes.int64, flags.device),
    derivative=CONSTANT,
)
def _first_true(flags: Tensor, count: int) -> Tensor:
    """The flat places of the first ``count`` true flags, and then -1 if there are fewer."""
    # Each element goes to its rank among the true ones, and the others to a spare place.
    flags = flags.flatten()
    ranks = where(flags, flags.cumsum(0) - 1, count).clamp(max=count)
    places = arange(len(flags), device=flags.device)
    return ranks.new_full((count + 1,), -1).scatter_(0, ranks, places)[:count]


def _rows_of(flat: Tensor, shape: Shape) -> Tensor:
    if not shape or 0 in shape:
        return flat.new_zeros(len(flat), len(shape))
    columns: list[Tensor] = []
    for size in reversed(shape[1:]):  # with one division for each, since they are slow
        outer = flat // size
        columns, flat = [flat.sub(outer, alpha=size), *columns], outer
    return stack([flat, *columns], 1)


@composite("_nonzero(Tensor self) -> Tensor", derivative=CONSTANT)
def _nonzero(self: Tensor) -> Tensor:
    flags = self.bool()
    return _rows_of(_first_true(flags, flags.sum().item()), self._impl.shape)


@function
@method
def nonzero(input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None) -> Any:
    """The indices of the non-zero elements: a row for each, or a tensor for each dimension."""
    if not as_tuple:
        return write_out("nonzero", out, _nonzero, input.detach())
    if out is not None:
        raise TypeError("nonzero: out cannot be given with as_tuple")
    return _nonzero(atleast_1d(input)).t().contiguous().unbind()


@function
@method
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each non-zero element."""
    return input._nonzero()


@composite(
    "nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor", derivative=CONSTANT
)
def nonzero_static(self: Tensor, size: int, fill_value: int) -> Tensor:
    """``nonzero`` with exactly ``size`` rows: cut short, or made up with ``fill_value``."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: size must not be negative, got {size}")
    flat = _first_true(self.bool(), size)
    return where(flat.unsqueeze(1) < 0, fill_value, _rows_of(flat, self._impl.shape))


@composite("one_hot(Tensor self, int num_classes=-1) -> Tensor", variants="")
def one_hot(self: Tensor, num_classes: int) -> Tensor:
    """For each class index, a row of int64 zeros with a one at that index."""
    _check_long("one_hot", self)
    if num_classes == -1 and self.numel():
        num_classes = max(self.max().item(), 0) + 1
    if num_classes <= 0:
        raise RuntimeError(
            f"one_hot: num_classes must be positive, or -1 to infer it from at least one index; "
            f"got {num_classes} for shape {self._impl.shape}"
        )
    return self.new_zeros((*self.shape, num_classes)).scatter_(-1, self.unsqueeze(-1), 1)
