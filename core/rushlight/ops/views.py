"""Operators that show a tensor's memory in another shape."""

from __future__ import annotations

import itertools
import math
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.autograd._node import supersede
from rushlight.autograd._views import check_writable
from rushlight.autograd.grad_mode import is_grad_enabled
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import AD_INPLACE_OR_VIEW, AUTOGRAD, SPARSE, Plan
from rushlight.dispatch.operator import Operator, operators, redispatch
from rushlight.ops._declare import (
    Layout,
    composite,
    function,
    planned,
    staged,
    synonyms,
    view_operator,
)
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, wrap_dim, wrap_dims
from rushlight.tensors.tensor import Tensor, assemble, extend, settle
from rushlight.tensors.wrappers import is_batched


def _reshape_back(grad: Tensor, self_impl: TensorImpl) -> Tensor:
    return grad.reshape(self_impl.shape)


def _addresses(like: Tensor, shape: Shape, steps: Shape, start: int) -> Tensor:
    """The place in memory of each element of a view."""
    total = like.new_full((), start, dtype=int)
    for size, step in zip(shape, steps, strict=True):
        total = total.unsqueeze(-1) + operators["aten.arange"](size, device=like.device) * step
    return total.reshape(-1)


def _as_strided_backward(
    grad: Tensor, self_impl: TensorImpl, size: Shape, stride: Shape, skip: int
) -> Tensor:
    """Add the gradient up in an image of the memory, and read that as the input lay in it."""
    if not grad.numel() or not self_impl.numel:
        return grad.new_zeros(self_impl.shape)
    start = max(-skip, 0)
    length = start + max(self_impl.span, skip + strides.span(size, stride))
    memory = grad.new_zeros(length)
    if strides.may_overlap(size, stride):
        memory.scatter_add_(0, _addresses(grad, size, stride, start + skip), grad.reshape(-1))
    else:
        memory.as_strided(size, stride, start + skip).copy_(grad)
    if strides.may_overlap(self_impl.shape, self_impl.strides):  # then they share its gradient
        own = _addresses(grad, self_impl.shape, self_impl.strides, start)
        memory = memory / grad.new_zeros(length).scatter_add_(0, own, grad.new_ones(own.shape))
    return memory.as_strided(self_impl.shape, self_impl.strides, start)


def _check_bounds(self: Tensor, size: Shape, stride: Shape, offset: int) -> None:
    if len(size) != len(stride) or min((*size, *stride, offset)) < 0:
        raise RuntimeError(
            f"as_strided: size {size} and stride {stride} must have equal lengths, and neither "
            f"they nor the offset {offset} may be negative"
        )
    if max((math.prod(size), *size, *stride, offset)) >= 1 << 63:
        raise RuntimeError(f"as_strided: size {size}, stride {stride} or offset {offset} overflows")
    span, available = strides.span(size, stride), self._storage._nbytes // self.dtype.itemsize
    if span and offset + span > available:
        raise RuntimeError(
            f"as_strided: size {size}, stride {stride} and offset {offset} are out of bounds for "
            f"a storage of {available} elements"
        )


@planned(
    "_as_strided(Tensor(a) self, int[] size, int[] stride, SymInt skip) -> Tensor(a)",
    derivative=Derivative(self=_as_strided_backward),
)
def _as_strided(backend: Backend, self: Tensor, size: Shape, stride: Shape, skip: int) -> Plan:
    _check_bounds(self, size, stride, self._offset + skip)
    impl = TensorImpl.of(size, stride, self.dtype, self.device, backend.keys)

    def run(self: Tensor, size: Shape, stride: Shape, skip: int) -> Tensor:
        _check_bounds(self, size, stride, self._offset + skip)
        return assemble(impl, self._storage, self._offset + skip, self._counter)

    return run


@composite(
    "as_strided(Tensor(a) self, int[] size, int[] stride, SymInt? storage_offset=None) -> Tensor(a)"
)
def as_strided(self: Tensor, size: Shape, stride: Shape, storage_offset: int | None) -> Tensor:
    """A view of the storage with any size, strides and offset that stay inside it."""
    skip = 0 if storage_offset is None else storage_offset - self._offset
    return _as_strided(self, size, stride, skip)


