"""Layers that standardize each channel of each sample."""

from typing import Any

from rushlight.dispatch.warning import warn
from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Device, DType, check_dims
from rushlight.nn.modules.batchnorm import _LazyNormBase, _NormBase
from rushlight.tensors.tensor import Tensor

__all__ = [
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def _get_no_batch_dim(self) -> int:
        return self._spatial_dims + 1

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, self._get_no_batch_dim(), self._get_no_batch_dim() + 1)

    def _channels_of(self, input: Tensor) -> int:
        return int(input.shape[-self._get_no_batch_dim()])

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        return F.instance_norm(input, *tensors, from_input, self.momentum or 0.0, self.eps)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if self._channels_of(input) != self.num_features:
            message = (
                f"{self._get_name()}: expected {self.num_features} channels, "
                f"got shape {tuple(input.shape)}"
            )
            if self.affine:
                raise ValueError(message)
            warn(message)
        if input.ndim == self._get_no_batch_dim():
            return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)
        return self._apply_instance_norm(input)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # Unversioned checkpoints date from when tracking was the default.
        if local_metadata.get("version") is None and not self.track_running_stats:
            for key in (f"{prefix}running_mean", f"{prefix}running_var"):
                if state_dict.pop(key, None) is not None:
                    error_msgs.append(
                        f"{self._get_name()} has no use for {key!r}: remove it from the "
                        "checkpoint, or pass track_running_stats=True"
                    )
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


class InstanceNorm1d(_InstanceNorm):
    """Standardizes each sample's channels in ``([batch,] channels, length)``."""

    _spatial_dims = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardizes each sample's channels in ``([batch,] channels, height, width)``."""

    _spatial_dims = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardizes each sample's channels in ``([batch,] channels, depth, height, width)``."""

    _spatial_dims = 3


class LazyInstanceNorm1d(_LazyNormBase, _InstanceNorm):
    """An ``InstanceNorm1d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 1
    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNormBase, _InstanceNorm):
    """An ``InstanceNorm2d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 2
    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNormBase, _InstanceNorm):
    """An ``InstanceNorm3d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 3
    cls_to_become = InstanceNorm3d
