"""Starting values for weights. Each function fills a tensor in place, unseen by autograd."""

import math
import warnings

from rushlight.autograd import no_grad as _no_grad
from rushlight.random import Generator as _Generator
from rushlight.tensors.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    "linear": 1,
    **{f"{kind}{rank}d": 1 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
    "sigmoid": 1,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for a nonlinearity's shrinking of the signal.

    ``param`` is the negative slope of "leaky_relu", 0.01 by default.
    """
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: expected one of {known}; got {nonlinearity!r}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, (int, float)):
        raise ValueError(f"calculate_gain: the slope must be a number, got {param!r}")
    return math.sqrt(2 / (1 + slope**2))


@_no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill from the uniform distribution on [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@_no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@_no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with ``val``."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """For a weight ``(out, in, *kernel)``, the inputs to each output and the reverse."""
    if tensor.ndim < 2:
        raise ValueError(
            f"a weight needs 2 or more dimensions to have a fan, got shape {tuple(tensor.shape)}"
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if not tensor.numel():
        warnings.warn("the tensor has no elements to initialise", stacklevel=3)
        return 0.0
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode.lower()])


def _uniform_with_std(tensor: Tensor, std: float, generator: _Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound, generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill uniformly, with mean 0 and deviation ``gain * sqrt(2 / (fan_in + fan_out))``."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Like ``xavier_uniform_``, from a normal distribution."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator | None = None,
) -> Tensor:
    """Fill uniformly, with mean 0 and deviation ``calculate_gain(nonlinearity, a) / sqrt(fan)``.

    The mode "fan_in" keeps the size of activations, and "fan_out" that of gradients.
    """
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator | None = None,
) -> Tensor:
    """Like ``kaiming_uniform_``, from a normal distribution."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)
