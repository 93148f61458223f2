"""Views beyond the basic ones: windows, diagonals, and NumPy's ways to add dimensions and split."""

from __future__ import annotations

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import Layout, composite, view_operator
from rushlight.ops.creation import arange
from rushlight.tensors import strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, wrap_dim
from rushlight.tensors.tensor import Tensor


def _unfold_backward(
    grad: Tensor, self_impl: TensorImpl, dimension: int, size: int, step: int
) -> Tensor:
    if not self_impl.shape:
        return grad.sum()
    dim = wrap_dim("unfold", dimension, len(self_impl.shape))
    whole = grad.new_zeros(self_impl.shape)
    if step >= size:  # the windows are apart
        whole.unfold(dim, size, step).copy_(grad)
        return whole
    places = arange(self_impl.shape[dim], device=grad.device).unfold(0, size, step)
    return whole.index_add_(dim, places.flatten(), grad.movedim(-1, dim + 1).flatten(dim, dim + 1))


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


@composite("unflatten.int(Tensor(a) self, int dim, int[] sizes) -> Tensor(a)")
def unflatten(self: Tensor, dim: int, sizes: Shape) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    shape = self._impl.shape
    dim = wrap_dim("unflatten", dim, len(shape))
    if not (sizes and shape):
        raise RuntimeError(f"unflatten: cannot split a dimension of shape {shape} into {sizes}")
    sizes = strides.infer_shape("unflatten", sizes, shape[dim])
    return self.view((*shape[:dim], *sizes, *shape[dim + 1 :]))
