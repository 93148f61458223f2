"""Splitting nested tensors among devices, and joining the parts on one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight.tensors.tensor import Tensor

__all__ = ["gather", "scatter"]


def _keys(container: Any) -> Any:
    return container if isinstance(container, dict) else range(len(container))


def _like(container: Any, items: Sequence[Any]) -> Any:
    kind = type(container)
    if isinstance(container, dict):
        return kind(zip(container, items, strict=True))
    return kind(*items) if hasattr(container, "_fields") else kind(items)


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> Sequence[Any]:
    """For each device, the inputs with a chunk of each tensor. A short batch leaves some out."""
    if isinstance(inputs, Tensor):
        chunks = inputs.chunk(len(target_gpus), dim)
        return tuple([x.to(device) for x, device in zip(chunks, target_gpus, strict=False)])
    if not (isinstance(inputs, (tuple, list, dict)) and inputs):
        return [inputs] * len(target_gpus)
    parts = [scatter(inputs[key], target_gpus, dim) for key in _keys(inputs)]
    return [_like(inputs, items) for items in zip(*parts, strict=False)]


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    """One result like each of the outputs, with their tensors joined. 0-dim ones are stacked."""
    first = outputs[0]
    if isinstance(first, Tensor):
        device = "cpu" if target_device == -1 else target_device
        return rushlight.cat([rushlight.atleast_1d(x).to(device) for x in outputs], dim)
    if first is None:
        return None
    if not isinstance(first, (tuple, list, dict)):
        raise TypeError(f"gather: expected tensors or containers of them, got {type(first)}")
    if len(lengths := {len(each) for each in outputs}) > 1:
        raise ValueError(f"gather: the outputs have different lengths, {sorted(lengths)}")
    joined = [gather([x[key] for x in outputs], target_device, dim) for key in _keys(first)]
    return _like(first, joined)
