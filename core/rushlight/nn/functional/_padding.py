"""Padding."""

import operator
from collections.abc import Sequence

from rushlight.dispatch.overrides import overridable
from rushlight.ops.padding import constant_pad_nd, pad_from_within
from rushlight.tensors.tensor import Tensor

__all__ = ["pad"]


@overridable
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Extend the last dimensions. ``pad`` has the amounts before and after each, last first.

    The new entries are ``value``, or zero, in "constant" mode; the mirror image about the edge in
    "reflect"; the edge itself in "replicate"; and the far end in "circular". Negative amounts crop.
    """
    if mode == "constant":
        return constant_pad_nd.call(input, pad, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: {mode} mode takes no value, got {value}")
    return pad_from_within(input, tuple(map(operator.index, pad)), mode)
