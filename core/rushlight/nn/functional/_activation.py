"""Nonlinearities."""

import warnings

from rushlight.dispatch.overrides import overridable
from rushlight.ops import activations
from rushlight.ops._forms import write_out
from rushlight.tensors.dtypes import dtype as _dtype
from rushlight.tensors.tensor import Tensor

__all__ = ["gelu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "tanh"]


@overridable
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return input.relu_() if inplace else activations.relu.call(input)


@overridable
def gelu(input: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """``input`` times the normal distribution function of it, or the "tanh" approximation."""
    if out is not None:
        return write_out("gelu", out, gelu, input, approximate=approximate)
    return activations.gelu.call(input, approximate=approximate)


@overridable
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * sigmoid(input)``."""
    return input.silu_() if inplace else activations.silu.call(input)


@overridable
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return input.tanh()


@overridable
def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-input))``."""
    return input.sigmoid()


def _guess_dim(name: str, input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(
        f"{name}: leaving out dim is deprecated; pass dim={dim} to keep this result",
        stacklevel=stacklevel + 1,
    )
    return dim


@overridable
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """``exp(input)``, scaled to sum to 1 along ``dim``. The input is first cast to ``dtype``."""
    if dim is None:
        dim = _guess_dim("softmax", input, _stacklevel)
    return activations.softmax.call(input, dim, dtype)


@overridable
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """The logarithm of ``softmax``, without underflow."""
    if dim is None:
        dim = _guess_dim("log_softmax", input, _stacklevel)
    return activations.log_softmax.call(input, dim, dtype)
