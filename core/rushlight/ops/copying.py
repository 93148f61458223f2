"""Tensors under ``copy`` and ``pickle``. Those that share memory go on sharing it."""

from __future__ import annotations

import copy
from typing import Any, cast

from rushlight.autograd._node import attributes, detached
from rushlight.dispatch.keys import PYTHON, SPARSE
from rushlight.ops import quantization
from rushlight.ops._sparse import package
from rushlight.ops.storages import over
from rushlight.ops.subclasses import _make_wrapper_subclass
from rushlight.tensors import devices, dtypes
from rushlight.tensors.quantizers import Quantizer
from rushlight.tensors.storage import Storage
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, method, settle


def _rebuild_v1(
    kind: type[Tensor],
    storage: Storage,
    dtype: dtypes.dtype,
    offset: int,
    shape: Shape,
    strides: Shape,
    requires_grad: bool,
) -> Tensor:
    """Pickles name this function, so it must stay here, and keep reading what they hold."""
    checked = over(storage.untyped(), dtype, offset, shape, strides)
    return Tensor._make_subclass(kind, checked, requires_grad)


def _parts(self: Tensor, place: Storage | devices.device) -> tuple[Any, ...]:
    impl = self._impl
    return (
        type(self),
        place,
        impl.dtype,
        self._offset,
        impl.shape,
        impl.strides,
        self.requires_grad,
    )


def _rebuild_wrapper_v1(
    kind: type[Tensor],
    device: devices.device,
    dtype: dtypes.dtype,
    offset: int,
    shape: Shape,
    strides: Shape,
    requires_grad: bool,
) -> Tensor:
    """The same for a wrapper subclass, which has a device in place of a storage."""
    return _make_wrapper_subclass(
        kind, shape, strides, offset, dtype=dtype, device=device, requires_grad=requires_grad
    )


def _rebuild_quantized_v1(
    kind: type[Tensor], integers: Tensor, dtype: dtypes.dtype, *described: Any
) -> Tensor:
    """The same for a quantized tensor."""
    quantizer = quantization.checked("unpickle", integers, dtype, Quantizer(*described))
    return Tensor._make_subclass(kind, quantization.wrap(integers, dtype, quantizer))


def _quantized_parts(self: Tensor) -> tuple[Any, ...]:
    return type(self), quantization.integers_of(self), self.dtype, *self._storage.quantizer


def is_wrapper(tensor: Tensor) -> bool:
    return PYTHON in tensor._impl.keys and not isinstance(tensor._storage, Storage)


def own_slots(tensor: Tensor) -> dict[str, Any]:
    """What is in the slots that a subclass adds."""
    slots = {} if type(tensor) is Tensor else object.__getstate__(tensor)[1]  # type: ignore[index]
    return {name: value for name, value in slots.items() if name not in Tensor.__slots__}


@method
def __reduce_ex__(self: Tensor, protocol: int) -> Any:
    """The whole storage is written. The history and ``grad`` are not."""
    settle(self)  # the storage's class says how it is sent to another process
    state = (attributes(self), own) if (own := own_slots(self)) else attributes(self) or None
    if SPARSE in self._impl.keys:
        return *package()._exchange.reduced(self), state
    if is_wrapper(self):
        return _rebuild_wrapper_v1, _parts(self, self.device), state
    if self.is_quantized:
        return _rebuild_quantized_v1, _quantized_parts(self), state
    return _rebuild_v1, _parts(self, self.untyped_storage()), state


@method
def __copy__(self: Tensor) -> Tensor:
    result = Tensor._make_subclass(type(self), detached(self), self.requires_grad)
    vars(result).update(attributes(self))
    return result


def _without_attributes(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """A deep copy of the description and of the memory, of which a wrapper subclass has none."""
    if SPARSE in self._impl.keys:
        rebuild, args = package()._exchange.reduced(self)
        return cast(Tensor, rebuild(*copy.deepcopy(args, memo)))
    if is_wrapper(self):
        return _rebuild_wrapper_v1(*_parts(self, self.device))
    if self.is_quantized:
        return _rebuild_quantized_v1(*copy.deepcopy(_quantized_parts(self), memo))
    storage = self.untyped_storage()
    if id(storage) not in memo:
        # Copied on its device, in the widest words that make up the whole of it.
        words = dtypes.int32 if storage.nbytes() % 4 == 0 else self.dtype
        memo[id(storage)] = over(storage, words).clone().untyped_storage()
        memo.setdefault(id(memo), []).append(storage)
    return _rebuild_v1(*_parts(self, memo[id(storage)]))


@method
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("only tensors with no history can be deep-copied; detach() it first")
    result = memo[id(self)] = _without_attributes(self, memo)
    for name, value in own_slots(self).items():
        setattr(result, name, copy.deepcopy(value, memo))
    vars(result).update(copy.deepcopy(attributes(self), memo))
    result.grad = copy.deepcopy(self._grad, memo)
    return result
