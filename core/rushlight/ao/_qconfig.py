"""The ways to choose a weight's scales."""

from __future__ import annotations

from dataclasses import dataclass

import rushlight
from rushlight.tensors import dtypes, quantizers
from rushlight.tensors.tensor import Tensor


@dataclass(frozen=True)
class DynamicQConfig:
    """Zero stays zero, and the greatest magnitude, of the weight or of each row, ends the range."""

    qscheme: quantizers.qscheme

    def quantize(self, weight: Tensor) -> Tensor:
        weight = weight.detach().float()
        tops = weight.abs().amax(1) if weight.numel() else weight.new_zeros(len(weight))
        if not weight.is_meta and not tops.isfinite().all():
            raise ValueError("cannot quantize a weight that has NaN or infinite values")
        scales = (tops / 127.5).clamp_min(dtypes.finfo(dtypes.float32).eps)
        if self.qscheme is quantizers.per_tensor_symmetric:
            return rushlight.quantize_per_tensor(weight, scales.max().item(), 0, dtypes.qint8)
        zero_points = rushlight.zeros_like(scales, dtype=dtypes.int64)
        return rushlight.quantize_per_channel(weight, scales, zero_points, 0, dtypes.qint8)


default_dynamic_qconfig = DynamicQConfig(quantizers.per_tensor_symmetric)
per_channel_dynamic_qconfig = DynamicQConfig(quantizers.per_channel_symmetric)
