"""Making tensors, and filling them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.autograd._inference import marked
from rushlight.dispatch import deferral
from rushlight.dispatch.backend import Backend, complex_dtype_in
from rushlight.dispatch.keys import BATCHED, Plan
from rushlight.dispatch.operator import forget_plans
from rushlight.dispatch.schema import NUMBERS, as_dtype
from rushlight.dispatch.state import local
from rushlight.ops import prims
from rushlight.ops._declare import composite, function, planned
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import common_dtype, fit
from rushlight.ops.arithmetic import zero_gradient
from rushlight.ops.conversion import layout_like
from rushlight.ops.foreign import from_cuda_array
from rushlight.tensors import devices, dtypes, host, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types, resolve
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, allocator

DType = dtypes.dtype | None
Device = devices.device | None
Format = strides.memory_format | None
OPTIONS = "*, ScalarType? dtype=None, Device? device=None"
LIKE_OPTIONS = f"{OPTIONS}, MemoryFormat? memory_format=None"


@function
def set_default_dtype(d: dtypes.dtype) -> None:
    """Choose the floating-point dtype that Python floats become, for all threads."""
    if not isinstance(d, dtypes.dtype) or not d.is_floating_point or d not in dtypes.REAL:
        raise TypeError(f"set_default_dtype: expected a supported floating-point dtype, got {d}")
    deferral.flush()
    dtypes.replace_default(d)
    forget_plans()


def _allocating(impl: TensorImpl) -> Plan:
    if min((*impl.shape, *impl.strides), default=0) < 0:
        raise RuntimeError(f"cannot make a tensor with a negative size or stride: {impl.shape}")
    make = allocator(impl)
    return lambda *args: make()


@planned(f"empty(int[] size, {LIKE_OPTIONS}) -> Tensor")
def empty(
    backend: Backend, size: Shape, dtype: DType, device: Device, memory_format: Format
) -> Plan:
    """A tensor whose elements are not set."""
    order = strides.format_order("empty", len(size), memory_format or strides.contiguous_format)
    dtype = dtype or dtypes.get_default_dtype()
    return _allocating(TensorImpl.dense(size, dtype, device or devices.CPU, order))


@planned(f"empty_strided(int[] size, int[] stride, {OPTIONS}) -> Tensor")
def empty_strided(
    backend: Backend, size: Shape, stride: Shape, dtype: DType, device: Device
) -> Plan:
    """``empty`` with the given strides."""
    if len(size) != len(stride):
        raise RuntimeError(f"empty_strided: size {size} and stride {stride} differ in length")
    dtype = dtype or dtypes.get_default_dtype()
    return _allocating(TensorImpl.of(size, stride, dtype, device or devices.CPU, backend.keys))


@planned(
    f"empty_like(Tensor self, {LIKE_OPTIONS}) -> Tensor", variants="function", derivative=CONSTANT
)
def empty_like(
    backend: Backend, self: Tensor, dtype: DType, device: Device, memory_format: Format
) -> Plan:
    """``empty`` with the shape of ``self``, and by default its dtype, device and layout."""
    order = layout_like("empty_like", self._impl, memory_format)
    return _allocating(
        TensorImpl.dense(self._impl.shape, dtype or self.dtype, device or self.device, order)
    )


@pointwise("_full_like(Tensor self, Scalar value) -> Tensor", in_place=False, derivative=CONSTANT)
def _full_like(value: Tensor) -> Tensor:
    return value


@pointwise(
    "_fill_(Tensor(a!) self, Scalar value) -> Tensor(a!)",
    derivative=Derivative("FillBackward2", self=zero_gradient),
)
def _fill_(value: Tensor) -> Tensor:
    return value


@composite(
    "fill_(Tensor(a!) self, Tensor value) -> Tensor(a!)",
    variants="function method",
    numbers=("value",),
)
def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to a number, or to that of a 0-dim tensor."""
    target, impl = self, self._impl
    if 0 in impl.strides and impl.is_expanded:  # one value suits elements that share memory
        target = self[tuple([slice(None) if step else slice(1) for step in impl.strides])]
    if not isinstance(value, Tensor):
        _fill_.call(target, fit("fill_", value, impl.dtype))
    elif value.ndim:
        raise RuntimeError(f"fill_: the value must be 0-dim, got shape {value._impl.shape}")
    else:
        target.copy_(value)
    return self


@composite("zero_(Tensor(a!) self) -> Tensor(a!)", variants="function method")
def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return self.fill_(0)


