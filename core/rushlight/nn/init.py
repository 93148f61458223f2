"""Starting values for weights. Each function fills a tensor in place, unseen by autograd.

Libraries replace the public functions one by one, so none of them calls another.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import rushlight as _rushlight
from rushlight.autograd import no_grad as _no_grad
from rushlight.random import Generator as _Generator
from rushlight.tensors.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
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
def _no_grad_uniform_(
    tensor: Tensor, a: float, b: float, generator: _Generator | None = None
) -> Tensor:
    return tensor.uniform_(a, b, generator=generator)


@_no_grad()
def _no_grad_normal_(
    tensor: Tensor, mean: float, std: float, generator: _Generator | None = None
) -> Tensor:
    return tensor.normal_(mean, std, generator=generator)


@_no_grad()
def _no_grad_fill_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill from the uniform distribution on [a, b)."""
    return _no_grad_uniform_(tensor, a, b, generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill from a normal distribution."""
    return _no_grad_normal_(tensor, mean, std, generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Generator | None = None,
) -> Tensor:
    """Fill from the part of a normal distribution that lies between ``a`` and ``b``."""
    return _no_grad_trunc_normal_(tensor, mean, std, a, b, generator)


@_no_grad()
def _no_grad_trunc_normal_(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: _Generator | None = None
) -> Tensor:
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: expected std > 0 and a <= b, got {std=}, {a=}, {b=}")
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(
            f"trunc_normal_: the mean {mean} is over two deviations from [{a}, {b}], so the values "
            "may be coarse",
            stacklevel=1,
        )
    # The inverse of the distribution function, which takes one pass and never reads the device.
    dtype, scale = _wide(tensor), std * math.sqrt(2)
    limit = 1 - _rushlight.finfo(dtype).eps / 2  # erfinv is infinite at 1
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    drawn = tensor.new_empty(tensor.shape, dtype=dtype).uniform_(low, high, generator=generator)
    return tensor.copy_(drawn.clamp_(-limit, limit).erfinv_().mul_(scale).add_(mean).clamp_(a, b))


def _wide(tensor: Tensor) -> _rushlight.dtype:
    """The dtype in which to compute the values of a floating-point tensor."""
    if not tensor.is_floating_point():
        raise RuntimeError(f"expected a floating-point tensor to fill, got {tensor.dtype}")
    return _rushlight.promote_types(tensor.dtype, _rushlight.float32)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with ``val``."""
    return _no_grad_fill_(tensor, val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return _no_grad_fill_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return _no_grad_fill_(tensor, 0)


def _check_rank(name: str, tensor: Tensor, is_allowed: bool, allowed: str) -> None:
    if not is_allowed:
        raise ValueError(f"{name}: expected {allowed} dimensions, got shape {tuple(tensor.shape)}")


@_no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    _check_rank("eye_", tensor, tensor.ndim == 2, "2")
    tensor.zero_().diagonal().fill_(1)
    return tensor


@_no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that each group passes on as many channels as it can."""
    _check_rank("dirac_", tensor, 3 <= tensor.ndim <= 5, "3, 4 or 5")
    outputs, _, *kernel = tensor.shape
    if groups < 1 or outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels do not divide into {groups} groups")
    if tensor.numel():
        centres = tensor.zero_()[(..., *[size // 2 for size in kernel])]
        centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


@_no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: _Generator | None = None) -> Tensor:
    """Fill with ``gain`` times a random matrix whose rows or columns are orthonormal.

    The dimensions after the first count as one.
    """
    from rushlight.nn.utils._orthogonal import orthonormalized  # whose package imports this module

    _check_rank("orthogonal_", tensor, tensor.ndim >= 2, "2 or more")
    if tensor.is_meta or not tensor.numel():
        return tensor
    dtype = tensor.dtype if tensor.is_complex() else _wide(tensor)
    matrix = tensor.new_empty(tensor.shape, dtype=dtype).normal_(generator=generator).flatten(1)
    is_wide = matrix.shape[0] < matrix.shape[1]
    q = orthonormalized(matrix.T).T if is_wide else orthonormalized(matrix)
    return tensor.copy_((q * gain).reshape(tensor.shape))


@_no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: _Generator | None = None
) -> Tensor:
    """Fill a matrix from a normal distribution, then zero that fraction of each column."""
    _check_rank("sparse_", tensor, tensor.ndim == 2, "2")
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_: sparsity must be between 0 and 1, got {sparsity}")
    keys = tensor.new_empty(tensor.shape, dtype=_wide(tensor)).uniform_(generator=generator)
    rows = keys.argsort(dim=0)[: math.ceil(sparsity * len(tensor))]
    return tensor.normal_(0, std, generator=generator).scatter_(0, rows, 0)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """For a weight ``(out, in, *kernel)``, the inputs to each output and the reverse."""
    if tensor.ndim < 2:
        raise ValueError(
            f"a weight needs 2 or more dimensions to have a fan, got shape {tuple(tensor.shape)}"
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if not tensor.numel():
        warnings.warn("the tensor has no elements to initialise", stacklevel=3)
        return 0.0
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode))


def _uniform_with_std(tensor: Tensor, std: float, generator: _Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Fill uniformly, with mean 0 and deviation ``gain * sqrt(2 / (fan_in + fan_out))``."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, generator: _Generator | None = None
) -> Tensor:
    """Like ``xavier_uniform_``, from a normal distribution."""
    return _no_grad_normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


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
    return _no_grad_normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def __getattr__(name: str) -> Callable[..., Tensor]:
    """The old names, without the underscore."""
    if f"{name}_" not in __all__ or name in ("ones", "zeros", "trunc_normal"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def renamed(*args: Any, **kwargs: Any) -> Tensor:
        warnings.warn(f"nn.init.{name} is now nn.init.{name}_", FutureWarning, stacklevel=2)
        filled: Tensor = globals()[f"{name}_"](*args, **kwargs)
        return filled

    return renamed
