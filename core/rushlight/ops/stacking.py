"""Building a tensor out of others: side by side, along a diagonal, or in every combination."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight.ops._declare import composite, function, synonyms
from rushlight.ops.creation import arange, empty
from rushlight.ops.joining import cat, stack
from rushlight.ops.padding import constant_pad_nd
from rushlight.ops.repeating import runs
from rushlight.ops.reshaping import atleast_1d, atleast_2d, atleast_3d, listed, meshgrid
from rushlight.tensors import dtypes
from rushlight.tensors.devices import get_default_device
from rushlight.tensors.strides import wrap_dims
from rushlight.tensors.tensor import Tensor

Tensors = tuple[Tensor, ...]


def _some(name: str, tensors: Tensors) -> Tensors:
    if not tensors:
        raise RuntimeError(f"{name}: expected a non-empty list of tensors")
    return tensors


@composite("hstack(Tensor[] tensors) -> Tensor")
def hstack(tensors: Tensors) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension."""
    parts = atleast_1d(_some("hstack", tensors))
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@composite("vstack(Tensor[] tensors) -> Tensor")
def vstack(tensors: Tensors) -> Tensor:
    """Join tensors along their first dimension, with a vector as a row."""
    return cat(atleast_2d(_some("vstack", tensors)), 0)


@composite("dstack(Tensor[] tensors) -> Tensor")
def dstack(tensors: Tensors) -> Tensor:
    """Join tensors along their third dimension, after ``atleast_3d``."""
    return cat(atleast_3d(_some("dstack", tensors)), 2)


@composite("column_stack(Tensor[] tensors) -> Tensor")
def column_stack(tensors: Tensors) -> Tensor:
    """Join tensors along their second dimension, with a vector as a column."""
    parts = _some("column_stack", tensors)
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in parts], 1)


synonyms(vstack, "row_stack")


@function
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix of zeros with these matrices down its diagonal. A vector counts as a row."""
    blocks = atleast_2d(listed("block_diag", tensors))
    if not blocks:
        return empty((1, 0), device=get_default_device())
    if any(x.ndim > 2 or x.device is not blocks[0].device for x in blocks):
        given = ", ".join([f"{x._impl} on {x.device}" for x in blocks])
        raise RuntimeError(f"block_diag: expected matrices on one device, got {given}")
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in blocks])
    width, left, bands = sum([x.shape[1] for x in blocks]), 0, []
    for block in blocks:  # padded and joined, so that the backward is one pass over the gradient
        bands.append(constant_pad_nd(block.to(dtype), (left, width - left - block.shape[1])))
        left += block.shape[1]
    return cat(bands)


@composite("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor")
def diag_embed(self: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """Zeros, with the last dimension laid along a diagonal of the new ``dim1`` and ``dim2``."""
    size, shape = self.size(-1) + abs(offset), list(self.shape[:-1])
    for dim in sorted(wrap_dims("diag_embed", (dim1, dim2), self.ndim + 1)):
        shape.insert(dim, size)
    result = self.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(self)
    return result


@composite("diag(Tensor self, int diagonal=0) -> Tensor")
def diag(self: Tensor, diagonal: int) -> Tensor:
    """The matrix that has this vector as a diagonal; or a copy of a diagonal of this matrix."""
    if self.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got shape {self._impl.shape}")
    return self.diag_embed(diagonal) if self.ndim == 1 else self.diagonal(diagonal).clone()


@composite("diagflat(Tensor self, int offset=0) -> Tensor")
def diagflat(self: Tensor, offset: int) -> Tensor:
    """The matrix that has all these elements as a diagonal."""
    return self.flatten().diag_embed(offset)


def _check_vector(name: str, x: Tensor) -> None:
    if x.ndim != 1:
        raise RuntimeError(f"{name}: expected a vector, got shape {x._impl.shape}")


@function
def cartesian_prod(*tensors: Any) -> Tensor:
    """A row for each way to take one element of each vector. A single vector is left as it is."""
    tensors = listed("cartesian_prod", tensors)
    for each in tensors:
        _check_vector("cartesian_prod", each)
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(tensors), -1).flatten(0, -2)


@composite(
    "combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor", variants="function"
)
def combinations(self: Tensor, r: int, with_replacement: bool) -> Tensor:
    """A row for each way to choose ``r`` elements of a vector, in the order of ``itertools``."""
    _check_vector("combinations", self)
    if r < 0:
        raise RuntimeError(f"combinations: r must not be negative, got {r}")
    if not r:
        return self.new_empty(0)
    # Indices that rise are indices that never fall, chosen among fewer, plus 0, 1, 2 and so on.
    choices = len(self) if with_replacement else max(len(self) - r + 1, 0)
    chosen = arange(choices, device=self.device).unsqueeze(1)
    for length in range(2, r + 1):
        parent, rise = runs(choices - chosen[:, -1], math.comb(choices + length - 1, length))
        chosen = chosen.index_select(0, parent)
        chosen = column_stack([chosen, chosen[:, -1] + rise])
    return self[chosen if with_replacement else chosen + arange(r, device=self.device)]