@composite(f"full(int[] size, Scalar fill_value, {OPTIONS}) -> Tensor")
def full(size: Shape, fill_value: float, dtype: DType, device: Device) -> Tensor:
    """A tensor of one value, whose type decides the dtype unless one is given."""
    dtype = dtype or dtypes.of_python_type(type(fill_value))
    return _fill_.call(empty.call(size, dtype=dtype, device=device), fit("full", fill_value, dtype))


@composite(
    f"full_like(Tensor self, Scalar fill_value, {LIKE_OPTIONS}) -> Tensor",
    variants="function",
    derivative=CONSTANT,
)
def full_like(
    self: Tensor, fill_value: float, dtype: DType, device: Device, memory_format: Format
) -> Tensor:
    """``full`` with the shape of ``self``, and by default its dtype, device and layout."""
    return empty_like(self, dtype=dtype, device=device, memory_format=memory_format).fill_(
        fill_value
    )


def _new(self: Tensor, dtype: DType, device: Device) -> dict[str, Any]:
    return {"dtype": dtype or self.dtype, "device": device or self.device}


@composite(
    f"new_empty(Tensor self, int[] size, {OPTIONS}) -> Tensor",
    variants="method",
    derivative=CONSTANT,
)
def new_empty(self: Tensor, size: Shape, dtype: DType, device: Device) -> Tensor:
    """``empty``, by default with this tensor's dtype and device."""
    return empty(size, **_new(self, dtype, device))


@composite(
    f"new_empty_strided(Tensor self, int[] size, int[] stride, {OPTIONS}) -> Tensor",
    variants="method",
    derivative=CONSTANT,
)
def new_empty_strided(
    self: Tensor, size: Shape, stride: Shape, dtype: DType, device: Device
) -> Tensor:
    """``empty_strided``, by default with this tensor's dtype and device."""
    return empty_strided(size, stride, **_new(self, dtype, device))


@composite(
    f"new_full(Tensor self, int[] size, Scalar fill_value, {OPTIONS}) -> Tensor",
    variants="method",
    derivative=CONSTANT,
)
def new_full(self: Tensor, size: Shape, fill_value: float, dtype: DType, device: Device) -> Tensor:
    """``full``, by default with this tensor's dtype and device."""
    return full(size, fill_value, **_new(self, dtype, device))


def _constant_factories(name: str, value: int) -> None:
    def plain(size: Shape, dtype: DType, device: Device) -> Tensor:
        return full.call(size, value, dtype=dtype or dtypes.get_default_dtype(), device=device)

    def like(self: Tensor, dtype: DType, device: Device, memory_format: Format) -> Tensor:
        return full_like.call(self, value, dtype=dtype, device=device, memory_format=memory_format)

    def new(self: Tensor, size: Shape, dtype: DType, device: Device) -> Tensor:
        return full.call(size, value, **_new(self, dtype, device))

    plain.__doc__ = f"A tensor of {name}."
    like.__doc__, new.__doc__ = f"``full_like`` with {name}.", f"``new_full`` with {name}."
    composite(f"{name}(int[] size, {OPTIONS}) -> Tensor")(plain)
    composite(
        f"{name}_like(Tensor self, {LIKE_OPTIONS}) -> Tensor",
        variants="function",
        derivative=CONSTANT,
    )(like)
    composite(
        f"new_{name}(Tensor self, int[] size, {OPTIONS}) -> Tensor",
        variants="method",
        derivative=CONSTANT,
    )(new)


_constant_factories("zeros", 0)
_constant_factories("ones", 1)


def widest_float(device: Device) -> dtypes.dtype:
    has_double = dtypes.float64 in device_types[(device or devices.CPU).type].dtypes
    return dtypes.float64 if has_double else dtypes.float32


@pointwise("_ramp_(Tensor(a!) self, Scalar start, Scalar step) -> Tensor(a!)")
def _ramp_(self: Tensor, start: Tensor, step: Tensor) -> Tensor:
    return start + step * prims.position(self, None).to(self.dtype)


