"""Sorting, and the statistics that are read off a sorted row."""

from __future__ import annotations

from typing import Any

from rushlight import return_types
from rushlight.autograd._derivative import CONSTANT
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.tensors.tensor import Tensor


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x._impl.shape else x.unsqueeze(0)


@composite(
    "argsort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None) -> Tensor",
    derivative=CONSTANT,
)
def argsort(self: Tensor, dim: int, descending: bool, stable: bool | None) -> Tensor:
    """The indices that sort along ``dim``, with NaN the greatest. The sort is always stable."""
    rows = _at_least_1d(self.transpose(dim, -1))
    # Reversing before and after keeps equal elements in their order.
    order = (
        (rows.shape[-1] - 1 - prims.argsort(rows.flip(-1))).flip(-1)
        if descending
        else prims.argsort(rows)
    )
    return order.transpose(dim, -1).contiguous().view(self.shape)


@composite(
    "sort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None)"
    " -> (Tensor values, Tensor indices)"
)
def sort(self: Tensor, dim: int, descending: bool, stable: bool | None) -> Any:
    """The sorted values along ``dim``, and where they came from. See ``argsort``."""
    order = self.argsort(dim, descending, stable=stable)
    return return_types.sort((self.gather(dim, order), order))


@composite(
    "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)"
    " -> (Tensor values, Tensor indices)"
)
def topk(self: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    """The ``k`` largest or smallest values along ``dim``, always in order, and their indices."""
    size = _at_least_1d(self).size(dim)
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: cannot take {k} of {size} elements")
    order = self.argsort(dim, largest)
    order = order.narrow(dim, 0, k).contiguous() if self.ndim else order
    return return_types.topk((self.gather(dim, order), order))
