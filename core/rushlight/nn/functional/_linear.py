"""Affine maps."""

from rushlight.dispatch.overrides import overridable
from rushlight.ops import contractions, products
from rushlight.ops._forms import write_out
from rushlight.tensors.tensor import Tensor

__all__ = ["bilinear", "linear"]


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
