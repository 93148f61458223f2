"""Copying, and moving between dtypes, devices, layouts, NumPy and Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.autograd._derivative import Derivative
from rushlight.autograd._node import tracked
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import AUTOGRAD, SPARSE, Plan
from rushlight.dispatch.schema import ArgumentError, as_dtype
from rushlight.dispatch.state import below_layers, local
from rushlight.dispatch.warning import warn
from rushlight.loops.iteration import check_distinct_elements
from rushlight.ops import prims
from rushlight.ops._declare import composite, function, planned
from rushlight.ops._families import pointwise
from rushlight.ops._loop import Loop
from rushlight.ops._promotion import NONE
from rushlight.ops.arithmetic import zero_gradient
from rushlight.tensors import devices, dtypes, host, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types, resolve
from rushlight.tensors.strides import memory_format as MemoryFormat
from rushlight.tensors.tensor import Tensor, allocator, method, settle

function(host.from_numpy)
_DEVICE_LIKE = str, devices.device, type(None)


def _guard_parts(source: dtypes.dtype, target: dtypes.dtype) -> Callable[..., None] | None:
    if not source.is_complex or target.is_complex or target is dtypes.bool_:
        return None
    return lambda *args: warn(f"converting {source} to {target} discards the imaginary part")


@pointwise(
    "_convert(Tensor self, ScalarType dtype) -> Tensor",
    guard=lambda self, dtype: _guard_parts(self.dtype, dtype),
    promotion=NONE,
    in_place=False,
    derivative=Derivative("ToCopyBackward0", self=lambda grad: grad),
)
def _convert(self: Tensor, dtype: dtypes.dtype) -> Tensor:
    return prims.convert(self, dtype)


@planned(
    "copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    numbers=("src",),
    derivative=Derivative("CopyBackwards", self=zero_gradient, src=lambda grad: grad),
)
def copy_(backend: Backend, self: Tensor, src: Any, non_blocking: bool) -> Plan:
    """Overwrite with ``src``, which broadcasts and may have any dtype and device.

    With ``non_blocking``, a copy to or from pinned memory may still be under way on return.
    """
    if not isinstance(src, Tensor):
        return below_layers(lambda self, src, non_blocking: self.fill_(src))
    if src.device is self.device:
        return _same_device.plan(backend, (self, src, non_blocking))
    if strides.broadcast("copy_", [self._impl.shape, src._impl.shape]) != self._impl.shape:
        raise RuntimeError(f"copy_: cannot fit shape {src._impl.shape} into {self._impl.shape}")
    check_distinct_elements("copy_", self._impl)
    if not backend.runtime.holds_data:
        return lambda self, src, non_blocking: self
    return below_layers(_transfer)


copy_.crosses_devices = True
_same_device = copy_.loop = Loop(
    copy_, lambda src: src, NONE, guard=lambda self, src, _: _guard_parts(src.dtype, self.dtype)
)


def _transfer(self: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    """Between devices: the bytes travel as they are, and the target's device converts them."""
    if src.dtype not in device_types[self.device.type].dtypes:
        src = src.to(devices.CPU).to(self.dtype)
    if src.is_meta:
        host.to_array(src)  # says that there is no data
    ours, theirs = self._impl, (src := src if src._impl.is_dense else src.contiguous())._impl
    if (ours.shape, ours.strides, ours.dtype) != (theirs.shape, theirs.strides, theirs.dtype):
        keys = device_types[self.device.type].keys
        moved = allocator(TensorImpl.of(theirs.shape, theirs.strides, src.dtype, self.device, keys))
        return self.copy_(_transfer(moved(), src, non_blocking))
    if ours.numel:
        _copy_bytes(self, src, non_blocking)
    return self


