"""The immutable description of a tensor, interned so that it is a cheap key for plans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.tensors import devices, dtypes
from rushlight.tensors import strides as geometry
from rushlight.tensors.runtime import device_types
from rushlight.tensors.strides import Shape, Size

_INTERNED_LIMIT = 1 << 14
# When the first table is full it replaces the second. So what is in use stays, with its plans.
_interned: dict[tuple[Any, ...], TensorImpl] = {}
_older: dict[tuple[Any, ...], TensorImpl] = {}


class TensorImpl:
    """All that a plan may depend on: not the storage, the offset or the history.

    Interning only saves work. The table is bounded, so equal descriptions may be
    different objects, and nothing but a cache may compare them by identity.
    """

    __slots__ = (
        *("shape", "strides", "dtype", "device", "keys", "level"),
        *("size", "numel", "is_contiguous", "tracked"),
    )
    shape: Shape
    strides: Shape
    dtype: dtypes.dtype
    device: devices.device
    keys: frozenset[Any]
    level: int  # of the function transform that wraps the tensor; zero if none does
    size: Size
    numel: int
    is_contiguous: bool
    tracked: TensorImpl | None  # the same with the Autograd key, once autograd has asked for it

    @staticmethod
    def of(
        shape: Shape,
        strides: Shape,
        dtype: dtypes.dtype,
        device: devices.device,
        keys: frozenset[Any],
        level: int = 0,
    ) -> TensorImpl:
        global _interned, _older
        key = shape, strides, dtype, device, keys, level
        if (impl := _interned.get(key)) is not None:
            return impl
        if (impl := _older.get(key)) is None:
            impl = TensorImpl()
            impl.shape, impl.strides, impl.size = tuple(shape), tuple(strides), Size(shape)
            impl.dtype, impl.device, impl.keys, impl.level = dtype, device, keys, level
            impl.numel, impl.tracked = math.prod(shape), None
            impl.is_contiguous = geometry.is_dense_in(shape, strides, range(len(shape)))
        if len(_interned) >= _INTERNED_LIMIT:
            _interned, _older = {}, _interned
        _interned[key] = impl
        return impl

    @staticmethod
    def dense(
        shape: Shape,
        dtype: dtypes.dtype,
        device: devices.device,
        order: Sequence[int] | None = None,
    ) -> TensorImpl:
        """The description of a new tensor, as shape rules give it."""
        keys = device_types[device._type].keys
        return TensorImpl.of(shape, geometry.dense_strides(shape, order), dtype, device, keys)

    def with_keys(self, keys: frozenset[Any], level: int | None = None) -> TensorImpl:
        level = self.level if level is None else level
        return TensorImpl.of(self.shape, self.strides, self.dtype, self.device, keys, level)

    @property
    def order(self) -> Sequence[int]:
        """The dimensions as they lie in memory, from outermost to innermost."""
        if self.is_contiguous:
            return range(len(self.shape))
        return geometry.memory_order(self.shape, [self.strides])

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill one block of memory, in some order, each once."""
        order = sorted(range(len(self.shape)), key=self.strides.__getitem__, reverse=True)
        return geometry.is_dense_in(self.shape, self.strides, order)

    @property
    def is_expanded(self) -> bool:
        """Whether a stride of zero makes several elements one."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self.numel > 0 and any(size > 1 and not stride for size, stride in pairs)

    @property
    def span(self) -> int:
        return self.numel if self.is_contiguous else geometry.span(self.shape, self.strides)

    def __repr__(self) -> str:
        return f"{self.dtype._name}{list(self.shape)}"
