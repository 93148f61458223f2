"""Looking rows up in a table of embeddings."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops.gathering import along, as_index
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor


def check_dense_gradient(name: str, sparse: bool) -> None:
    if sparse:
        raise NotImplementedError(f"{name}: there are no sparse gradients, got sparse=True")


def _tally(index: Tensor, size: int) -> Tensor:
    """How often each number up to ``size`` occurs in an int64 vector."""
    return index.new_zeros(size).scatter_add_(0, index, index.new_ones(()).expand(index.shape))


def _embedding_backward(
    grad: Tensor,
    weight_impl: TensorImpl,
    indices: Tensor,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Tensor:
    shape, index = weight_impl.shape, as_index("embedding", indices).reshape(-1)
    rows = grad.reshape(index.numel(), shape[1])
    if scale_grad_by_freq:
        counts = _tally(index, shape[0]).gather(0, index)
        rows = rows.to(dtypes.widened(rows.dtype)) / counts.unsqueeze(1)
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

    With ``scale_grad_by_freq``, a row's gradient is divided by how often it was named.
    """
    check_dense_gradient("embedding", sparse)
    if weight.ndim != 2:
        raise RuntimeError(
            f"embedding: the weight must be a matrix, got shape {weight._impl.shape}"
        )
    return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])
