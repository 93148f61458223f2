"""Older and rarer ways to make tensors: ``FloatTensor``, ``new``, ``range``, from buffers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.ops._declare import function
from rushlight.ops._forms import write_out
from rushlight.ops._sparse import package
from rushlight.ops.creation import arange, as_tensor, empty, set_default_dtype, tensor, widest_float
from rushlight.ops.storages import over
from rushlight.ops.subclasses import recast
from rushlight.tensors import devices, dtypes, host, strides
from rushlight.tensors.storage import Storage
from rushlight.tensors.tensor import Tensor, extend, method

#: So that a tracer sees the tensors and the sizes among the data.
_public_tensor = overridable(tensor)


def construct(args: tuple[Any, ...], dtype: dtypes.dtype, device: Any) -> Tensor:
    """Integers are the sizes of an empty tensor, a tensor is viewed, and the rest is data."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        if args[0].dtype is not dtype:
            raise TypeError(
                f"expected a tensor of {dtype}, got {args[0].dtype}; convert it with to()"
            )
        return args[0].to(device)[...]
    if len(args) == 1 and hasattr(args[0], "untyped"):  # a storage of either kind
        return empty((0,), dtype=dtype, device=device).set_(args[0])
    if len(args) == 1 and not isinstance(args[0], (int, float, strides.Size)):
        return _public_tensor(args[0], dtype=dtype, device=device)
    size = args[0] if len(args) == 1 and isinstance(args[0], strides.Size) else args or (0,)
    return empty(size, dtype=dtype, device=device)


class _TensorType(type):
    """A class for tensors of one dtype and device type, to construct them and to test for them."""

    dtype: dtypes.dtype
    _place = "cpu"
    _is_sparse = False
    #: Where ``Tensor(...)`` constructs. As in PyTorch, the default device has no say in that.
    default_place = "cpu"

    def __call__(cls, *args: Any) -> Tensor:
        return construct(args, cls.dtype, cls._place)

    def __instancecheck__(cls, value: object) -> bool:
        wanted = cls.dtype, cls._place, cls._is_sparse
        return (
            isinstance(value, Tensor)
            and (value.dtype, value.device.type, value.is_sparse) == wanted
        )


def _tensor_type(stem: str, dtype: dtypes.dtype) -> _TensorType:
    members = {"dtype": dtype, "__module__": "rushlight", "__doc__": f"CPU tensors of {dtype}."}
    made = _TYPES[dtype] = _TensorType(f"{stem}Tensor", (), members)
    return made


_TYPES: dict[dtypes.dtype, _TensorType] = {}
BoolTensor = _tensor_type("Bool", dtypes.bool_)
ByteTensor = _tensor_type("Byte", dtypes.uint8)
CharTensor = _tensor_type("Char", dtypes.int8)
ShortTensor = _tensor_type("Short", dtypes.int16)
IntTensor = _tensor_type("Int", dtypes.int32)
LongTensor = _tensor_type("Long", dtypes.int64)
HalfTensor = _tensor_type("Half", dtypes.float16)
BFloat16Tensor = _tensor_type("BFloat16", dtypes.bfloat16)
FloatTensor = _tensor_type("Float", dtypes.float32)
DoubleTensor = _tensor_type("Double", dtypes.float64)
_tensor_type("ComplexFloat", dtypes.complex64)  # these two are only names, for ``type()``
_tensor_type("ComplexDouble", dtypes.complex128)


def tensor_types(place: str) -> dict[str, _TensorType]:
    """The same classes for another device type, by name."""
    members = {"_place": place, "__module__": f"rushlight.{place}"}
    return {
        kind.__name__: _TensorType(kind.__name__, (), {"dtype": dtype, **members})
        for dtype, kind in _TYPES.items()
    }


@function
def set_default_tensor_type(t: _TensorType | str) -> None:
    """Set the default dtype and device at once, to those of a class such as ``FloatTensor``."""
    example = empty((0,), device=devices.CPU).type(t)
    set_default_dtype(example.dtype)
    devices.set_default_device(example.device.type)
    _TensorType.default_place = example.device.type


