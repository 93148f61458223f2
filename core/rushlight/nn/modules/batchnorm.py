"""Layers that standardize each channel by the statistics of a batch."""

from typing import Any

import rushlight
from rushlight.nn import functional as F
from rushlight.nn.modules._layer import (
    Device,
    DType,
    Spatial,
    add_affine,
    check_dims,
    reset_affine,
    shows,
)
from rushlight.nn.modules._lazy_weights import LazyWeights
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "SyncBatchNorm",
]


class _NormBase(Spatial):
    """The scale, shift and running statistics of each channel, for batch and instance norms."""

    _version = 2  # the first had no num_batches_tracked
    weight: Parameter | None
    bias: Parameter | None
    # These three are None unless the statistics are tracked.
    running_mean: Tensor | Any
    running_var: Tensor | Any
    num_batches_tracked: Tensor | Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        add_affine(self, num_features, affine, bias, device, dtype)
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            self.register_buffer(name, None)
        if track_running_stats:
            # Filled here, since a subclass's reset_parameters may see only to the weights.
            self.running_mean = rushlight.zeros(num_features, device=device, dtype=dtype)
            self.running_var = rushlight.ones(num_features, device=device, dtype=dtype)
            self.num_batches_tracked = rushlight.zeros((), device=device, dtype=rushlight.int64)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros, and reset the running statistics."""
        self.reset_running_stats()
        if self.affine:
            reset_affine(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        raise NotImplementedError(f"{self._get_name()} does not define _check_input_dim")

    def _channels_of(self, input: Tensor) -> int:
        return int(input.shape[1])

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if self.track_running_stats and (local_metadata.get("version") or 1) < 2:
            count = self.num_batches_tracked
            if count is None or count.is_meta:
                count = rushlight.tensor(0, device="cpu")
            state_dict.setdefault(f"{prefix}num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    extra_repr = shows(
        "num_features", "eps", "momentum", "affine", "bias", "track_running_stats", bare=1
    )


class _BatchNorm(_NormBase):
    """``(input - mean) / sqrt(variance + eps) * weight + bias``, for each channel.

    Training uses the batch's statistics, and moves the running ones towards them by ``momentum``;
    with None, they are the plain average of all batches. Evaluation uses the running ones, if any.
    """

    def _check_input_dim(self, input: Tensor) -> None:
        dims = self._spatial_dims
        check_dims(self, input, *((2, 3) if dims == 1 else (dims + 2,)))

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None  # tracking was switched off after they were made
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:
                momentum = 1 / int(self.num_batches_tracked)
        from_batch = self.training or (mean is None and var is None)
        return self._normalize(input, mean, var, from_batch, momentum or 0.0)

    def _normalize(
        self, input: Tensor, mean: Any, var: Any, from_batch: bool, momentum: float
    ) -> Tensor:
        return F.batch_norm(
            input, mean, var, self.weight, self.bias, from_batch, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Standardizes each channel of ``(batch, channels[, length])`` over the batch."""

    _spatial_dims = 1


class BatchNorm2d(_BatchNorm):
    """Standardizes each channel of ``(batch, channels, height, width)`` over the batch."""

    _spatial_dims = 2


class BatchNorm3d(_BatchNorm):
    """Standardizes each channel of ``(batch, channels, depth, height, width)`` over the batch."""

    _spatial_dims = 3


class SyncBatchNorm(_BatchNorm):
    """Batch normalization for any number of dimensions. In training, over every rank's batch.

    Those may differ in size. With no process group, the batch is that of this one process.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2 or input.shape[1] == 0:
            raise ValueError(
                f"SyncBatchNorm: expected a batch and channels, got shape {tuple(input.shape)}"
            )

    def _normalize(
        self, input: Tensor, mean: Any, var: Any, from_batch: bool, momentum: float
    ) -> Tensor:
        distributed, group = rushlight.distributed, self.process_group
        if self.training and distributed.is_initialized() and distributed.get_world_size(group) > 1:
            from rushlight.distributed._batch_norm import batch_norm

            return batch_norm(input, mean, var, self.weight, self.bias, momentum, self.eps, group)
        return super()._normalize(input, mean, var, from_batch, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module, with each batch norm in it replaced by one that has the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = SyncBatchNorm(module.num_features, *settings, process_group)
            for name in (*result._parameters, *result._buffers, "training"):
                setattr(result, name, getattr(module, name))
        for name, child in module.named_children():
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class _LazyNormBase(LazyWeights, _NormBase):
    _PER_CHANNEL = "weight", "bias", "running_mean", "running_var"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._forget_shapes(*self._PER_CHANNEL)

    def initialize_parameters(self, input: Tensor) -> None:
        """Take ``num_features`` from the first input."""
        self._check_input_dim(input)
        self.num_features = self._channels_of(input)
        self._give_shapes(**dict.fromkeys(self._PER_CHANNEL, (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    """A ``BatchNorm1d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 1
    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    """A ``BatchNorm2d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 2
    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    """A ``BatchNorm3d`` that takes ``num_features`` from its first input."""

    _spatial_dims = 3
    cls_to_become = BatchNorm3d
