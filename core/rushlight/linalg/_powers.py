"""Powers of matrices, and their exponential."""

from __future__ import annotations

import math
import operator

import rushlight
from rushlight.autograd._derivative import Wirtinger
from rushlight.linalg._interface import public
from rushlight.linalg._systems import inv
from rushlight.ops._declare import composite
from rushlight.ops._library import over_leading_dims
from rushlight.ops._matrices import check_matrices, check_shape, holds_data, identity
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

#: For a norm of at most 1, the terms of the series after these are below the dtype's precision.
_TERMS = {dtypes.float32: 12, dtypes.float64: 20}


@public
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The product of ``n`` copies, by squaring; or of ``-n`` copies of the inverse."""
    check_shape("linalg.matrix_power", input, square=True)
    if (n := operator.index(n)) == 0:
        return input.contiguous().clone().copy_(identity(input, input.shape[-1]))
    base = result = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.contiguous().clone() if n == 1 else result


@public
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each element of the last dimension, a row of its first ``N`` powers, from the zeroth."""
    x = x if x.ndim else x.unsqueeze(0)
    N = x.shape[-1] if N is None else N
    if N < 2 or x.dtype in (dtypes.bool_, dtypes.float16, dtypes.bfloat16):
        raise RuntimeError(f"linalg.vander: cannot make {N} columns of {x.dtype}")
    powers = x.unsqueeze(-1).expand(*x.shape, N - 1).cumprod(-1)
    return rushlight.cat([powers.new_ones(*x.shape, 1), powers], -1)


def _series(A: Tensor) -> Tensor:
    """Taylor's series as a polynomial in ``A ** 4``, which takes the fewest products."""
    square = A @ A
    powers, fourth = (identity(A, A.shape[-1]), A, square, square @ A), square @ square

    def cubic(first: int) -> Tensor:
        total = powers[3] / math.factorial(first + 3)
        for degree in (2, 1, 0):
            total = total.add(powers[degree], alpha=1 / math.factorial(first + degree))
        return total

    last, *others = range(_TERMS[A.dtype.to_real()] - 4, -1, -4)
    result = cubic(last)
    for first in others:
        result = fourth @ result + cubic(first)
    return result


def _halvings(A: Tensor) -> Tensor:
    """The logarithm of each matrix's 1-norm, rounded up; or zero, if that is not finite."""
    norms = A.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    return norms.log2().ceil().nan_to_num(0, 0, 0)


def _exponential_backward(grad: Tensor, A: Tensor) -> Tensor:
    """The derivative along ``grad`` is a corner of the exponential of a block matrix."""
    if not A.numel():
        return grad
    size, scale = A.shape[-1], _halvings(grad).exp2()  # a large one would force more squarings
    rows = [A.mH, grad / scale], [A.new_zeros(A.shape), A.mH]
    block = rushlight.cat([rushlight.cat(row, -1) for row in rows], -2)
    return _exponential(block)[..., :size, size:] * scale


@over_leading_dims
@composite(
    "_matrix_exp(Tensor A) -> Tensor",
    derivative=Wirtinger("LinalgMatrixExpBackward0", A=_exponential_backward),
)
def _exponential(A: Tensor) -> Tensor:
    """Halve each matrix until its series converges quickly, and square the sum as often."""
    if not A.numel() or not holds_data(A):
        return A.new_empty(A.shape)
    halvings = _halvings(A).clamp(min=0)
    result = _series(A * (-halvings).exp2())
    for done in range(int(halvings.max())):
        result = (result @ result).where(halvings > done, result)
    return result.contiguous()


@public
def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential: the sum of ``input ** k / k!`` over all powers ``k``."""
    wide = input.to(dtypes.widened(input.dtype))
    check_matrices("linalg.matrix_exp", wide, square=True)
    return input.exp() if input.shape[-1] == 1 else _exponential(wide).to(input.dtype)