@function
def typename(obj: Any, /) -> str:
    """The name of a tensor's legacy class; or the qualified name of anything else, or its class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


@method
def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    """A tensor of this one's dtype and device, from sizes or from data."""
    make: Callable[..., Tensor] = package()._legacy.construct if self.is_sparse else construct
    return make(args, self.dtype, self.device if device is None else device)


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """A name such as "torch.FloatTensor"; or, given such a name, class or a dtype, a conversion."""
    if dtype is None:
        place = "" if self.is_cpu else f"{self.device.type}."
        if self.is_quantized:
            stem = self.dtype._name.replace("qu", "QU").replace("q", "Q").replace("i", "I")
            return f"torch.quantized.{place}{stem}Tensor"
        return f"torch.{place}{'sparse.' * self.is_sparse}{_TYPES[self.dtype].__name__}"
    if isinstance(dtype, dtypes.dtype):
        return self.to(dtype)
    name = f"{dtype._place}.{dtype.__name__}" if isinstance(dtype, _TensorType) else str(dtype)
    name = name.replace("sparse.", "") if self.is_sparse else name
    place, _, stem = name.removeprefix("torch.").rpartition(".")
    for kind in _TYPES.values():
        if kind.__name__ == stem:
            is_there = (place or "cpu") == self.device.type
            return self.to(self.device if is_there else place or "cpu", kind.dtype, non_blocking)
    raise ValueError(f"type: expected a dtype or a name such as 'torch.FloatTensor', got {dtype!r}")


extend("type", _type)


@function
def frombuffer(
    buffer: Any,
    *,
    dtype: dtypes.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A CPU vector over the memory of a Python buffer, from byte ``offset`` on."""
    try:
        array = np.frombuffer(buffer, dtype._numpy, count, offset)
    except (TypeError, ValueError) as error:
        raise ValueError(f"frombuffer: {error}") from None
    if not array.size:
        raise ValueError("frombuffer: the buffer, or the part of it that is asked for, is empty")
    return host.from_numpy(array).requires_grad_(requires_grad)


@function
def asarray(
    obj: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor that shares the memory of a tensor, an array or a buffer if it can, or as ``copy``
    says. It requires grad as the source does, unless that is given.
    """
    source = None
    if isinstance(obj, Tensor):
        source = obj.detach() if requires_grad is False and obj.requires_grad else obj
    elif hasattr(obj, "__cuda_array_interface__"):
        source = as_tensor(obj)
    elif isinstance(obj, np.ndarray):
        source = as_tensor(obj, device=devices.CPU)
    elif isinstance(obj, Storage):
        source = over(obj, dtype or dtypes.get_default_dtype())
        if source.nbytes != obj.nbytes():
            raise ValueError(f"asarray: {obj.nbytes()} bytes are no whole number of {source.dtype}")
    elif isinstance(obj, (bytes, bytearray, memoryview)):
        source = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
    if source is None:
        result = tensor(obj, dtype=dtype, device=device)
    else:
        result = source.to(device, dtype, copy=bool(copy))
    is_shared = result is source and not (
        isinstance(obj, np.ndarray) and min(obj.strides, default=0) < 0
    )
    if copy is False and not is_shared:
        raise ValueError("asarray: copy is False, but the data, dtype or device needs a copy")
    return result.requires_grad_() if requires_grad else result


def _construct_instance(cls: type[Tensor], *args: Any, device: Any = None) -> Tensor:
    """``Tensor(2, 3)`` is ``empty(2, 3)``, and ``Tensor(data)`` has the default dtype."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        made = construct(args, args[0].dtype, device)
    else:
        where = _TensorType.default_place if device is None else device
        made = construct(args, dtypes.get_default_dtype(), where)
    return recast(made, cls._settled_class or cls)


extend("__new__", staticmethod(_construct_instance))


@function
def range(
    start: float,
    end: float,
    step: float = 1,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Deprecated: as ``arange``, but ``end`` is included, and the default dtype is a float."""
    warn("range is deprecated: use arange, which leaves out the end as Python does")
    start, end, step = [x.item() if isinstance(x, Tensor) else x for x in (start, end, step)]
    dtype = dtype or (dtypes.get_default_dtype() if out is None else out.dtype)
    device = out.device if device is None and out is not None else device
    if not dtype.is_floating_point and all(map(math.isfinite, (start, end, step))):
        start, end, step = int(start), int(end), int(step)
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise RuntimeError(f"range: cannot go from {start} to {end} in steps of {step}")
    exact = widest_float(device) if dtype.is_floating_point else dtypes.int64
    places = arange(int((end - start) / step) + 1, dtype=exact, device=device)
    result = (places * step + start).to(dtype)
    result = result if out is None else write_out("range", out, lambda: result)
    return result.requires_grad_() if requires_grad else result