def _copy_bytes(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    """Between tensors of one dense layout."""
    into, out_of = [device_types[x.device.type].runtime for x in (target, source)]
    there, here = [(x.untyped_storage().buffer, x._offset * x.itemsize) for x in (target, source)]
    nbytes = source.nbytes
    if into is out_of:
        into.copy_between(*there, *here, nbytes)
    elif target.is_cpu:
        if not (data := np.frombuffer(there[0], np.uint8, nbytes, there[1])).flags.writeable:
            raise RuntimeError("copy_: the target is read-only memory")
        is_later = non_blocking and target.is_pinned()
        (out_of.start_download if is_later else out_of.download)(*here, data)
    else:
        data = source._storage._read(here[1], nbytes)
        (into.start_upload if non_blocking and source.is_pinned() else into.upload)(*there, data)


def layout_like(name: str, impl: TensorImpl, format: MemoryFormat | None) -> Sequence[int]:
    """The order of dimensions for a new tensor that is modelled on another."""
    if format is None or format is strides.preserve_format:
        return impl.order
    return strides.format_order(name, len(impl.shape), format)


def _plan_copy(like: TensorImpl, non_blocking: bool = False) -> Plan:
    make = allocator(like)
    return below_layers(lambda self, *options: copy_.call(make(), self, non_blocking))


@planned(
    "clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
    derivative=Derivative(self=lambda grad: grad),
)
def clone(backend: Backend, self: Tensor, memory_format: MemoryFormat | None) -> Plan:
    """A copy, with its dimensions in the same order in memory unless a format is given."""
    order = layout_like("clone", self._impl, memory_format)
    return _plan_copy(TensorImpl.dense(self._impl.shape, self.dtype, self.device, order))


@composite(
    "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
    variants="method",
)
def contiguous(self: Tensor, memory_format: MemoryFormat) -> Tensor:
    """This tensor if it is laid out in that format, and else a copy that is."""
    if self.is_contiguous(memory_format):
        return self
    if memory_format is strides.preserve_format:
        raise RuntimeError("contiguous: preserve_format is not a layout")
    return clone.call(self, memory_format=memory_format)


@planned(
    "_to_copy(Tensor self, ScalarType dtype, Device device, MemoryFormat? memory_format,"
    " bool non_blocking=False) -> Tensor",
    variants="",
    derivative=Derivative(self=lambda grad: grad),
)
def _to_copy(
    backend: Backend,
    self: Tensor,
    dtype: dtypes.dtype,
    device: devices.device,
    memory_format: MemoryFormat | None,
    non_blocking: bool,
) -> Plan:
    order = layout_like("to", self._impl, memory_format)
    return _plan_copy(TensorImpl.dense(self._impl.shape, dtype, device, order), non_blocking)


def parse_to(
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> tuple[devices.device | None, dtypes.dtype | None, bool, MemoryFormat | None]:
    """The device, dtype, ``copy`` and format that the arguments of ``to`` ask for."""
    rest = list(args)
    if rest and isinstance(rest[0], Tensor) and device is dtype is None:
        device, dtype = rest[0].device, rest.pop(0).dtype
    else:
        if rest and device is None and (type(rest[0]) is int or isinstance(rest[0], _DEVICE_LIKE)):
            device = rest.pop(0)
        if (
            rest
            and dtype is None
            and (rest[0] is None or isinstance(rest[0], (dtypes.dtype, type)))
        ):
            dtype = rest.pop(0)
    if len(rest) > 2 or not all(isinstance(flag, bool) for flag in (*rest, non_blocking, copy)):
        raise ArgumentError(f"to(): expected a device, a dtype, both, or a tensor; got {args}")
    return (
        None if device is None else resolve(devices.device(device)),
        None if dtype is None else as_dtype(dtype),
        rest[1] if len(rest) == 2 else copy,
        memory_format,
    )


@method
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """This tensor with another dtype, device or memory format; itself if nothing changes.

    Takes ``(dtype)``, ``(device, dtype=None)`` or ``(other_tensor)``, and then ``non_blocking``,
    ``copy`` and ``memory_format``.
    """
    impl = self._impl
    if len(args) == 1 and not kwargs and args[0].__class__ is dtypes.dtype:
        return self if args[0] is impl.dtype else _convert.call(self, args[0])
    device, dtype, copy, format = parse_to(*args, **kwargs)
    device, dtype = device or impl.device, dtype or impl.dtype
    laid_out = format in (None, strides.preserve_format) or self.is_contiguous(format)
    if device is impl.device and laid_out and not copy:
        return self.to(dtype)
    flags = [each for each in args if isinstance(each, bool)]
    return _to_copy(self, dtype, device, format, kwargs.get("non_blocking", any(flags[:1])))


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """``to(other)``."""
    return self.to(other.device, other.dtype)


def _shorthand(name: str, target: dtypes.dtype | devices.device) -> None:
    def convert(self: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
        return (
            self.to(target)
            if memory_format is None
            else self.to(target, memory_format=memory_format)
        )

    convert.__name__, convert.__doc__ = name, f"``to({target})``."
    method(convert)


_shorthand("cpu", devices.CPU)
for _name, _dtype in zip(
    [
        "bool",
        "byte",
        "char",
        "short",
        "int",
        "long",
        "half",
        "bfloat16",
        "float",
        "double",
        "cfloat",
        "cdouble",
    ],
    (*dtypes.REAL, *dtypes.COMPLEX),
    strict=True,
):
    _shorthand(_name, _dtype)


@method
def cuda(
    self: Tensor,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """``to`` a CUDA device: the one of that index or name, or else the current one."""
    is_index = device is None or isinstance(device, int)
    target = devices.device("cuda", device) if is_index else devices.device(device)
    if target.type != "cuda":
        raise RuntimeError(f"cuda: expected a CUDA device, got {target}")
    return self.to(target, non_blocking=non_blocking, memory_format=memory_format)


@composite("resolve_conj(Tensor(a) self) -> Tensor(a)")
def resolve_conj(self: Tensor) -> Tensor:
    """This tensor: conjugation is never left pending."""
    return self


@composite("resolve_neg(Tensor(a) self) -> Tensor(a)")
def resolve_neg(self: Tensor) -> Tensor:
    """This tensor: negation is never left pending."""
    return self


@method
def resize_(self: Tensor, *size: Any) -> Tensor:
    """Become contiguous with this shape, growing the storage if need be. New elements are unset."""
    shape = tuple(size[0] if len(size) == 1 and isinstance(size[0], (tuple, list)) else size)
    if shape == self._impl.shape:
        return self
    if self.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad")
    settle(self)
    storage, resized = self.untyped_storage(), self.new_empty(shape)
    if (self._offset + resized.numel()) * self.itemsize > storage._nbytes and resized.numel():
        if not storage.resizable():
            raise RuntimeError(
                f"resize_: cannot grow to {shape} memory that NumPy shares, or that is mapped"
            )
        old = self.as_strided((storage._nbytes // self.itemsize,), (1,), 0)
        new = self.new_empty(self._offset + resized.numel())
        new[: len(old)] = old
        storage.buffer, storage._nbytes = new._storage.buffer, new._storage._nbytes
    self._impl = tracked(resized._impl) if AUTOGRAD in self._impl.keys else resized._impl
    self._counter[0] += 1
    return self


@method
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self._impl.numel != 1:
        raise RuntimeError(f"item: a tensor of shape {self._impl.shape} is not a single number")
    return prims.item.call(self)


@method
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return host.to_array(self).tolist()


@method
def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array that shares this CPU tensor's memory. ``force`` detaches and moves it if need be."""
    if SPARSE in self._impl.keys:
        raise TypeError(f"numpy: the tensor has layout {self.layout}; call to_dense() first")
    if not force:
        if self._impl.device is not devices.CPU:
            raise TypeError(f"numpy: the tensor is on {self.device}; call cpu() first")
        if local.state.grad_enabled and self.requires_grad:
            raise RuntimeError("numpy: the tensor requires grad; call detach() first")
    return host.to_array(self)
