"""A linear layer and the cross entropy in one."""

import math
import re
from dataclasses import dataclass

from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.nn.functional._linear import linear
from rushlight.nn.functional._loss import cross_entropy
from rushlight.ops.linear_loss import chunked_cross_entropy
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["linear_cross_entropy"]

_POLICIES = "auto", "accurate", "balanced", "compact"


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """How ``functional.linear_cross_entropy`` splits a batch, so as not to hold all its logits.

    A chunk has ``batch_chunk_size`` rows. Failing that, the method "aspect_ratio:N" makes its
    logits about an Nth of the input's size, "auto" means N = 2, and None means one chunk.

    Everything is computed in ``acc_dtype`` or in float32, whichever is wider, which meets every
    ``acc_policy``. The graph may always be retained.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: dtypes.dtype | None = None

    def __post_init__(self) -> None:
        method, size = self.chunking_method or "auto", self.batch_chunk_size
        is_known = re.fullmatch(r"auto|aspect_ratio(:[1-9]\d*)?", method)
        if not is_known or self.acc_policy not in _POLICIES or (size is not None and size < 1):
            raise ValueError(
                f"expected a positive batch_chunk_size, the chunking_method 'auto' or "
                f"'aspect_ratio[:N]', and an acc_policy in {_POLICIES}, got {self}"
            )


def _chunk_size(options: LinearCrossEntropyOptions, rows: int, classes: int, width: int) -> int:
    method = options.chunking_method
    if options.batch_chunk_size or method is None:
        return options.batch_chunk_size or max(rows, 1)
    parts = 2 if method == "auto" else int(method.partition(":")[2] or 1)
    return max(math.ceil(rows * width / max(classes * parts, 1)), 1)


@overridable
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """``cross_entropy`` of ``linear(input, linear_weight, linear_bias)``.

    The input is ``([batch,] width)``, and the linear weight ``(classes, ..., width)``. With
    ``options``, the logits are computed a chunk at a time, and again for the backward.
    """
    name, shape, layer = "linear_cross_entropy", input._impl.shape, linear_weight._impl.shape
    outputs, logits = layer[:-1], shape[:-1] + layer[:-1]
    fits = len(shape) in (1, 2) and outputs and shape[-1] == layer[-1]
    if not fits or (len(outputs) > 1 and len(shape) == 1):
        raise RuntimeError(f"{name}: an input of shape {shape} does not suit a weight of {layer}")
    if linear_bias is not None and linear_bias._impl.shape != outputs:
        raise RuntimeError(f"{name}: the bias needs shape {outputs}, got {linear_bias._impl.shape}")
    if target._impl.shape == logits and ignore_index is not None:
        raise RuntimeError(f"{name}: probabilities take no ignore_index, got {ignore_index}")
    ignored = -100 if ignore_index is None else ignore_index
    if options is not None:
        if len(outputs) == 1 and not label_smoothing and target.dtype is dtypes.int64:
            if input.dtype is not linear_weight.dtype or not input.is_floating_point():
                raise RuntimeError(
                    f"{name}: expected one float dtype, got {input.dtype} and {linear_weight.dtype}"
                )
            is_double = options.acc_dtype is dtypes.float64
            wide = dtypes.float64 if is_double else dtypes.widened(input.dtype)
            bias = None if linear_bias is None else linear_bias.to(wide)
            size = _chunk_size(options, math.prod(shape[:-1]), *layer)
            return chunked_cross_entropy(
                input.to(wide),
                linear_weight.to(wide),
                bias,
                target,
                weight,
                reduction,
                ignored,
                size,
            ).to(input.dtype)
        warn(
            f"{name}: all the logits are computed at once, since chunks need a matrix as the "
            "weight, int64 targets and no label_smoothing"
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = linear(input, linear_weight.flatten(0, -2), bias).reshape(logits)
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
