"""The sparse gradients of operators that read a few parts of a dense tensor."""

from __future__ import annotations

from rushlight.ops.creation import arange
from rushlight.ops.joining import stack
from rushlight.sparse._entries import join
from rushlight.sparse._pattern import coo, plainly
from rushlight.tensors.strides import Shape, wrap_dim
from rushlight.tensors.tensor import Tensor


def _refuse_wrapped(name: str, *tensors: Tensor) -> None:
    if any(x._impl.level for x in tensors):
        raise NotImplementedError(f"{name}: inside vmap or grad, a gradient cannot be sparse")


def of_embedding(shape: Shape, index: Tensor, rows: Tensor, padding_idx: int) -> Tensor:
    """``rows[k]`` is a gradient for row ``index[k]``."""
    _refuse_wrapped("embedding", index, rows)
    if padding_idx >= 0 and not index.is_meta:
        (kept,) = (index != padding_idx).nonzero(as_tuple=True)
        index, rows = index[kept], rows.index_select(0, kept)
    with plainly():
        pattern = coo(shape[:1], index.unsqueeze(0).clone(), False)
    return join(pattern, rows)


def of_gather(shape: Shape, dim: int, index: Tensor, grad: Tensor) -> Tensor:
    _refuse_wrapped("gather", index, grad)
    with plainly():
        sizes = index.shape if index.ndim == len(shape) else (index.numel(),) * len(shape)
        rows = [
            arange(size, device=index.device).view(-1, *[1] * (len(sizes) - d - 1)).expand(sizes)
            for d, size in enumerate(sizes)
        ]
        if rows:
            rows[wrap_dim("gather", dim, len(shape))] = index.long().reshape(sizes)
        indices = stack(rows).flatten(1) if rows else index.new_zeros(0, index.numel()).long()
    return join(coo(shape, indices, False), grad.reshape(-1))
