"""Folding a batch norm's running statistics into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import TypeVar

import rushlight
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = [
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
]

_Module = TypeVar("_Module", bound=Module)


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and the bias of one convolution that does the work of both layers."""
    with rushlight.no_grad():
        scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
        bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
        if transpose:  # the weight is (inputs, outputs / groups, *kernel)
            groups = max(len(scale) // conv_w.shape[1], 1)
            scale = scale.view(groups, -1).repeat_interleave(len(conv_w) // groups, dim=0)
        weight = conv_w * scale.reshape(*scale.shape, *[1] * (conv_w.ndim - scale.ndim))
    return (
        Parameter(weight.to(conv_w.dtype), conv_w.requires_grad),
        Parameter(bias.to(conv_w.dtype), False)
        if conv_b is None
        else Parameter(bias.to(conv_b.dtype), conv_b.requires_grad),
    )


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
) -> tuple[Parameter, Parameter]:
    """The weight and the bias of one linear layer that does the work of both layers."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: _Module, bn: Module, transpose: bool = False) -> _Module:
    """A copy of a convolution that computes ``bn(conv(x))``. Both must be in eval mode."""
    if conv.training or bn.training:
        raise AssertionError("only layers in eval mode can be fused")
    if bn.running_mean is None or bn.running_var is None:
        raise AssertionError("a batch norm that tracks no running statistics cannot be fused")
    fused = copy.deepcopy(conv)
    norm = bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias
    fused.weight, fused.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm, transpose)
    return fused


def fuse_linear_bn_eval(linear: _Module, bn: Module) -> _Module:
    """A copy of a linear layer that computes ``bn(linear(x))``. Both must be in eval mode."""
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(
            f"cannot fuse {linear.out_features} outputs with a norm of {bn.num_features} features"
        )
    return fuse_conv_bn_eval(linear, bn)
