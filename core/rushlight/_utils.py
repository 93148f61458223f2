"""The functions that checkpoints call to rebuild tensors, under the names that PyTorch gave them.

Files name these, so they must stay here and keep their arguments, none of which is trusted.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.nn.parameter import Parameter
from rushlight.ops import quantization
from rushlight.ops._sparse import package
from rushlight.ops.creation import empty_strided
from rushlight.ops.storages import over
from rushlight.ops.subclasses import _make_wrapper_subclass
from rushlight.storage import TypedStorage
from rushlight.tensors import devices, dtypes, quantizers, strides
from rushlight.tensors.storage import Storage
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

#: What ``map_location`` makes of a saved device, for tensors that have no storage to carry it.
_relocate: contextvars.ContextVar[Callable[[str], devices.device]] = contextvars.ContextVar(
    "relocate", default=devices.device
)
#: What waits for the end of the file that is being read: in the old format, the bytes come last.
_waiting: contextvars.ContextVar[list[Callable[[], object]]] = contextvars.ContextVar("waiting")


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    steps: list[Callable[[], object]] = []
    token = _waiting.set(steps)
    try:
        yield
    finally:
        _waiting.reset(token)
    for step in steps:
        step()


def _when_loaded(step: Callable[[], object]) -> None:
    """Run a step that reads the values of unpickled tensors, once they have arrived."""
    if (steps := _waiting.get(None)) is None:
        step()
    else:
        steps.append(step)


def _element_size(dtype: dtypes.dtype) -> int:
    return dtype.itemsize


def _get_layout(name: str) -> strides.layout:
    found = getattr(strides, name.removeprefix("torch."), None)
    if not isinstance(found, strides.layout):
        raise NotImplementedError(f"a saved tensor has the unknown layout {name[:40]!r}")
    return found


def _check_description(dtype: Any, *shapes: Any) -> None:
    if not isinstance(dtype, dtypes.dtype):
        raise RuntimeError(f"a saved tensor's dtype is a {type(dtype).__name__}")
    for shape in shapes:
        if not isinstance(shape, (tuple, list)) or any(type(n) is not int for n in shape):
            raise RuntimeError("a saved tensor's sizes, strides and offset must be integers")


def _resolved(storage: TypedStorage, dtype: dtypes.dtype, pending: dict[str, bool]) -> Storage:
    """A copy of the memory, after the conjugation or negation that PyTorch left for later."""
    if unknown := pending.keys() - {"conj", "neg"}:
        raise RuntimeError(f"a saved tensor has the unknown flags {unknown}")
    source = over(storage.untyped(), dtype)
    target = source.new_empty(source.shape)

    def resolve() -> None:
        value = source.conj() if pending.get("conj") else source
        target.copy_(-value if pending.get("neg") else value)

    if storage._when_filled is None:
        resolve()
    else:
        storage._when_filled.append(resolve)
    return target.untyped_storage()


def _rebuild_tensor_v3(
    storage: TypedStorage,
    storage_offset: int,
    size: Shape,
    stride: Shape,
    requires_grad: bool,
    backward_hooks: Any,  # always empty: hooks are not saved
    dtype: Any,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not isinstance(storage, TypedStorage):
        raise RuntimeError(f"a saved tensor's storage is a {type(storage).__name__}")
    _check_description(dtype, size, stride, (storage_offset,))
    if metadata and any(metadata.values()):
        memory = _resolved(storage, dtype, metadata)
    else:
        memory = storage.untyped()
    tensor = over(memory, dtype, storage_offset, size, stride)
    return tensor.requires_grad_() if requires_grad else tensor


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: Shape,
    stride: Shape,
    requires_grad: bool = False,
    backward_hooks: Any = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    dtype = getattr(storage, "dtype", None)
    return _rebuild_tensor_v3(
        storage, storage_offset, size, stride, requires_grad, backward_hooks, dtype, metadata
    )


_rebuild_tensor = _rebuild_tensor_v2


def _rebuild_sparse_tensor(layout: strides.layout, data: tuple[Any, ...]) -> Tensor:
    tensor: Tensor = package()._exchange.unpacked(layout, data)
    _waiting.get([]).append(tensor._storage.pattern.check)  # else its first use checks it
    return tensor


def _rebuild_qtensor(
    storage: TypedStorage,
    storage_offset: int,
    size: Shape,
    stride: Shape,
    quantizer_params: tuple[Any, ...],
    requires_grad: bool,
    backward_hooks: Any,
) -> Tensor:
    dtype, (scheme, *described) = getattr(storage, "dtype", None), quantizer_params
    if dtype not in dtypes.QUANTIZED:
        raise RuntimeError(f"a saved quantized tensor has a storage of {dtype}")
    plain = dtypes.QUANTIZED[dtype]
    integers = _rebuild_tensor_v3(storage, storage_offset, size, stride, requires_grad, None, plain)
    is_per_tensor = scheme is quantizers.per_tensor_affine
    if tuple(map(type, described)) != ((float, int) if is_per_tensor else (Tensor, Tensor, int)):
        raise RuntimeError("a saved quantized tensor's scales, zero points or axis are malformed")
    tensor = quantization.wrap(integers, dtype, quantizers.Quantizer(*described))
    held = tensor._storage

    def check() -> None:
        held.quantizer = quantization.checked("load", integers, dtype, held.quantizer)

    _when_loaded(check)
    return tensor


def _rebuild_meta_tensor_no_storage(
    dtype: dtypes.dtype, size: Shape, stride: Shape, requires_grad: bool
) -> Tensor:
    _check_description(dtype, size, stride)
    return empty_strided(size, stride, dtype=dtype, device="meta").requires_grad_(requires_grad)


def _rebuild_wrapper_subclass(
    cls: type[Tensor],
    dtype: dtypes.dtype,
    size: Shape,
    stride: Shape,
    storage_offset: int,
    layout: Any,
    device: devices.device,
    requires_grad: bool,
) -> Tensor:
    _check_description(dtype, size, stride, (storage_offset,))
    return _make_wrapper_subclass(
        cls,
        size,
        stride,
        storage_offset,
        dtype=dtype,
        layout=layout,
        device=_relocate.get()(str(devices.device(device))),
        requires_grad=requires_grad,
    )


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    return Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any
) -> Tensor:
    return _set_obj_state(Parameter(data, requires_grad), state)


def _rebuild_from_type_v2(
    func: Callable[..., Tensor], new_type: type[Tensor], args: tuple[Any, ...], state: Any
) -> Tensor:
    tensor = func(*args)
    if not isinstance(tensor, Tensor):
        raise RuntimeError(f"a saved tensor is a {type(tensor).__name__}")
    if type(tensor) is not new_type:
        tensor = Tensor._make_subclass(new_type, tensor, tensor.requires_grad)
    return _set_obj_state(tensor, state)


def _state_parts(state: Any) -> list[dict[str, Any]]:
    """An object's state is its attributes, or those and its slots. Either may be None."""
    return [part for part in (state if isinstance(state, tuple) else [state]) if part is not None]


def _set_obj_state(obj: Tensor, state: Any) -> Tensor:
    if hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)  # type: ignore[attr-defined]
        return obj
    for part in _state_parts(state):
        for name, value in part.items():
            setattr(obj, name, value)
    return obj
