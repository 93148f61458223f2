"""Tensors under ``copy`` and ``pickle``. Those that share memory go on sharing it."""

from __future__ import annotations

import copy
from typing import Any

from rushlight.autograd._node import attributes, detached
from rushlight.dispatch.keys import PYTHON
from rushlight.ops.storages import over
from rushlight.ops.subclasses import _make_wrapper_subclass
from rushlight.tensors import dtypes
from rushlight.tensors.storage import Storage
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, method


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


def _parts(self: Tensor, storage: Storage) -> tuple[Any, ...]:
    impl = self._impl
    return (
        type(self),
        storage,
        impl.dtype,
        self._offset,
        impl.shape,
        impl.strides,
        self.requires_grad,
    )


@method
def __reduce_ex__(self: Tensor, protocol: int) -> Any:
    """The whole storage is written. The history and ``grad`` are not."""
    return _rebuild_v1, _parts(self, self.untyped_storage()), attributes(self) or None


@method
def __copy__(self: Tensor) -> Tensor:
    result = Tensor._make_subclass(type(self), detached(self), self.requires_grad)
    vars(result).update(attributes(self))
    return result


def _without_attributes(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """A deep copy of the description and of the memory, of which a wrapper subclass has none."""
    impl = self._impl
    if PYTHON in impl.keys and not isinstance(self._storage, Storage):
        return _make_wrapper_subclass(
            type(self),
            impl.shape,
            impl.strides,
            self._offset,
            dtype=impl.dtype,
            device=impl.device,
            requires_grad=self.requires_grad,
        )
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
    if type(self) is not Tensor:
        for name, value in object.__getstate__(self)[1].items():  # type: ignore[index]
            if name not in Tensor.__slots__:  # a slot of the subclass
                setattr(result, name, copy.deepcopy(value, memo))
    vars(result).update(copy.deepcopy(attributes(self), memo))
    result.grad = copy.deepcopy(self._grad, memo)
    return result
