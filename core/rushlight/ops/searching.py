"""Looking values up among others, and finding the distinct ones."""

from __future__ import annotations

import math
from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.ops._declare import composite, function
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import NONE, common_dtype, wrap
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import arange
from rushlight.ops.sorting import run_starts
from rushlight.tensors import dtypes
from rushlight.tensors.strides import wrap_dim
from rushlight.tensors.tensor import Tensor, method
from rushlight.tensors.wrappers import anywhere

# Up to this many candidates, comparing with each is cheaper than sorting and bisecting them.
_FEW_CANDIDATES = 16


def _promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both in their common dtype. One may be a Python number."""
    dtype, tensor = common_dtype((x, y)), x if isinstance(x, Tensor) else y
    wide = dtypes.widened(dtype)
    x, y = (
        z if isinstance(z, Tensor) else tensor.new_full((), wrap(z, dtype), dtype=wide)
        for z in (x, y)
    )
    return x.to(dtype), y.to(dtype)


@pointwise(
    "_bisect(Tensor low, Tensor high, Tensor probe, Tensor value, SymInt last, bool right)"
    " -> (Tensor, Tensor, Tensor)",
    promotion=NONE,
    derivative=CONSTANT,
)
def _bisect(
    low: Tensor, high: Tensor, probe: Tensor, value: Tensor, last: Tensor, right: bool
) -> Any:
    """Halve a range, given the element in its middle. Returns the range, and its new middle."""
    middle = (low + high) >> 1
    is_before = (probe > value if right else probe >= value) | (low == high)
    low, high = where(is_before, low, middle + 1), where(is_before, middle, high)
    return low, high, ((low + high) >> 1).minimum(last)


def _search(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """Search for all the values at once. The rows' leading dimensions are theirs, or absent."""
    length, shape = rows.shape[-1], values.shape
    values = values.reshape(-1) if rows.ndim == 1 else values
    low, high, middle = (
        values.new_full(values.shape, n, dtype=dtypes.int64) for n in (0, length, length // 2)
    )
    for _ in range(length.bit_length()):
        low, high, middle = _bisect(low, high, rows.gather(-1, middle), values, length - 1, right)
    return low.contiguous().view(shape)


@composite(
    "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False,"
    " bool right=False, str? side=None, Tensor? sorter=None) -> Tensor",
    numbers=("self",),
    derivative=CONSTANT,
)
def searchsorted(
    sorted_sequence: Tensor,
    self: Tensor | float,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    """Where each value would go in the sorted last dimension: before equals, unless ``right``.

    ``sorter`` holds the indices that sort a sequence that is not in order.
    """
    if side not in (None, "right") and (side != "left" or right):
        raise RuntimeError(f"searchsorted: side cannot be {side!r}, with right={right}")
    rows, values = _promote(sorted_sequence, self)
    if rows.ndim != 1 and not (rows.ndim and rows.shape[:-1] == values.shape[:-1]):
        raise RuntimeError(
            f"searchsorted: a sequence of shape {rows._impl.shape} must be a vector, or match "
            f"values of shape {values._impl.shape} in all dimensions but the last"
        )
    if sorter is not None:
        if sorter.shape != rows.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"searchsorted: the sorter must be int64 of shape {rows._impl.shape}, got "
                f"{sorter.dtype} of shape {sorter._impl.shape}"
            )
        if anywhere((sorter < 0) | (sorter >= rows.shape[-1])):
            raise RuntimeError("searchsorted: the sorter has an index that is out of range")
        rows = rows.gather(-1, sorter)
    places = _search(rows, values, right or side == "right")
    return places.to(dtypes.int32) if out_int32 else places


@composite(
    "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False)"
    " -> Tensor",
    variants="function",
    numbers=("self",),
    derivative=CONSTANT,
)
def bucketize(self: Tensor | float, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    """How many of the sorted boundaries lie below each value; with ``right``, or at it."""
    if boundaries.ndim != 1:
        raise RuntimeError(
            f"bucketize: the boundaries must be a vector, got shape {boundaries._impl.shape}"
        )
    return searchsorted(boundaries, self, out_int32=out_int32, right=right)


@composite(
    "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool assume_unique=False,"
    " bool invert=False) -> Tensor",
    numbers=("elements", "test_elements"),
    derivative=CONSTANT,
)
def isin(elements: Any, test_elements: Any, assume_unique: bool, invert: bool) -> Any:
    """Whether each element equals any of ``test_elements``. ``assume_unique`` is only a hint."""
    if not (isinstance(elements, Tensor) or isinstance(test_elements, Tensor)):
        raise TypeError("isin: expected at least one tensor, got two numbers")
    if dtypes.bool_ in (common_dtype([elements]), common_dtype([test_elements])):
        raise RuntimeError("isin: not implemented for torch.bool")
    elements, candidates = _promote(elements, test_elements)
    candidates = candidates.reshape(-1)
    if len(candidates) <= _FEW_CANDIDATES:
        found = (elements.unsqueeze(-1) == candidates).any(-1)
    else:
        keys = candidates = candidates.sort()[0]
        if keys.is_floating_point():
            keys = where(keys.isnan(), math.inf, keys)  # NaN would mislead the bisection
        places = _search(keys[:-1], elements.reshape(-1), right=False)
        found = candidates.gather(0, places).view(elements.shape) == elements
    return found.logical_not() if invert else found


def _ranks(rows: Tensor) -> Tensor:
    """For each element, the number of distinct values below it in the last dimension."""
    ordered, order = rows.sort()
    return order.new_empty(order.shape).scatter_(-1, order, run_starts(ordered).cumsum(-1) - 1)


def _lexical_ranks(rows: Tensor) -> Tensor:
    """Rank whole rows: rank each column, and merge neighbouring columns until one is left."""
    ranks = _ranks(rows.t())
    while len(ranks) > 1:
        keys = ranks[::2] * len(rows)
        keys[: len(ranks) // 2] += ranks[1::2]
        ranks = _ranks(keys)
    return ranks[0]


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool
) -> Any:
    x = input.detach()
    if dim is None:
        x = x.reshape(-1)
    elif not x.ndim:
        raise IndexError(f"{name}: a 0-dim tensor has no dimension {dim}")
    axis = wrap_dim(name, dim or 0, x.ndim)
    slices = x.movedim(axis, 0)
    if 0 in slices.shape[1:]:
        raise RuntimeError(f"{name}: the slices along {dim} of shape {x._impl.shape} are empty")
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    if name == "unique":
        inverse = _lexical_ranks(rows)
    else:
        inverse = run_starts(rows.t()).any(0).cumsum(0) - 1
    count = inverse.max().item() + 1 if len(rows) else 0
    # Any member of a group can stand for it.
    places = arange(len(rows), device=x.device)
    results = [x.index_select(axis, inverse.new_empty(count).scatter_(0, inverse, places))]
    if return_inverse:
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(inverse.bincount())
    return results[0] if len(results) == 1 else tuple(results)


@function
@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along ``dim``, always sorted. Each NaN is distinct.

    On request, also the place of each in the result, and how often each occurs.
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@function
@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As ``unique``, but only repeats that follow one another are dropped, and none is moved."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)