@view_operator(
    "view(Tensor(a) self, int[] size) -> Tensor(a)",
    variants="",
    derivative=Derivative(self=_reshape_back),
)
def view(self: Tensor, size: Shape) -> Layout:
    """The same elements in the same order, with another shape. One size may be -1."""
    impl = self._impl
    shape = strides.infer_shape("view", size, impl.numel)
    steps = strides.view_strides(impl.shape, impl.strides, shape)
    if steps is None:
        raise RuntimeError(
            f"view: shape {shape} is not compatible with a tensor of shape {impl.shape} and "
            f"strides {impl.strides}; use reshape(), which copies when it must"
        )
    return shape, steps, 0


@staged("reshape(Tensor(a) self, int[] shape) -> Tensor(a)")
def reshape(self: Tensor, shape: Shape) -> Plan:
    """``view`` if the strides allow it, and else a copy with that shape."""
    impl = self._impl
    if not impl.is_contiguous:
        shape = strides.infer_shape("reshape", shape, impl.numel)
        if strides.view_strides(impl.shape, impl.strides, shape) is None:
            return lambda self, shape: view.call(self.contiguous(), shape)
    return view.entry


@composite("view_as(Tensor(a) self, Tensor other) -> Tensor(a)", variants="method")
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """``view`` with the shape of ``other``."""
    return self.view(other.shape)


@composite("reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)", variants="method")
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """``reshape`` with the shape of ``other``."""
    return self.reshape(other.shape)


@composite("flatten(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)")
def flatten(self: Tensor, start_dim: int, end_dim: int) -> Tensor:
    """Merge the dimensions from ``start_dim`` to ``end_dim``, both included."""
    shape = self._impl.shape
    first, last = (
        wrap_dim("flatten", start_dim, len(shape)),
        wrap_dim("flatten", end_dim, len(shape)),
    )
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return self
    return self.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


@view_operator(
    "expand(Tensor(a) self, int[] size) -> Tensor(a)",
    variants="method",
    derivative=Derivative(self=lambda grad: grad),
)
def expand(self: Tensor, size: Shape) -> Layout:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    impl = self._impl
    added = len(size) - len(impl.shape)
    own = (None,) * added + impl.shape
    shape = tuple(
        [old if new == -1 and old is not None else new for old, new in zip(own, size, strict=False)]
    )
    if added < 0 or any(
        new < 0 or old not in (None, 1, new) for old, new in zip(own, shape, strict=True)
    ):
        raise RuntimeError(
            f"expand: cannot expand shape {impl.shape} to {size}: only dimensions of size 1 can "
            "grow, and new ones go in front"
        )
    if max((math.prod(shape), *shape)) >= 1 << 63:
        raise RuntimeError(f"expand: the number of elements of shape {shape} overflows")
    return shape, strides.broadcast_strides(impl.shape, impl.strides, shape), 0


@composite("expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", variants="method")
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """``expand`` to the shape of ``other``."""
    return self.expand(other.shape)


@composite("broadcast_to(Tensor(a) self, int[] size) -> Tensor(a)")
def broadcast_to(self: Tensor, size: Shape) -> Tensor:
    """The same as ``expand``."""
    return self.expand(size)


@function
def broadcast_shapes(*shapes: Shape | int) -> strides.Size:
    """The shape that tensors of these shapes broadcast to."""
    listed = [(shape,) if isinstance(shape, int) else tuple(shape) for shape in shapes]
    return strides.Size(strides.broadcast("broadcast_shapes", listed))


def _picked(impl: TensorImpl, dims: Any) -> Layout:
    return tuple([impl.shape[d] for d in dims]), tuple([impl.strides[d] for d in dims]), 0


def _inverse(dims: Shape) -> list[int]:
    return sorted(range(len(dims)), key=lambda position: dims[position] % len(dims))


