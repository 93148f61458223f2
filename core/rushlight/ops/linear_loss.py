"""The cross entropy of a linear layer's logits, of which only some rows exist at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rushlight.autograd._derivative import Derivative
from rushlight.ops import losses, products
from rushlight.ops._declare import composite
from rushlight.ops.joining import cat
from rushlight.tensors.tensor import Tensor


def _chunks(
    input: Tensor, matrix: Tensor, bias: Tensor | None, size: int
) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, max(len(input), 1), size):
        rows = slice(start, start + size)
        yield rows, products.linear.call(input[rows], matrix, bias)


def _backward(
    grad: Tensor,
    needs: Sequence[object],
    input: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    size: int,
) -> list[Tensor | None]:
    parts = []
    for_matrix = matrix.new_zeros(matrix.shape) if needs[1] else None
    for_bias = matrix.new_zeros(len(matrix)) if needs[2] else None
    for rows, logits in _chunks(input, matrix, bias, size):
        slope = losses._cross_entropy_backward.call(
            grad[rows], logits, target[rows], weight, 1, ignore_index, None
        )
        if needs[0]:
            parts.append(slope @ matrix)
        for_matrix = None if for_matrix is None else for_matrix + slope.mT @ input[rows]
        for_bias = None if for_bias is None else for_bias + slope.sum(0)
    return [cat(parts) if parts else None, for_matrix, for_bias]


@composite(
    "_linear_cross_entropy(Tensor input, Tensor matrix, Tensor? bias, Tensor target,"
    " Tensor? weight, SymInt ignore_index, SymInt size) -> (Tensor losses, Tensor counts)",
    derivative=Derivative("LinearCrossEntropyBackward0", (("input", "matrix", "bias"), _backward)),
)
def _linear_cross_entropy(
    input: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    size: int,
) -> tuple[Tensor, Tensor]:
    pairs = [
        losses._cross_entropy.call(logits, target[rows], weight, 1, ignore_index, None)
        for rows, logits in _chunks(input, matrix, bias, size)
    ]
    return cat([each for each, _ in pairs]), cat([count for _, count in pairs])


def chunked_cross_entropy(
    input: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    size: int,
) -> Tensor:
    """Take ``size`` rows of logits at a time, and compute them again for the backward."""
    name, classes = "linear_cross_entropy", len(matrix)
    losses.check_reduction(name, reduction)
    logits = input.new_empty(()).expand(*input.shape[:-1], classes)  # only for its shape
    dim = losses._class_dim(name, logits, weight)
    standing = losses._class_indices(name, logits, target, weight, dim)
    rows = input if dim else input.unsqueeze(0)
    terms, counts = _linear_cross_entropy.call(
        rows, matrix, bias, standing.reshape(len(rows), 1), weight, ignore_index, size
    )
    return losses._reduce_rows(
        terms.view(standing.shape), counts.view(standing.shape), dim, reduction
    )
