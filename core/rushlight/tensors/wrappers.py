"""What code outside ``func`` may need to know of a tensor that ``vmap`` or ``grad`` wraps."""

from __future__ import annotations

from typing import Any

from rushlight.tensors.tensor import Tensor


def innermost(tensor: Tensor) -> Tensor:
    """The plain tensor, which has a leading dimension for each ``vmap``."""
    while tensor._impl.level:
        tensor = tensor._storage.inner
    return tensor


def is_batched(tensor: Tensor) -> bool:
    """Whether it stands for one sample of many."""
    return tensor._impl.level > 0 and innermost(tensor).ndim > tensor.ndim


def needs_gradient(tensor: Tensor) -> bool:
    """Whether it requires grad at any level. A sample never says so itself."""
    while tensor._impl.level and not tensor.requires_grad:
        tensor = tensor._storage.inner
    return tensor.requires_grad


def first_where(values: Tensor, flags: Tensor) -> Any:
    """For a message: the first value, of any sample, that has its flag set."""
    return innermost(values)[innermost(flags)][0].item()


def anywhere(flags: Tensor) -> bool:
    """For checks of values: whether any flag of any sample is set. Without data, none is."""
    return not flags.is_meta and bool(innermost(flags).any())
