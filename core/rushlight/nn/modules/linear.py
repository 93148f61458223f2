"""Affine layers."""

from typing import Any

from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Device, DType, blank, reset_uniform, shows
from rushlight.nn.modules._lazy_weights import LazyWeights
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """``input @ weight.T + bias``, from ``(..., in_features)`` to ``(..., out_features)``."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), device, dtype)
        self.register_parameter("bias", blank(out_features, device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within ``1 / sqrt(in_features)`` of zero."""
        reset_uniform(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    extra_repr = shows("in_features", "out_features", "bias")


class NonDynamicallyQuantizableLinear(Linear):
    """A ``Linear`` whose owner reads its weights directly, so that quantizers must leave it be."""


class LazyLinear(LazyWeights, Linear):
    """A ``Linear`` that takes ``in_features`` from its first input."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._forget_shapes("weight", "bias")

    def initialize_parameters(self, input: Tensor) -> None:
        """Take ``in_features`` from the first input."""
        self._give_shapes(weight=(self.out_features, input.shape[-1]), bias=(self.out_features,))
        self.in_features = self.weight.shape[1]


class Bilinear(Module):
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if in1_features <= 0:
            raise ValueError(f"Bilinear: in1_features must be positive, got {in1_features}")
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = blank((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", blank(out_features, device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within ``1 / sqrt(in1_features)`` of zero."""
        reset_uniform(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    extra_repr = shows("in1_features", "in2_features", "out_features", "bias")
