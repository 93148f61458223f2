"""Batch normalization by the statistics of every rank's batch."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight.autograd import Function, no_grad
from rushlight.distributed._collectives import all_reduce
from rushlight.distributed._groups import Group, required
from rushlight.tensors.tensor import Tensor


class _Sum(Function):
    """The sum over the ranks, which is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        all_reduce(total := tensor.clone(), group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradient, ctx.group), None


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Group,
) -> Tensor:
    """One collective forward, and one backward. A rank's batch may be empty."""
    group, channels = required("SyncBatchNorm", group), input.shape[1]
    for tensor in (running_mean, running_var, weight, bias):
        if tensor is not None and tensor.numel() != channels:
            raise RuntimeError(
                f"SyncBatchNorm: expected {tensor.numel()} channels, got shape {tuple(input.shape)}"
            )
    x = input.to(rushlight.promote_types(input.dtype, rushlight.float32))
    dims, per_channel = [0, *range(2, x.ndim)], (channels, *[1] * (x.ndim - 2))
    count = math.prod(x.shape[dim] for dim in dims)
    if count:
        var, mean = rushlight.var_mean(x, dims, correction=0)
    else:
        var = mean = x.sum(dims)  # zeros, through which the backward still reaches the collective

    # A row for each rank, of which this one fills its own.
    table = x.new_zeros(group.size(), 3, channels)
    table[group.rank()] = rushlight.stack([mean, var, x.new_full((channels,), count)])
    means, variances, counts = _Sum.apply(table, group).unbind(1)
    counts = counts.detach()
    total = counts.sum(0)
    if count < 2 and total[0] < 2:
        raise ValueError("SyncBatchNorm: expected more than 1 value per channel when training")
    mean = (means * counts).sum(0) / total
    var = ((variances + (means - mean).square()) * counts).sum(0) / total

    with no_grad():
        for running, new in ((running_mean, mean), (running_var, var * total / (total - 1))):
            if running is not None:
                running.lerp_(new.to(running.dtype), momentum)
    scale = (var + eps).rsqrt() * (1 if weight is None else weight)
    result = (x - mean.view(per_channel)) * scale.view(per_channel)
    shifted: Tensor = result if bias is None else result + bias.view(per_channel)
    return shifted.to(input.dtype)
