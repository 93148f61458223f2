"""Views beyond the basic ones: windows, diagonals, other dtypes, and NumPy's helpers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import AD_INPLACE_OR_VIEW, AUTOGRAD, Plan
from rushlight.dispatch.operator import redispatch
from rushlight.ops import views
from rushlight.ops._declare import Layout, composite, function, planned, view_operator
from rushlight.ops.creation import arange
from rushlight.ops.views import restriding, split_dim
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape, wrap_dim
from rushlight.tensors.tensor import Tensor, assemble, extend

Parts = tuple[Tensor, ...]


def overlap_add(windows: Tensor, shape: Shape, dimension: int, step: int) -> Tensor:
    """Add windows up where ``unfold`` would have taken them from a tensor of that shape."""
    dim, size = wrap_dim("unfold", dimension, len(shape)), windows.shape[-1]
    whole = windows.new_zeros(shape)
    if step >= size:  # the windows are apart
        whole.unfold(dim, size, step).copy_(windows)
        return whole
    places = arange(shape[dim], device=windows.device).unfold(0, size, step).flatten()
    return whole.index_add_(dim, places, windows.movedim(-1, dim + 1).flatten(dim, dim + 1))


def _unfold_backward(grad: Tensor, self_impl: TensorImpl, dimension: int, step: int) -> Tensor:
    return overlap_add(grad, self_impl.shape, dimension, step) if self_impl.shape else grad.sum()


@view_operator(
    "unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
    variants="method",
    derivative=Derivative(self=_unfold_backward),
)
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Layout:
    """The windows of ``size`` entries that start every ``step``, along a new last dimension."""
    shape, steps = list(self._impl.shape), list(self._impl.strides)
    dim = wrap_dim("unfold", dimension, len(shape))
    length, stride = (shape[dim], steps[dim]) if shape else (1, 1)
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(
            f"unfold: cannot take windows of size {size} in steps of {step} from {length} entries"
        )
    if shape:
        shape[dim], steps[dim] = (length - size) // step + 1, stride * min(step, length or 1)
    return (*shape, size), (*steps, stride), 0


def _diagonal_backward(
    grad: Tensor, self_impl: TensorImpl, offset: int, dim1: int, dim2: int
) -> Tensor:
    whole = grad.new_zeros(self_impl.shape)
    whole.diagonal(offset, dim1, dim2).copy_(grad)
    return whole


@view_operator(
    "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
    derivative=Derivative(self=_diagonal_backward),
)
def diagonal(self: Tensor, offset: int, dim1: int, dim2: int) -> Layout:
    """The entries ``[i, i + offset]`` of two dimensions, which give way to a new last one."""
    shape, steps = self._impl.shape, self._impl.strides
    rows, columns = strides.wrap_dims("diagonal", (dim1, dim2), len(shape))
    down, right = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - down, shape[columns] - right), 0)
    rest = [dim for dim in range(len(shape)) if dim not in (rows, columns)]
    return (
        (*[shape[dim] for dim in rest], length),
        (*[steps[dim] for dim in rest], steps[rows] + steps[columns]),
        down * steps[rows] + right * steps[columns] if length else 0,
    )


@planned("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", variants="")
def view_dtype(backend: Backend, self: Tensor, dtype: dtypes.dtype) -> Plan:
    """The same bytes as another dtype, cut off from the graph. The last dimension is rescaled."""
    shape, steps, old, new = self._impl.shape, self._impl.strides, self.itemsize, dtype.itemsize
    if dtype not in device_types[self.device.type].dtypes:
        raise TypeError(f"view: the {self.device.type} device does not support {dtype}")
    if old != new:
        if steps[-1:] != (1,) or any(n * old % new for n in (shape[-1], *steps[:-1])):
            raise RuntimeError(
                f"view: to read {self._impl} with strides {steps} as {dtype}, the last dimension "
                "must be contiguous, and its size and the other strides whole numbers of elements"
            )
        shape = (*shape[:-1], shape[-1] * old // new)
        steps = (*[step * old // new for step in steps[:-1]], 1)
    impl = TensorImpl.of(shape, steps, dtype, self.device, backend.keys)

    def run(self: Tensor, dtype: dtypes.dtype) -> Tensor:
        offset, misaligned = divmod(self._offset * old, new)
        if misaligned:
            raise RuntimeError(f"view: the offset {self._offset} is not aligned for {dtype}")
        return assemble(impl, self._storage, offset, self._counter)

    return run


view_dtype.kernels[AUTOGRAD] = view_dtype.kernels[AD_INPLACE_OR_VIEW] = redispatch


def _view_method(self: Tensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    """The same elements with another shape, where one size may be -1; or bytes as another dtype."""
    if shape and size is dtype is None:
        if len(shape) > 1:
            return views.view.call(self, shape)
        if isinstance(shape[0], (tuple, list)):
            return views.view.call(self, shape[0])
        if shape[0].__class__ is dtypes.dtype:
            return view_dtype.call(self, shape[0])
    if bool(shape) + (size is not None) + (dtype is not None) != 1:
        raise TypeError("view(): give a dtype, or the shape as numbers or as a sequence")
    if dtype is not None:
        return view_dtype.call(self, dtype)
    return views.view.call(self, shape or size)


extend("view", _view_method)


@composite("unflatten.int(Tensor(a) self, int dim, int[] sizes) -> Tensor(a)")
def unflatten(self: Tensor, dim: int, sizes: Shape) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    shape = self._impl.shape
    dim = wrap_dim("unflatten", dim, len(shape))
    if not (sizes and shape):
        raise RuntimeError(f"unflatten: cannot split a dimension of shape {shape} into {sizes}")
    sizes = strides.infer_shape("unflatten", sizes, shape[dim])
    return self.view((*shape[:dim], *sizes, *shape[dim + 1 :]))


@composite("ravel(Tensor(a) self) -> Tensor(a)")
def ravel(self: Tensor) -> Tensor:
    """The elements as a contiguous vector, which is a copy only if it must be."""
    return self.contiguous().view(-1)


@composite("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)")
def swapaxes(self: Tensor, axis0: int, axis1: int) -> Tensor:
    """NumPy's name for ``transpose``."""
    return self.transpose(axis0, axis1)


