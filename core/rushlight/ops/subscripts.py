"""``tensor[...]`` and ``tensor[...] = value``.

Integers, slices, None and Ellipsis make a view. Tensors and lists then gather from that view, all
at once, through a single index into its memory.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch import autocast
from rushlight.dispatch.keys import SPARSE
from rushlight.dispatch.schema import as_number
from rushlight.loops.indexing import out_of_range
from rushlight.loops.iteration import apart, check_distinct_elements
from rushlight.ops import prims, views
from rushlight.ops._declare import composite, function
from rushlight.ops._families import pointwise
from rushlight.ops.arithmetic import where
from rushlight.ops.creation import tensor
from rushlight.ops.gathering import along, scatter_into
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, broadcast, span
from rushlight.tensors.tensor import Tensor, method
from rushlight.tensors.wrappers import is_batched

Indices = tuple[Tensor | None, ...]
_LONGEST_LIST_AS_TUPLE = 31


@pointwise(
    "_step_along(Tensor total, Tensor index, SymInt size, SymInt stride) -> Tensor",
    numbers=("total",),
)
def _step_along(total: Tensor, index: Tensor, size: Tensor, stride: Tensor) -> Tensor:
    index = prims.check(index, (index >= -size) & (index < size), "IndexError", "out of range")
    return total + where(index < 0, index + size, index) * stride


class _Selection:
    """The elements that index tensors pick, as rows of a view of the tensor's memory."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        shape, steps = x._impl.shape, x._impl.strides
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        if not given or len(indices) > len(shape):
            raise IndexError(f"cannot index a tensor of shape {shape} with {len(indices)} indices")
        try:
            self.picked = broadcast("index", [index._impl.shape for index in given.values()])
        except RuntimeError as error:
            raise IndexError(str(error)) from None
        unit = math.gcd(*[steps[dim] for dim in given]) or 1
        hops = {dim: steps[dim] // unit for dim in given}
        offsets: Any = 0
        for dim, index in given.items():
            if index.dtype not in (dtypes.int64, dtypes.int32):
                raise IndexError(
                    f"tensors used as indices must be int64, int32 or bool, got {index.dtype}"
                )
            try:
                offsets = _step_along(
                    offsets, index.to(x.device, dtypes.int64), shape[dim], hops[dim]
                )
            except IndexError:
                raise out_of_range(index, dim, shape[dim]) from None
        rest = [dim for dim in range(len(shape)) if dim not in given]
        self.rest = tuple([shape[dim] for dim in rest])
        length = span(tuple([shape[dim] for dim in given]), tuple(hops.values()))
        self.rows = x.as_strided((length, *self.rest), (unit, *[steps[dim] for dim in rest]))
        self.index = along(offsets, self.rows._impl.shape, 0)
        # Indices that are next to each other leave their dimensions in place; others go first.
        self.start = min(given) if max(given) - min(given) < len(given) else 0

    @property
    def shape(self) -> Shape:
        return (*self.rest[: self.start], *self.picked, *self.rest[self.start :])

    def moved(self, x: Tensor, to_front: bool) -> Tensor:
        places = [tuple(range(start, start + len(self.picked))) for start in (0, self.start)]
        return x.movedim(*(places[::-1] if to_front else places)) if self.start else x


def _index_backward(grad: Tensor, self_impl: TensorImpl, indices: Indices) -> Tensor:
    return _index_put_(grad.new_zeros(self_impl.shape), indices, grad, True)


@composite(
    "index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
    variants="",
    derivative=Derivative(self=_index_backward),
)
def index(self: Tensor, indices: Indices) -> Tensor:
    """Index the leading dimensions with integer tensors, skipping those given None."""
    selection = _Selection(self, indices)
    rows = prims.gather(selection.rows, 0, selection.index)
    return selection.moved(
        rows.view(selection.picked + selection.rest), to_front=False
    ).contiguous()


def _kept_gradient(grad: Tensor, indices: Indices, accumulate: bool) -> Tensor:
    return grad if accumulate else _index_put_(grad.clone(), indices, grad.new_zeros(()), False)


@composite(
    "_index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate) -> Tensor(a!)",
    derivative=Derivative(self=_kept_gradient, values=lambda grad, indices: index(grad, indices)),
)
def _index_put_(self: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    check_distinct_elements("index_put_", self._impl)
    values = apart("index_put_", self, values)
    if accumulate and self.dtype is not dtypes.widened(self.dtype) and values.dtype is self.dtype:
        return self.copy_(_index_put_(self.float(), indices, values.float(), True))
    selection = _Selection(self, indices)
    spread = selection.moved(values.to(self.device).expand(selection.shape), to_front=True)
    rows = spread.reshape(selection.index.shape)
    scatter_into(
        "index_put_", selection.rows, 0, selection.index, rows, "add" if accumulate else None
    )
    return self


index.crosses_devices = _index_put_.crosses_devices = True


@function
@method
def index_put_(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """``self[indices] = values``; or ``+=``, counting every duplicate."""
    view, tensors = _resolve(
        input, tuple(slice(None) if each is None else each for each in indices)
    )
    if tensors:
        _put(view, tensors, values, accumulate)
    else:
        (view.add_ if accumulate else view.copy_)(values)
    return input


@function
@method
@autocast.applied_to
def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """``index_put_`` into a copy."""
    return (
        views.batched_like(input, values, *indices).clone().index_put_(indices, values, accumulate)
    )


def _index_tensor(data: Any, x: Tensor) -> Tensor:
    """Integers of any width become int64, though bytes stay a mask; and so does an empty list."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "iu" and data.dtype != np.uint8:
        data = data.astype(np.int64)
    made = tensor(data, device=x.device)
    is_narrow = made.dtype in (dtypes.int8, dtypes.int16)
    return made.long() if is_narrow or (made.is_floating_point() and not made.numel()) else made


def _items(subscript: list[Any]) -> tuple[Any, ...]:
    """As in old NumPy, a short list of anything but numbers stands for a tuple."""
    if len(subscript) <= _LONGEST_LIST_AS_TUPLE:
        nested = Tensor, np.ndarray, Sequence, slice, type(...), type(None)
        if any(isinstance(item, nested) for item in subscript):
            message = "a list as a multidimensional index is deprecated; write x[tuple(items)]"
            warnings.warn(message, stacklevel=4)
            return tuple(subscript)
    return (subscript,)


def _canonical(item: Any, x: Tensor) -> Any:
    """An int, or a tensor that is a mask or has dimensions."""
    if isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)):
        item = _index_tensor(item, x)
    if isinstance(item, Tensor):
        if item.dtype is dtypes.uint8:
            return item.bool()
        if item.ndim or item.dtype._category is not dtypes.Category.INTEGER:
            return item
        if item.is_meta or is_batched(item):  # it has no one value
            return item
    try:
        return operator.index(item)
    except TypeError:
        raise IndexError(
            f"an index must be an integer, a slice, None, ..., or a tensor or list of integers or "
            f"bools; got {type(item).__name__}"
        ) from None


def _consumed(item: Any) -> int:
    return item.ndim if isinstance(item, Tensor) and item.dtype is dtypes.bool_ else 1


def _canonical_items(items: tuple[Any, ...], x: Tensor) -> tuple[tuple[Any, ...], int]:
    """The items in canonical form, and how many dimensions they leave out."""
    listed, spare, has_ellipsis = [], len(x._impl.shape), False
    for item in items:
        if item is ...:
            if has_ellipsis:
                raise IndexError("an index can have only one ellipsis")
            has_ellipsis = True
        elif type(item) is int or type(item) is slice:
            spare -= 1
        elif item is not None:
            item = _canonical(item, x)
            spare -= _consumed(item)
        listed.append(item)
    return tuple(listed), spare


def _resolve(x: Tensor, subscript: Any) -> tuple[Tensor, Indices]:
    """Apply all that makes a view, and list the index tensors for that view's dimensions.

    A mask is listed at the first dimension that it covers.
    """
    if isinstance(subscript, tuple):
        items = subscript
    else:
        items = _items(subscript) if isinstance(subscript, list) else (subscript,)
    leads = bool(items) and items[0] is ...  # as in x[..., :n], which is too common to be slow
    spare = len(x._impl.shape) - len(items) + leads
    for item in items[leads:]:
        if type(item) is not int and type(item) is not slice:
            items, spare = _canonical_items(items, x)
            break
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {x._impl.shape}")
    dim = 0
    indices: list[Tensor | None] = []
    for item in items:
        if type(item) is int:
            x = views.select.call(x, dim, item)
        elif type(item) is slice:
            start, stop, step = item.start, item.stop, item.step
            if stop is not None or start is not None or step is not None:
                x = views.slice.call(x, dim, start, stop, 1 if step is None else step)
            dim += 1
        elif item is None:
            x, dim = x.unsqueeze(dim), dim + 1
        elif item is ...:
            dim += spare
        else:
            if item.dtype is dtypes.bool_ and not item.ndim:
                x, item = x.unsqueeze(dim), item.unsqueeze(0)
            if item.dtype is dtypes.bool_ and item.shape != x.shape[dim : dim + item.ndim]:
                raise IndexError(
                    f"a mask of shape {item._impl.shape} does not match a tensor of shape "
                    f"{x._impl.shape} from dimension {dim} on"
                )
            indices += [None] * (dim - len(indices)) + [item]
            dim += _consumed(item)
    return x, tuple(indices)


def _without_masks(indices: Indices) -> Indices:
    """Put the coordinates of each mask's true elements in its place."""
    listed: list[Tensor | None] = []
    for dim, item in enumerate(indices):
        if item is not None and item.dtype is dtypes.bool_:
            listed += item.nonzero(as_tuple=True)
        elif dim == len(listed):
            listed.append(item)
    return tuple(listed)


def _only_mask(view: Tensor, indices: Indices) -> Tensor | None:
    """The mask, in a shape that broadcasts to the view, if there is no other index."""
    *before, last = indices
    if last is None or last.dtype is not dtypes.bool_ or any(x is not None for x in before):
        return None
    return last.to(view.device).view(last.shape + (1,) * (view.ndim - len(before) - last.ndim))


@method
def __getitem__(self: Tensor, subscript: Any) -> Tensor:
    if subscript.__class__ is int and self._impl.shape:
        return views.select.call(self, 0, subscript)
    view, indices = _resolve(self, subscript)
    if indices:
        return index.call(view, _without_masks(indices))
    return views.alias.call(self) if view is self else view


def _trimmed(value: Tensor, rank: int) -> Tensor:
    """Drop the leading dimensions of size 1 that a value has beyond those of its destination."""
    while value.ndim > rank and value.shape[0] == 1:
        value = value.squeeze(0)
    return value


def _put(view: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> None:
    if view.is_meta and any(x is not None and x.dtype is dtypes.bool_ for x in indices):
        # The places cannot be found, but with no data the write only has to enter the history.
        view.add_(values.sum().to(view))
        return
    indices = _without_masks(indices)
    if values.shape[:1] == (1,):
        values = _trimmed(values, len(_Selection(view.detach(), indices).shape))
    _index_put_(view, indices, values, accumulate)


@method
def __setitem__(self: Tensor, subscript: Any, value: Any) -> None:
    if SPARSE in self._impl.keys:  # its parts are copies, so the write would be lost
        raise TypeError(f"cannot assign to a tensor of layout {self.layout}; add another to it")
    if isinstance(value, np.ndarray):
        value = tensor(value, dtype=self.dtype, device=self.device)
    if not isinstance(value, Tensor):
        try:
            value = as_number(value)
        except TypeError:
            raise TypeError(f"cannot assign a {type(value).__name__} to a tensor") from None
    view, indices = _resolve(self, subscript)
    if not indices:
        if isinstance(value, Tensor):
            view.copy_(_trimmed(value, view.ndim))
        else:
            view.fill_(value)
        return
    is_single = not isinstance(value, Tensor) or value.numel() == 1
    if is_single and (mask := _only_mask(view, indices)) is not None:  # no need to find the places
        view.masked_fill_(mask, value.view(()).to(view) if isinstance(value, Tensor) else value)
        return
    if not isinstance(value, Tensor):
        value = self.new_full((), value)
    _put(view, indices, value if value.ndim else value.to(self.dtype), accumulate=False)
