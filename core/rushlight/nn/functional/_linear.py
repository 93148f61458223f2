"""Affine maps."""

import itertools

from rushlight.dispatch.overrides import overridable
from rushlight.ops import contractions, products
from rushlight.ops._forms import write_out
from rushlight.ops.joining import cat, stack
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["bilinear", "grouped_mm", "linear"]


@overridable
def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """``input @ weight.T + bias``. The weight may also be a vector."""
    if out is not None:
        return write_out("linear", out, linear, input, weight, bias)
    if isinstance(weight, Tensor) and len(weight._impl.shape) == 1:
        return input @ weight if bias is None else input @ weight + bias
    return products.linear.call(input, weight, bias)


@overridable
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``."""
    return contractions.bilinear.call(input1, input2, weight, bias)


def _groups(matrices: Tensor, dim: int, offs: Tensor) -> tuple[list[Tensor], int]:
    """The matrices of a stack, or the slices of one that end at ``offs``; and how much is left."""
    if matrices.ndim == 3:
        return list(matrices.unbind()), 0
    ends, length = offs.tolist(), matrices.shape[dim]
    sizes = [end - start for start, end in itertools.pairwise([0, *ends, length])]
    if min(sizes) < 0:
        raise RuntimeError(f"grouped_mm: offs must rise from 0 to at most {length}, got {ends}")
    return list(matrices.split(sizes, dim)[:-1]), sizes[-1]


@overridable
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A matrix product for each group, as a mixture of experts needs.

    An operand is a stack with a matrix for each group, or one matrix that is cut where ``offs``
    says each group ends: in the rows of ``mat_a``, in the columns of ``mat_b``, or, if both are
    cut, in the dimension that they share. Rows and columns past the last group come out as zeros.
    """
    name, ranks = "grouped_mm", (mat_a.ndim, mat_b.ndim)
    shapes = f"{tuple(mat_a.shape)} and {tuple(mat_b.shape)}"
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise NotImplementedError(f"{name}: neither a bias nor another out_dtype is supported")
    if not set(ranks) <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2]:
        raise RuntimeError(f"{name}: cannot multiply shapes {shapes}")
    if (offs is None) != (ranks == (3, 3)):
        raise RuntimeError(f"{name}: offs is for 2-D operands, which need it; got shapes {shapes}")
    if offs is None:
        return mat_a.bmm(mat_b)
    counts = {len(operand) for operand in (mat_a, mat_b) if operand.ndim == 3}
    if offs.dtype is not dtypes.int32 or offs.ndim != 1 or counts - {len(offs)} or not len(offs):
        raise RuntimeError(
            f"{name}: offs needs one int32 for each group of shapes {shapes}, got {offs.dtype} "
            f"of shape {tuple(offs.shape)}"
        )
    cut = int(ranks == (2, 2))
    (lefts, rows), (rights, columns) = _groups(mat_a, cut, offs), _groups(mat_b, 1 - cut, offs)
    parts = [left @ right for left, right in zip(lefts, rights, strict=True)]
    if cut:
        return stack(parts)
    if mat_a.ndim == 2:
        return cat([*parts, mat_a.new_zeros(rows, mat_b.shape[-1])])
    return cat([*parts, mat_a.new_zeros(mat_a.shape[-2], columns)], 1)
