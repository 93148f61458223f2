"""Joining tensors, and rearranging their elements into new ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import redispatch
from rushlight.ops._declare import composite, staged, synonyms
from rushlight.ops.arithmetic import where
from rushlight.ops.conversion import copy_
from rushlight.ops.creation import arange, arange_between
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, wrap_dim, wrap_dims
from rushlight.tensors.tensor import Tensor, allocator, assemble

_FEW_PARTS = 3
_SKIPPED = (0,)  # the shape of an empty list, which may be joined to anything


def suggested_format(x: Tensor) -> strides.memory_format:
    """Channels last if the tensor is laid out so and in no other way, and else contiguous."""
    format = {4: strides.channels_last, 5: strides.channels_last_3d}.get(x.ndim)
    if format and not x.is_contiguous() and x.is_contiguous(format):
        return format
    return strides.contiguous_format


def _cat_shape(tensors: tuple[Tensor, ...], dim: int) -> TensorImpl:
    if not tensors:
        raise ValueError("cat: expected a non-empty list of tensors")
    impls = [tensor._impl for tensor in tensors]
    parts = [impl for impl in impls if impl.shape != _SKIPPED]
    first = parts[0].shape if parts else _SKIPPED
    if not all(impl.shape for impl in impls):
        raise RuntimeError("cat: a 0-dim tensor cannot be concatenated; use stack")
    dim = wrap_dim("cat", dim, len(first)) if parts else 0
    for shape in (impl.shape for impl in parts):
        if (
            len(shape) != len(first)
            or shape[:dim] != first[:dim]
            or shape[dim + 1 :] != first[dim + 1 :]
        ):
            raise RuntimeError(
                f"cat: shapes {first} and {shape} must match except in dimension {dim}"
            )
    shape = (*first[:dim], sum([impl.shape[dim] for impl in parts]), *first[dim + 1 :])
    formats = set(map(suggested_format, tensors))
    order = strides.format_order("cat", len(shape), *formats) if len(formats) == 1 else None
    return TensorImpl.dense(
        shape, dtypes.promote_tiers([x.dtype for x in impls]), impls[0].device, order
    )


def _cat_backward(grad: Tensor, tensors_impl: list[TensorImpl], dim: int) -> list[Tensor]:
    if grad._impl.shape == _SKIPPED:
        return [grad] * len(tensors_impl)
    parts = grad.split([0 if x.shape == _SKIPPED else x.shape[dim] for x in tensors_impl], dim)
    return [
        part.flatten() if x.shape == _SKIPPED else part
        for part, x in zip(parts, tensors_impl, strict=True)
    ]


def _joiner(
    tensors: tuple[Tensor, ...], dim: int, plan_copy: Callable[[TensorImpl, Tensor], Plan]
) -> Plan:
    whole, start, places = _cat_shape(tensors, dim), 0, []
    for number, part in enumerate(tensors):
        if part._impl.numel:
            shape = part._impl.shape
            impl = TensorImpl.of(shape, whole.strides, whole.dtype, whole.device, whole.keys)
            places.append((number, impl, start * whole.strides[dim], plan_copy(impl, part)))
            start += shape[dim]
    make = allocator(whole)

    def run(tensors: tuple[Tensor, ...], dim: int) -> Tensor:
        result = make()
        for number, impl, offset, copy in places:
            copy(assemble(impl, result._storage, offset), tensors[number], False)
        return result

    return run


@staged("cat(Tensor[] tensors, int dim=0) -> Tensor", derivative=Derivative(tensors=_cat_backward))
def cat(tensors: tuple[Tensor, ...], dim: int) -> Plan:
    """Join tensors along one of their dimensions."""
    return _joiner(tensors, dim, lambda target, part: copy_.entry)


def _plan_cat(backend: Backend, args: tuple[Any, ...]) -> Plan | None:
    """A few parts hold the device's own plans. Many would take too long to plan one by one."""

    def plan_copy(target: TensorImpl, part: Tensor) -> Plan:
        return redispatch(copy_, backend.keys, (assemble(target, None), part, False))

    return _joiner(args[0], args[1], plan_copy) if len(args[0]) <= _FEW_PARTS else None


cat.shape_rule, cat.generic = _cat_shape, _plan_cat


@composite("stack(Tensor[] tensors, int dim=0) -> Tensor")
def stack(tensors: tuple[Tensor, ...], dim: int) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    shapes = list(dict.fromkeys([tensor._impl.shape for tensor in tensors]))
    if len(shapes) != 1:
        raise RuntimeError(f"stack: expected one or more tensors of one shape, got {shapes}")
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@composite(
    "flip(Tensor self, int[] dims) -> Tensor",
    derivative=Derivative(self=lambda grad, dims: grad.flip(dims)),
)
def flip(self: Tensor, dims: Shape) -> Tensor:
    """A copy with the order reversed along ``dims``."""
    result, wrapped = self, wrap_dims("flip", dims, self.ndim)
    for dim in wrapped if self.ndim else ():
        backwards = arange_between(self.shape[dim] - 1, -1, -1, device=self.device)
        result = result.index_select(dim, backwards)
    return self.clone() if result is self else result


@composite("repeat(Tensor self, int[] repeats) -> Tensor", variants="method")
def repeat(self: Tensor, repeats: Shape) -> Tensor:
    """A copy that has the whole tensor ``repeats[d]`` times over along each dimension."""
    if len(repeats) < self.ndim or min(repeats, default=0) < 0:
        raise RuntimeError(
            f"repeat: {repeats} must give a count for each dimension of {self._impl.shape}"
        )
    pairs = list(zip(repeats, (1,) * (len(repeats) - self.ndim) + self._impl.shape, strict=True))
    spread = self.reshape([n for _, size in pairs for n in (1, size)]).expand(
        [n for pair in pairs for n in pair]
    )
    return spread.clone(memory_format=strides.contiguous_format).view(
        [count * size for count, size in pairs]
    )


def _diagonals(name: str, self: Tensor) -> Tensor:
    """For each element of the matrix, how far it lies above the main diagonal."""
    if self.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {self._impl.shape}")
    rows, columns = (arange(size, device=self.device) for size in self.shape[-2:])
    return columns - rows.unsqueeze(1)


@composite("tril(Tensor self, SymInt diagonal=0) -> Tensor", in_place=True)
def tril(self: Tensor, diagonal: int) -> Tensor:
    """Zero what lies above the given diagonal of the last two dimensions."""
    return where(_diagonals("tril", self) <= diagonal, self, False)


@composite("triu(Tensor self, SymInt diagonal=0) -> Tensor", in_place=True)
def triu(self: Tensor, diagonal: int) -> Tensor:
    """Zero what lies below the given diagonal of the last two dimensions."""
    return where(_diagonals("triu", self) >= diagonal, self, False)


synonyms(cat, "concat", "concatenate")