@composite("adjoint(Tensor(a) self) -> Tensor(a)")
def adjoint(self: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions: a view only if the tensor is real."""
    return self.mT.conj()


def _hermitian(self: Tensor) -> Tensor:
    """The conjugate transpose of one matrix."""
    if self.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, got shape {self._impl.shape}; a batch has mH")
    return self.adjoint()


extend("H", property(_hermitian))
extend("mH", property(lambda self: self.adjoint(), doc="The same as ``adjoint()``."))
restriding(swapaxes)


def listed(name: str, given: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Tensors that were given one by one, or as a single sequence."""
    tensors = tuple(given[0]) if len(given) == 1 and isinstance(given[0], (tuple, list)) else given
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: expected tensors, got {type(each).__name__}")
    return tensors


def _at_least(rank: int, given: tuple[Any, ...]) -> Any:
    def raised(x: Tensor) -> Tensor:
        while x.ndim < rank:
            x = x.unsqueeze(2 if x.ndim == 2 else 0)
        return x

    results = tuple(map(raised, listed(f"atleast_{rank}d", given)))
    return results[0] if len(given) == 1 and isinstance(given[0], Tensor) else results


@function
def atleast_1d(*tensors: Any) -> Any:
    """The tensor, or a tuple of each, with a 0-dim one viewed as a vector."""
    return _at_least(1, tensors)


@function
def atleast_2d(*tensors: Any) -> Any:
    """As ``atleast_1d``, and a vector is viewed as a row."""
    return _at_least(2, tensors)


@function
def atleast_3d(*tensors: Any) -> Any:
    """As ``atleast_2d``, and a matrix gains a last dimension."""
    return _at_least(3, tensors)


@function
def broadcast_tensors(*tensors: Any) -> tuple[Tensor, ...]:
    """Each tensor, expanded to the shape that they all broadcast to."""
    tensors = listed("broadcast_tensors", tensors)
    shape = strides.broadcast("broadcast_tensors", [x._impl.shape for x in tensors])
    return tuple([x if x._impl.shape == shape else x.expand(shape) for x in tensors])


@function
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, expanded to a grid that has a dimension for each of them.

    With ``indexing="xy"`` in place of ``"ij"``, the first two dimensions change places.
    """
    tensors = listed("meshgrid", tensors)
    if len({(x.dtype, x.device) for x in tensors}) != 1 or any(x.ndim > 1 for x in tensors):
        given = ", ".join([f"{x._impl} on {x.device}" for x in tensors]) or "none"
        raise RuntimeError(f"meshgrid: expected vectors of one dtype and device, got {given}")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    shape = [x.numel() for x in tensors]
    grids = [
        x.view([n if d == dim else 1 for d, n in enumerate(shape)]).expand(shape)
        for dim, x in enumerate(tensors)
    ]
    return tuple([x.transpose(0, 1) for x in grids] if indexing == "xy" and grids[1:] else grids)


def _between(self: Tensor, cuts: Iterable[int], dim: int) -> Parts:
    bounds = itertools.pairwise([None, *cuts, None])
    return tuple([views.slice.call(self, dim, start, end, 1) for start, end in bounds])


def _split_schema(name: str, parameter: str) -> str:
    overload = parameter.split()[1].rstrip(",")
    return f"{name}.{overload}(Tensor(a -> *) self, {parameter}) -> Tensor(a)[]"


@composite(_split_schema("tensor_split", "Tensor tensor_indices_or_sections, int dim=0"))
def _split_by_tensor(self: Tensor, how: Tensor, dim: int) -> Parts:
    """With the sections, or the indices, in an int64 tensor."""
    if how.dtype is not dtypes.int64 or how.ndim > 1:
        raise RuntimeError(f"tensor_split: expected an int64 number or vector, got {how._impl}")
    return tuple(self.tensor_split(how.tolist(), dim))


_split_by_tensor.crosses_devices = True


@composite(_split_schema("tensor_split", "int sections, int dim=0"))
def _split_evenly(self: Tensor, sections: int, dim: int) -> Parts:
    """Exactly ``sections`` parts of a dimension. The first may be one longer than the rest."""
    if sections <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, got {sections}")
    size, longer = divmod(self.shape[split_dim("tensor_split", self, dim)], sections)
    return _between(self, [n * size + min(n, longer) for n in range(1, sections)], dim)


@composite(_split_schema("tensor_split", "int[] indices, int dim=0"))
def _split_at(self: Tensor, indices: Shape, dim: int) -> Parts:
    """The parts of a dimension before, between and after the indices."""
    return _between(self, indices, split_dim("tensor_split", self, dim))


def _directed_split(name: str, dim: int, least_rank: int) -> None:
    def split(self: Tensor, how: int | Shape) -> Parts:
        if self.ndim < least_rank:
            raise RuntimeError(
                f"{name}: expected at least {least_rank} dimensions, got shape {self._impl.shape}"
            )
        own = min(dim, self.ndim - 1)
        if isinstance(how, int) and (how <= 0 or self.shape[own] % how):
            raise RuntimeError(f"{name}: cannot split {self.shape[own]} entries evenly in {how}")
        return tuple(self.tensor_split(how, own))

    split.__doc__ = f"``tensor_split`` of dimension {dim}, in which sections must be equal."
    for parameter in ("int sections", "int[] indices"):
        composite(_split_schema(name, parameter))(split)


_directed_split("vsplit", 0, least_rank=2)
_directed_split("hsplit", 1, least_rank=1)
_directed_split("dsplit", 2, least_rank=3)


def _untracked_split(name: str, parameter: str) -> None:
    def split(self: Tensor, how: int | Shape, dim: int) -> Parts:
        parts = tuple(getattr(self, name)(how, dim))
        for part in parts:
            part._view, part._counter = None, [0]
        return parts

    split.__doc__ = f"""``{name}`` whose parts autograd takes for tensors in their own right.

    They may be written in place. Gradients are right only if ``self`` is then not used again.
    """
    composite(f"unsafe_{name}(Tensor(a -> *) self, {parameter}, int dim=0) -> Tensor(a)[]")(split)


_untracked_split("chunk", "int chunks")
_untracked_split("split", "int split_size")
_untracked_split("split_with_sizes", "int[] split_sizes")
