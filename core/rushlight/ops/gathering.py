"""Reading and writing elements that other tensors point to, and finding them."""

from __future__ import annotations

from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.loops.iteration import apart, check_distinct_elements
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._promotion import fit
from rushlight.ops._sparse import package
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import broadcast, contiguous_format, wrap_dim
from rushlight.tensors.tensor import Tensor


def as_index(name: str, index: Tensor) -> Tensor:
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise RuntimeError(f"{name}: the index must be int64 or int32, got {index.dtype}")
    return index.to(dtypes.int64)


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x._impl.shape else x.unsqueeze(0)


def _gather_backward(
    grad: Tensor, self_impl: TensorImpl, dim: int, index: Tensor, sparse_grad: bool
) -> Tensor:
    if sparse_grad:
        picked: Tensor = package()._gradients.of_gather(self_impl.shape, dim, index, grad)
        return picked
    return grad.new_zeros(self_impl.shape).scatter_add_(dim, index, grad)


@composite(
    "gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
    derivative=Derivative(self=_gather_backward),
)
def gather(self: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    """For dim 1, ``result[i, j] = self[i, index[i, j]]``."""
    dim = wrap_dim("gather", dim, self.ndim)
    if not index.numel():
        return self.new_empty(index.shape)
    picked = prims.gather(_at_least_1d(self), dim, _at_least_1d(as_index("gather", index)))
    return picked if index.ndim else picked.squeeze(0)


def covered_by(name: str, index: Tensor, src: Tensor) -> Tensor:
    """The part of ``src`` that has the shape of ``index``, which is all that a scatter reads."""
    if src.shape == index.shape:
        return src
    if not index.numel():
        return src.flatten()[:0].view(index.shape)
    wanted, src = index.shape or (1,), _at_least_1d(src)
    if src.ndim != len(wanted) or any(n < m for n, m in zip(src.shape, wanted, strict=True)):
        raise RuntimeError(
            f"{name}: index of shape {index._impl.shape} exceeds src of {src._impl.shape}"
        )
    return src[tuple(map(slice, wanted))].view(index.shape)


def scatter_into(
    name: str, self: Tensor, dim: int, index: Tensor, src: Any, how: str | None
) -> Tensor:
    dim = wrap_dim(name, dim, self.ndim)
    if not isinstance(src, Tensor):
        src = self.new_full((), fit(name, src, self.dtype)).expand(index.shape)
    if src.dtype is not self.dtype:
        raise RuntimeError(
            f"{name}: self and src must have one dtype, got {self.dtype} and {src.dtype}"
        )
    check_distinct_elements(name, self._impl)
    index, src = apart(name, self, index), apart(name, self, src)
    if not index.numel():
        return self
    index, src = _at_least_1d(as_index(name, index)), _at_least_1d(covered_by(name, index, src))
    if how == "add" and self.dtype is not dtypes.widened(self.dtype):
        return self.copy_(scatter_into(name, self.float(), dim, index, src.float(), how))
    if how and self.dtype is dtypes.bool_:
        how = {"add": "maximum", "mul": "minimum"}.get(how, how)
    prims.scatter_(_at_least_1d(self), dim, index, src, how)
    return self


def _src_gradient(grad: Tensor, dim: int, index: Tensor, src_impl: TensorImpl) -> Tensor:
    picked = grad.gather(dim, index)
    if picked.numel() == src_impl.numel:
        return picked.reshape(src_impl.shape)
    whole = grad.new_zeros(src_impl.shape)
    if picked.numel():
        whole[tuple(map(slice, index.shape))] = picked
    return whole


@composite(
    "scatter_(Tensor(a!) self, int dim, Tensor index, Tensor src) -> Tensor(a!)",
    variants="",
    numbers=("src",),
    derivative=Derivative(
        self=lambda grad, dim, index: grad.scatter(dim, index, 0), src=_src_gradient
    ),
)
def overwrite_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_into("scatter", self, dim, index, src, None)


@composite(
    "scatter_add_(Tensor(a!) self, int dim, Tensor index, Tensor src) -> Tensor(a!)",
    derivative=Derivative(self=lambda grad: grad, src=_src_gradient),
)
def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """For dim 1, ``self[i, index[i, j]] += src[i, j]``, counting every duplicate."""
    return scatter_into("scatter_add", self, dim, index, src, "add")


@composite("scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor")
def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """``scatter_add_`` into a copy."""
    return self.clone(memory_format=contiguous_format).scatter_add_(dim, index, src)


def along(index: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """A list of indices, repeated across the other dimensions of ``shape``."""
    standing = index.reshape([index.numel() if d == dim else 1 for d in range(len(shape))])
    return standing.expand([index.numel() if d == dim else size for d, size in enumerate(shape)])


def _index_select_backward(grad: Tensor, self_impl: TensorImpl, dim: int, index: Tensor) -> Tensor:
    spread = along(index, self_impl.shape, wrap_dim("index_select", dim, grad.ndim))
    return grad.new_zeros(self_impl.shape).scatter_add_(dim, spread, grad)


@composite(
    "index_select(Tensor self, int dim, Tensor index) -> Tensor",
    derivative=Derivative(self=_index_select_backward),
)
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    """The listed entries of one dimension."""
    if index.ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, got shape {index._impl.shape}")
    dim = wrap_dim("index_select", dim, self.ndim)
    return gather.call(self, dim, along(as_index("index_select", index), self._impl.shape, dim))


@composite(
    "masked_fill(Tensor self, Tensor mask, Tensor value) -> Tensor",
    numbers=("value",),
    in_place=True,
)
def masked_fill(self: Tensor, mask: Tensor, value: Tensor | float) -> Tensor:
    """``value``, a number or a 0-dim tensor, where the bool mask holds, and ``self`` elsewhere."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_fill: the mask must be bool, got {mask.dtype}")
    if not isinstance(value, Tensor):
        value = fit("masked_fill", value, self.dtype)
    elif value.ndim:
        raise RuntimeError(f"masked_fill: the value must be 0-dim, got shape {value._impl.shape}")
    elif value.is_complex() and not self.is_complex():
        raise RuntimeError(f"masked_fill: a complex value cannot be converted to {self.dtype}")
    else:
        value = value.to(self.dtype)
    return where(mask, value, self).contiguous()


masked_fill.takes_host_scalars = True


@composite("masked_select(Tensor self, Tensor mask) -> Tensor")
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the bool mask holds."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_select: the mask must be bool, got {mask.dtype}")
    shape = broadcast("masked_select", [self._impl.shape, mask._impl.shape])
    return self.expand(shape)[mask.expand(shape)]