@view_operator(
    "permute(Tensor(a) self, int[] dims) -> Tensor(a)",
    derivative=Derivative(self=lambda grad, dims: grad.permute(_inverse(dims))),
)
def permute(self: Tensor, dims: Shape) -> Layout:
    """The dimensions in the given order."""
    if len(dims) != self.ndim:
        raise RuntimeError(f"permute: {dims} is not an order of {self.ndim} dimensions")
    return _picked(self._impl, wrap_dims("permute", dims, self.ndim))


@view_operator(
    "transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
    derivative=Derivative(self=lambda grad, dim0, dim1: grad.transpose(dim0, dim1)),
)
def transpose(self: Tensor, dim0: int, dim1: int) -> Layout:
    """Swap two dimensions."""
    first, second = wrap_dim("transpose", dim0, self.ndim), wrap_dim("transpose", dim1, self.ndim)
    return _picked(self._impl, [{first: second, second: first}.get(d, d) for d in range(self.ndim)])


@view_operator("t(Tensor(a) self) -> Tensor(a)", derivative=Derivative(self=lambda grad: grad.t()))
def t(self: Tensor) -> Layout:
    """The transpose of a matrix. A tensor with fewer dimensions is unchanged."""
    if self.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {self._impl.shape}")
    return _picked(self._impl, range(self.ndim)[::-1])


def _matrix_transpose(self: Tensor) -> Tensor:
    """The view with the last two dimensions swapped."""
    if self.ndim == 1:
        raise RuntimeError(
            f"mT: expected a matrix or a batch of them, got shape {self._impl.shape}"
        )
    return self.transpose(-1, -2 if self.ndim else 0)


extend("mT", property(_matrix_transpose))
extend(
    "T",
    property(
        lambda self: self.permute(tuple(range(self.ndim))[::-1]), doc="The dimensions reversed."
    ),
)


@composite("movedim(Tensor(a) self, int[1] source, int[1] destination) -> Tensor(a)")
def movedim(self: Tensor, source: Shape, destination: Shape) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    if len(source) != len(destination):
        raise RuntimeError(
            f"movedim: source {source} and destination {destination} differ in length"
        )
    sources, places = (
        wrap_dims("movedim", source, self.ndim),
        wrap_dims("movedim", destination, self.ndim),
    )
    moved, others = (
        dict(zip(places, sources, strict=True)),
        (d for d in range(self.ndim) if d not in sources),
    )
    return self.permute([moved[d] if d in moved else next(others) for d in range(self.ndim)])


@view_operator(
    "squeeze(Tensor(a) self, int[1]? dim=None) -> Tensor(a)",
    derivative=Derivative(self=_reshape_back),
)
def squeeze(self: Tensor, dim: Shape | None) -> Layout:
    """Drop the dimensions of size 1: all of them, or those among ``dim``."""
    named = range(self.ndim) if dim is None else wrap_dims("squeeze", dim, self.ndim)
    return _picked(
        self._impl, [d for d, n in enumerate(self._impl.shape) if n != 1 or d not in named]
    )


@view_operator(
    "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
    derivative=Derivative(self=lambda grad, dim: grad.squeeze(dim)),
)
def unsqueeze(self: Tensor, dim: int) -> Layout:
    """Insert a dimension of size 1."""
    shape, steps = self._impl.shape, self._impl.strides
    dim = wrap_dim("unsqueeze", dim, len(shape) + 1)
    step = shape[dim] * steps[dim] if dim < len(shape) else 1
    return (*shape[:dim], 1, *shape[dim:]), (*steps[:dim], step, *steps[dim:]), 0


def _existing_dim(name: str, shape: Shape, dim: int) -> int:
    if 0 <= dim < len(shape):
        return dim
    if not shape:
        raise IndexError(f"{name}: cannot be applied to a 0-dim tensor")
    return wrap_dim(name, dim, len(shape))


def _zeros_around(grad: Tensor, self_impl: TensorImpl) -> Tensor:
    """For a subscript's gradient to be written into."""
    if SPARSE in grad._impl.keys:  # they would be sparse too, and their parts copies
        raise NotImplementedError(
            "a sparse gradient cannot go back through a subscript; index the whole tensor, or "
            "ask for a dense gradient"
        )
    return grad.new_zeros(self_impl.shape)


