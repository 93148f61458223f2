"""The nonlinearities of neural networks, and softmax."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import Derivative
from rushlight.ops import prims
from rushlight.ops._declare import function
from rushlight.ops._families import pointwise, rowwise
from rushlight.ops._promotion import FLOATING, INEXACT, INT_TO_FLOAT, NUMERIC
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


@pointwise(
    "relu(Tensor self) -> Tensor",
    accepts=NUMERIC,
    backward={"self": lambda grad, result: where(result <= 0, 0, grad)},
)
def relu(self: Tensor) -> Tensor:
    """``max(self, 0)``."""
    return where(self < 0, 0, self)


@pointwise(
    "sigmoid(Tensor self) -> Tensor",
    promotion=INT_TO_FLOAT,
    backward={"self": lambda grad, result: grad * result * (1 - result)},
)
def sigmoid(self: Tensor) -> Tensor:
    """``1 / (1 + exp(-self))``."""
    return 1 / (1 + (-self).exp())


def _silu_backward(grad: Tensor, self: Tensor) -> Tensor:
    gate = self.sigmoid()
    return grad * gate * (1 + self * (1 - gate))


@pointwise(
    "silu(Tensor self) -> Tensor", variants="", accepts=INEXACT, backward={"self": _silu_backward}
)
def silu(self: Tensor) -> Tensor:
    """``self * sigmoid(self)``."""
    return self / (1 + (-self).exp())


# With the tanh approximation, GELU's gate is sigmoid(_LINEAR * x + _CUBIC * x ** 3).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return (x * (_LINEAR + _CUBIC * x * x)).sigmoid()
    if approximate != "none":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()


def _gelu_backward(grad: Tensor, self: Tensor, approximate: str) -> Tensor:
    gate = _gelu_gate(self, approximate)
    if approximate == "tanh":
        slope = gate * (1 - gate) * (_LINEAR + 3 * _CUBIC * self * self)
    else:
        slope = (-0.5 * self * self).exp() * (1 / math.sqrt(2 * math.pi))
    return grad * (gate + self * slope)


@pointwise(
    "gelu(Tensor self, *, str approximate='none') -> Tensor",
    variants="",
    in_place=False,
    accepts=FLOATING,
    backward={"self": _gelu_backward},
)
def gelu(self: Tensor, approximate: str) -> Tensor:
    """``self`` times the normal distribution function of it, or the "tanh" approximation."""
    return self * _gelu_gate(self, approximate)


@rowwise("_softmax_backward(Tensor grad, Tensor result, int dim) -> Tensor")
def softmax_backward(grad: Tensor, result: Tensor, dim: Shape) -> Tensor:
    return result * (grad - (grad * result).sum(dim, keepdim=True))


@rowwise(
    "softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    accepts=FLOATING,
    derivative=Derivative(self=softmax_backward),
)
def softmax(self: Tensor, dim: Shape) -> Tensor:
    """``exp(self)``, scaled to sum to 1 along ``dim``."""
    powers = (self - prims.amax(self, dim)).exp()
    return powers * powers.sum(dim, keepdim=True).reciprocal()


@function
def _softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype
) -> Tensor:
    """The gradient of softmax, under the name by which libraries' own Functions call it."""
    return softmax_backward(grad_output, output, dim).to(input_dtype)


@rowwise("_log_softmax_backward(Tensor grad, Tensor result, int dim) -> Tensor")
def _log_softmax_backward(grad: Tensor, result: Tensor, dim: Shape) -> Tensor:
    return grad - result.exp() * grad.sum(dim, keepdim=True)


@rowwise(
    "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    accepts=FLOATING,
    derivative=Derivative(self=_log_softmax_backward),
)
def log_softmax(self: Tensor, dim: Shape) -> Tensor:
    """The logarithm of ``softmax``, without underflow."""
    shifted = self - prims.amax(self, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()
