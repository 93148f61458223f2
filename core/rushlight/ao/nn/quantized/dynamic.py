"""Layers whose weights are quantized once, and whose inputs are as they arrive."""

from __future__ import annotations

from typing import Any, Self

import rushlight
from rushlight import nn
from rushlight.ao._qconfig import per_channel_dynamic_qconfig
from rushlight.ao.nn.quantized.modules.linear import LinearPackedParams, take, zeros
from rushlight.ops.int8_linear import int8_linear
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["Linear"]


class Linear(nn.Module):
    """``nn.Linear`` with an int8 weight, from floats to floats. It starts with zeros."""

    _version = 4

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias_: bool = True,
        dtype: dtypes.dtype = dtypes.qint8,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._packed_params = LinearPackedParams(dtype)
        bias = rushlight.zeros(out_features) if bias_ else None
        self._packed_params.set_weight_bias(zeros(out_features, in_features), bias)
        # Nothing here reads these, but PyTorch does when it loads the layer.
        self.scale, self.zero_point, self.version = 1.0, 0, self._version

    @classmethod
    def from_float(cls, mod: nn.Linear) -> Self:
        """Quantize as ``mod.qconfig`` says, or else with a scale for each output feature."""
        if not isinstance(mod, nn.Linear):
            raise TypeError(f"from_float: expected an nn.Linear, got {type(mod).__name__}")
        qconfig = getattr(mod, "qconfig", None) or per_channel_dynamic_qconfig
        layer = cls(mod.in_features, mod.out_features)
        layer.set_weight_bias(qconfig.quantize(mod.weight), mod.bias)
        return layer.train(mod.training)

    def forward(self, x: Tensor) -> Tensor:
        return int8_linear.call(x, *self._packed_params._packed_params.operands)

    def weight(self) -> Tensor:
        """A copy of the quantized weight."""
        return self._packed_params._weight_bias()[0]

    def bias(self) -> Tensor | None:
        return self._packed_params._weight_bias()[1]

    def set_weight_bias(self, w: Tensor, b: Tensor | None) -> None:
        """Take copies of a qint8 matrix and a bias."""
        shape = self.out_features, self.in_features
        if isinstance(w, Tensor) and w.shape != shape:
            raise RuntimeError(
                f"set_weight_bias: expected a weight of shape {shape}, got {w._impl}"
            )
        self._packed_params.set_weight_bias(w, b)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in ("scale", "zero_point"):
            destination[prefix + name] = rushlight.tensor(getattr(self, name), device="cpu")

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, notes: dict[str, Any], *lists: Any
    ) -> None:
        scale, zero_point = take(state, prefix, ("scale", "zero_point"), missing_keys=lists[1])
        self.scale = self.scale if scale is None else float(scale)
        self.zero_point = self.zero_point if zero_point is None else int(zero_point)
        super()._load_from_state_dict(state, prefix, notes, *lists)

    def _get_name(self) -> str:
        return "DynamicQuantizedLinear"

    def _child_reprs(self) -> list[str]:
        return []

    def extra_repr(self) -> str:
        packed = self._packed_params._packed_params
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"dtype={packed.weight.dtype}, qscheme={packed.weight.qscheme()}"
        )