@composite(f"arange.start_step(Scalar start, Scalar end, Scalar step=1, {OPTIONS}) -> Tensor")
def arange_between(start: float, end: float, step: float, dtype: DType, device: Device) -> Tensor:
    """The numbers from ``start`` up to ``end``, which is left out, in steps of ``step``."""
    if complex_dtype_in((start, end, step, dtype)):
        raise NotImplementedError("arange: not implemented for complex numbers; see linspace")
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot go from {start} to {end} in steps of {step}")
    dtype = dtype or dtypes.promote_types(common_dtype((start, end, step)), dtypes.int64)
    if dtype is dtypes.bool_:
        raise NotImplementedError("arange: not implemented for torch.bool")
    if dtype is dtypes.int64:  # the bounds are truncated, and not each element
        start, end, step = int(start), int(end), int(step)
        if not step:
            raise ValueError("arange: a step of less than 1 is zero as an int64")
    if all(isinstance(number, int) for number in (start, end, step)):
        count, exact = -((start - end) // step), dtypes.int64
    else:
        count, exact = math.ceil((end - start) / step), widest_float(device)
        if not dtype.is_floating_point:
            start, step = int(start), int(step)
    return _ramp_.call(empty.call((count,), dtype=exact, device=device), start, step).to(dtype)


@composite(f"arange(Scalar end, {OPTIONS}) -> Tensor")
def arange(end: float, dtype: DType, device: Device) -> Tensor:
    """The numbers from 0 up to ``end``, which is left out."""
    return arange_between.call(0, end, 1, dtype=dtype, device=device)


@composite(f"eye(int n, int? m=None, {OPTIONS}) -> Tensor")
def eye(n: int, m: int | None, dtype: DType, device: Device) -> Tensor:
    """An n by m matrix with ones on its diagonal, square by default."""
    rows, columns = arange(n, device=device), arange(n if m is None else m, device=device)
    return (rows.unsqueeze(1) == columns).to(dtype or dtypes.get_default_dtype())


_MAX_NESTING = 64


def _or_default(device: Any) -> devices.device:
    return devices.get_default_device() if device is None else devices.device(device)


def _leaf_dtypes(data: Any, found: set[Any], depth: int = 0) -> Any:
    """The data with its tensors made arrays. ``found`` gains the dtype of everything in it."""
    if isinstance(data, Tensor):
        data = host.to_array(data)
    if isinstance(data, (np.ndarray, np.generic)):
        found.add(host.dtype_of(np.asarray(data)))
        return data
    if isinstance(data, NUMBERS):
        found.add(dtypes.of_python_type(next(k for k in NUMBERS if isinstance(data, k))))
        return data
    if isinstance(data, (str, bytes, dict)) or not (
        hasattr(data, "__len__") and hasattr(data, "__getitem__")
    ):
        raise TypeError(f"tensor: expected numbers or sequences of them, got {type(data).__name__}")
    if depth >= _MAX_NESTING:
        raise ValueError(f"tensor: the data is nested more than {_MAX_NESTING} deep")
    kinds = set(map(type, data))
    if kinds.issubset(NUMBERS):
        found.update(map(dtypes.of_python_type, kinds))
        return data
    return [_leaf_dtypes(item, found, depth + 1) for item in data]


def _as_array(data: Any, dtype: DType) -> NDArray[Any]:
    if isinstance(data, np.ndarray) and not data.dtype.isnative:
        data = data.astype(data.dtype.newbyteorder("="))
    found: set[dtypes.dtype] = set()
    data = _leaf_dtypes(data, found)
    dtype = dtype or dtypes.promote_tiers(list(found))
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(data, dtype._numpy)
    except OverflowError as error:
        raise RuntimeError(f"tensor: a value cannot be converted to {dtype}: {error}") from None


def _if_on_a_device(data: Any) -> Any:
    """Another library's CUDA array as a tensor; anything else as it is."""
    is_foreign = not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__")
    return from_cuda_array(data) if is_foreign else data


@function
def tensor(
    data: Any, *, dtype: DType = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A new tensor with a copy of the data: a number, nested sequences, an array or a tensor."""
    if isinstance(data := _if_on_a_device(data), Tensor):
        return data.detach().to(device, dtype, copy=True).requires_grad_(requires_grad)
    target = resolve(_or_default(device))
    array = _as_array(data, dtype and as_dtype(dtype))
    made = marked(host.from_array(array, target))
    # Within func.grad, only what an operator makes can be written with values that are tracked.
    return (made.clone() if BATCHED in local.state.included else made).requires_grad_(requires_grad)


@function
def as_tensor(data: Any, dtype: DType = None, device: Any = None) -> Tensor:
    """As ``tensor``, but a tensor or an array is shared, with its history, if it can be."""
    if isinstance(data := _if_on_a_device(data), Tensor):
        return data.to(device, dtype)
    if isinstance(data, np.ndarray) and data.dtype.isnative and min(data.strides, default=0) >= 0:
        return host.from_numpy(data).to(_or_default(device), dtype)
    return tensor(data, dtype=dtype, device=device)


@function
def is_inference(input: Tensor) -> bool:
    """Whether the tensor's memory was allocated within ``inference_mode``."""
    return bool(input.is_inference())


@function
def is_tensor(obj: object) -> bool:
    """Whether the object is a tensor."""
    return isinstance(obj, Tensor)
