"""Normalization."""

import math
from collections.abc import Callable

from rushlight.dispatch.overrides import overridable
from rushlight.ops import batch_normalization, normalization
from rushlight.ops._forms import write_out
from rushlight.ops.joining import cat
from rushlight.ops.losses import check_floating, widen
from rushlight.tensors.tensor import Tensor

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]


layer_norm: Callable[..., Tensor] = overridable(normalization.layer_norm.entry)
rms_norm: Callable[..., Tensor] = overridable(normalization.rms_norm.entry)


def _check_count(name: str, input: Tensor, count: int) -> None:
    if count == 1:
        raise ValueError(
            f"{name}: statistics need more than one value each, got shape {input._impl.shape}"
        )


@overridable
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of ``(batch, channels, ...)``, then scale and shift it.

    In training the batch's own statistics are used, and the running ones move towards them by
    ``momentum``, in place; the running variance is the unbiased one. Otherwise those are used.
    """
    if training:
        shape = input._impl.shape
        _check_count("batch_norm", input, math.prod(shape[:1] + shape[2:]))
    if eps < 0 or (training and not eps):
        raise ValueError(f"batch_norm: eps must be positive, or zero outside training, got {eps}")
    return batch_normalization.batch_norm.call(
        input, weight, bias, running_mean, running_var, training, momentum, eps, False
    )


@overridable
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """``batch_norm`` with statistics for each sample. The running ones follow their mean."""
    if use_input_stats:
        _check_count("instance_norm", input, math.prod(input._impl.shape[2:]))
    return batch_normalization.instance_norm.call(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, False
    )


@overridable
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each sample's groups of channels, then scale and shift each channel."""
    if input.ndim > 1 and num_groups == input.shape[1] > 0:
        _check_count("group_norm", input, input.numel() // num_groups)
    return normalization.group_norm.call(input, num_groups, weight, bias, eps)


@overridable
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """``input / (k + alpha * m) ** beta``, where m is the mean square over ``size`` channels."""
    if input.ndim < 3:
        raise ValueError(
            f"local_response_norm: expected 3 or more dimensions, got shape {input._impl.shape}"
        )
    if size <= 0:
        raise RuntimeError(f"local_response_norm: size must be positive, got {size}")
    if not input.numel():
        return input
    dtype, (wide,) = widen(input)
    batch, channels, *rest = input.shape
    before, after = [min(reach, channels - 1) for reach in (size // 2, (size - 1) // 2)]
    margins = [wide.new_zeros(batch, reach, *rest) for reach in (before, after)]
    squares = cat([margins[0], wide * wide, margins[1]], 1)
    total = squares.narrow(1, 0, channels)
    for start in range(1, before + after + 1):
        total = total + squares.narrow(1, start, channels)
    mean = total / size if input.is_floating_point() else total // size
    return (wide / (k + alpha * mean) ** beta).to(dtype)


@overridable
def normalize(
    input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide the vectors along ``dim`` by their ``p``-norms, or by ``eps`` if that is greater."""
    if out is not None:
        return write_out("normalize", out, normalize, input, p, dim, eps)
    check_floating("normalize", input.real)
    dtype, (wide,) = widen(input)
    return (wide / wide.norm(p, dim, keepdim=True).clamp(min=eps)).to(dtype)