def _select_backward(grad: Tensor, self_impl: TensorImpl, dim: int, index: int) -> Tensor:
    whole = _zeros_around(grad, self_impl)
    select(whole, dim, index).copy_(grad)
    return whole


def _slice_backward(
    grad: Tensor, self_impl: TensorImpl, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    whole = _zeros_around(grad, self_impl)
    slice(whole, dim, start, end, step).copy_(grad)
    return whole


@view_operator(
    "select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
    derivative=Derivative(self=_select_backward),
)
def select(self: Tensor, dim: int, index: int) -> Layout:
    """The part at one index of a dimension, without that dimension."""
    shape, steps = self._impl.shape, self._impl.strides
    dim = _existing_dim("select", shape, dim)
    size = shape[dim]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {size}")
    return shape[:dim] + shape[dim + 1 :], steps[:dim] + steps[dim + 1 :], index % size * steps[dim]


@view_operator(
    "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None,"
    " SymInt step=1) -> Tensor(a)",
    variants="",
    derivative=Derivative(self=_slice_backward),
)
def slice(self: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Layout:
    """``start:end:step`` of one dimension."""
    impl = self._impl
    dim = _existing_dim("slice", impl.shape, dim)
    if step <= 0:
        raise ValueError(f"the step of a slice must be positive, got {step}; flip() reverses")
    shape, steps = list(impl.shape), list(impl.strides)
    taken = range(shape[dim])[start:end:step]
    shape[dim] = len(taken)
    steps[dim] *= min(step, impl.shape[dim] or 1)
    return tuple(shape), tuple(steps), taken.start * impl.strides[dim]


@composite("narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)")
def _narrow_from(self: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    """With the start in a tensor."""
    if start.ndim or start.dtype._category is not dtypes.Category.INTEGER:
        raise RuntimeError(f"narrow: start must be a 0-dim integer tensor, got {start._impl}")
    return narrow.call(self, dim, start.item(), length)


@composite("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)")
def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
    """``length`` entries of a dimension, from ``start`` on."""
    if not self.ndim:
        raise RuntimeError("narrow: cannot be applied to a 0-dim tensor")
    size = self.size(dim)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for size {size}")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start {start} and length {length} do not fit in size {size}")
    return slice.call(self, dim, start, start + length, 1)


def _join_gradients(
    grads: list[Tensor | None], self_impl: TensorImpl, split_sizes: Shape, dim: int
) -> Tensor:
    given, shape = next(grad for grad in grads if grad is not None), list(self_impl.shape)
    parts = []
    for grad, size in zip(grads, split_sizes, strict=True):
        shape[dim] = size
        parts.append(given.new_zeros(shape) if grad is None else grad)
    return operators["aten.cat"](parts, dim)


@view_operator(
    "split_with_sizes(Tensor(a -> *) self, int[] split_sizes, int dim=0) -> Tensor(a)[]",
    derivative=Derivative(self=_join_gradients),
)
def split_with_sizes(self: Tensor, split_sizes: Shape, dim: int) -> list[Layout]:
    """Consecutive parts of a dimension, of the given sizes."""
    shape, steps = self._impl.shape, self._impl.strides
    dim = split_dim("split", self, dim)
    if min(split_sizes, default=0) < 0 or sum(split_sizes) != shape[dim]:
        raise RuntimeError(
            f"split: sizes {split_sizes} must not be negative, and must sum to {shape[dim]}"
        )
    starts = itertools.accumulate(split_sizes, initial=0)
    return [
        ((*shape[:dim], size, *shape[dim + 1 :]), steps, start * steps[dim])
        for size, start in zip(split_sizes, starts, strict=False)
    ]


def split_dim(name: str, self: Tensor, dim: int) -> int:
    if not (rank := len(self._impl.shape)):
        raise RuntimeError(f"{name}: cannot split a 0-dim tensor")
    return wrap_dim(name, dim, rank)


@function
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts of a dimension: of one size but for the last, or of each size given."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"split: expected a tensor, got {type(tensor).__name__}")
    sizes = split_size_or_sections
    if not isinstance(sizes, (tuple, list)):
        if not hasattr(sizes, "__index__"):
            raise TypeError(f"split: expected a size or a list of sizes, got {sizes!r}")
        sizes = _even_sizes(tensor._impl.shape[split_dim("split", tensor, dim)], int(sizes))
    return tuple(split_with_sizes.call(tensor, sizes, dim))


def _even_sizes(total: int, size: int) -> Shape:
    if size < 0 or (size == 0 and total):
        raise RuntimeError(f"split: cannot split {total} entries into parts of {size}")
    count, rest = divmod(total, size or 1)
    return (size,) * count + (rest,) * (rest > 0 or not total)


def _split_method(self: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """See ``rushlight.split``."""
    return split(self, split_size, dim)


extend("split", _split_method)


@composite("chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]")
def chunk(self: Tensor, chunks: int, dim: int) -> tuple[Tensor, ...]:
    """At most ``chunks`` parts of a dimension, all of one size save perhaps the last."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, got {chunks}")
    total = self._impl.shape[split_dim("split", self, dim)]
    return split(self, -(-total // chunks) if total else [0] * chunks, dim)


@composite("unbind(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]")
def unbind(self: Tensor, dim: int) -> tuple[Tensor, ...]:
    """All the parts along a dimension, each without it."""
    parts = split_with_sizes(self, (1,) * self.size(dim), dim)
    return tuple([part.squeeze(dim) for part in parts])


@view_operator(
    "alias(Tensor(a) self) -> Tensor(a)", variants="", derivative=Derivative(self=lambda grad: grad)
)
def alias(self: Tensor) -> Layout:
    """A view of the whole."""
    return self._impl.shape, self._impl.strides, 0


@view_operator(
    "_spread(Tensor(a) self, Tensor other) -> Tensor(a)",
    variants="",
    derivative=Derivative(self=lambda grad: grad),
)
def _spread(self: Tensor, other: Tensor) -> Layout:
    return self._impl.shape, self._impl.strides, 0


_spread.crosses_devices = True


def batched_like(tensor: Tensor, *others: Any) -> Tensor:
    """The tensor; but under ``vmap``, repeated for each sample that any of the others has.

    So a clone of it can be written with their values.
    """
    for other in others:
        if isinstance(other, Tensor) and is_batched(other):
            tensor = _spread.call(tensor, other)
    return tensor


@view_operator("detach(Tensor(a) self) -> Tensor(a)")
def detach(self: Tensor) -> Layout:
    """The same memory, cut off from the graph. Autograd still notices writes to it."""
    return self._impl.shape, self._impl.strides, 0


detach.kernels[AUTOGRAD] = detach.kernels[AD_INPLACE_OR_VIEW] = redispatch


def restriding(op: Operator) -> None:
    """Add the method that makes a tensor into one of its own views, such as ``t_``."""

    def restride(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        settle(self)
        recording = is_grad_enabled() and self.requires_grad
        if recording:
            check_writable(f"{op.name}_", self, recording)
        shown = op(self, *args, **kwargs)
        if recording:
            supersede(self, shown._edge)
        elif self._edge is not None:
            if not self.is_leaf:
                raise RuntimeError(f"{op.name}_: under no_grad this would break the history")
            self._edge[0]._results = (shown._impl,)
        self._impl, self._storage = shown._impl.with_keys(self._impl.keys), shown._storage
        self._offset = shown._offset
        self._counter[0] += 1
        return self

    restride.__name__, restride.__doc__ = f"{op.name}_", f"The in-place form of ``{op.name}``."
    extend(restride.__name__, restride)


for _op in (transpose, t, squeeze, unsqueeze, as_strided):
    restriding(_op)

synonyms(movedim, "moveaxis")
synonyms(transpose, "swapdims")
extend("swapdims_", vars(Tensor)["transpose_"])
