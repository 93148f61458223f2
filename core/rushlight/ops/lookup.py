"""Looking rows up in a table of embeddings, and pooling them in bags."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops._sparse import package
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.gathering import along, as_index
from rushlight.ops.joining import cat
from rushlight.ops.views import batched_like
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere


def _tally(index: Tensor, size: int) -> Tensor:
    """How often each number up to ``size`` occurs in an int64 vector."""
    return index.new_zeros(size).scatter_add_(0, index, index.new_ones(()).expand(index.shape))


def _embedding_backward(
    grad: Tensor,
    weight_impl: TensorImpl,
    indices: Tensor,
    padding_idx: int,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    shape, index = weight_impl.shape, as_index("embedding", indices).reshape(-1)
    rows = grad.reshape(index.numel(), shape[1])
    if scale_grad_by_freq:
        counts = _tally(index, shape[0]).gather(0, index)
        rows = rows.to(dtypes.widened(rows.dtype)) / counts.unsqueeze(1)
    if sparse:
        named: Tensor = package()._gradients.of_embedding(shape, index, rows, padding_idx)
        return named
    total = rows.new_zeros(shape).scatter_add_(0, along(index, shape, 0), rows)
    if padding_idx >= 0:
        total[padding_idx] = 0
    return total


@composite(
    "embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False,"
    " bool sparse=False) -> Tensor",
    derivative=Derivative(weight=_embedding_backward),
)
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    """The rows of ``weight`` that ``indices`` name. Row ``padding_idx`` gets no gradient.

    With ``scale_grad_by_freq``, a row's gradient is divided by how often it was named. With
    ``sparse``, the gradient is a COO tensor of the named rows.
    """
    if weight.ndim != 2:
        raise RuntimeError(
            f"embedding: the weight must be a matrix, got shape {weight._impl.shape}"
        )
    return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])


def _bags(offsets: Tensor, length: int) -> Tensor:
    """For each of ``length`` places, the number of the last offset that is not after it."""
    if not offsets.is_meta and offsets.numel():
        edges = cat([offsets, offsets.new_full((1,), length)])
        if anywhere((offsets[0] != 0) | (edges[1:] < edges[:-1])):
            raise RuntimeError(
                f"embedding_bag: offsets must rise from 0 to at most {length}, got {offsets}"
            )
    return _tally(offsets, length + 1)[:length].cumsum(0) - 1


def _first_maxima(rows: Tensor, spread: Tensor, count: int) -> Tensor:
    """The first row at which each bag is greatest, by column; or else the number of rows."""
    (length, width), plain = rows.shape, rows.detach()
    top = plain.new_full((count, width), -math.inf).scatter_reduce_(0, spread, plain, "amax")
    attains = (plain == top.gather(0, spread)) | plain.isnan()
    places = where(attains, arange(length, device=rows.device).unsqueeze(1), length)
    return places.new_full((count, width), length).scatter_reduce_(0, spread, places, "amin")


def bag(
    rows: Tensor, offsets: Tensor, is_padding: Tensor | None, mode: str, include_last_offset: bool
) -> Tensor:
    """The "sum", "mean" or "max" of each run of rows that starts at an offset."""
    count = len(offsets) - include_last_offset
    if count < 0:
        raise RuntimeError("embedding_bag: with include_last_offset, offsets must not be empty")
    # Padding, and whatever follows the last bag, goes to a spare one.
    bags = _bags(as_index("embedding_bag", offsets), len(rows)).clamp(min=0)
    bags = bags if is_padding is None else where(is_padding, count, bags)
    rows, spread = batched_like(rows, bags), along(batched_like(bags, rows), rows._impl.shape, 0)
    if mode == "max":
        first = _first_maxima(rows, spread, count + 1)[:count]
        return cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, first)
    sums = rows.new_zeros(count + 1, rows.shape[1]).scatter_add_(0, spread, rows)[:count]
    if mode == "sum":
        return sums.clone()
    return sums / _tally(bags, count + 1)[:count].clamp(min=1).unsqueeze(1)


def bag_contents(
    weight: Tensor, indices: Tensor, offsets: Tensor, count: int, padding_idx: int, is_max: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each index's bag, each bag's size, and the indices of its maxima or else the sizes again."""
    owners = _bags(as_index("embedding_bag", offsets), len(indices)).clamp(min=0)
    bags = where(indices == padding_idx, count, owners)
    sizes = maxima = _tally(bags, count + 1)[:count].to(indices.dtype)
    if is_max:
        rows = embedding.call(weight.detach(), indices)
        first = _first_maxima(rows, along(bags, rows._impl.shape, 0), count + 1)[:count]
        maxima = cat([indices, indices.new_zeros(1)])[first]
    return owners.to(indices.dtype), sizes, maxima
