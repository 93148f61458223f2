"""Storages that know a dtype: PyTorch's older interface, which its checkpoints still name."""

from __future__ import annotations

import importlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from rushlight.ops.storages import over
from rushlight.tensors import devices, dtypes
from rushlight.tensors.storage import UntypedStorage
from rushlight.tensors.tensor import Tensor

__all__ = ["TypedStorage", "UntypedStorage"]


class TypedStorage:
    """An ``UntypedStorage`` read as elements: so many unset ones, a sequence, or another's."""

    is_sparse = False
    #: While a file has yet to fill it: what is to be called once it has.
    _when_filled: list[Callable[[], None]] | None = None

    def __init__(
        self,
        size: Any = 0,
        /,
        *,
        dtype: dtypes.dtype | None = None,
        device: Any = None,
        wrap_storage: UntypedStorage | None = None,
    ) -> None:
        self.dtype = dtype or dtypes.get_default_dtype()
        if wrap_storage is None:
            count = size if isinstance(size, int) else len(size)
            self._untyped_storage = UntypedStorage(count * self.dtype.itemsize, device=device)
            if not isinstance(size, int):
                elements = self._elements()
                elements.copy_(elements.new_tensor(list(size)))
        elif not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"wrap_storage must be an UntypedStorage, got {type(wrap_storage)}")
        elif size or device is not None or dtype is None:
            raise RuntimeError("TypedStorage: wrap_storage takes a dtype, and no size or device")
        else:
            self._untyped_storage = wrap_storage

    def _elements(self) -> Tensor:
        return over(self._untyped_storage, dtypes.QUANTIZED.get(self.dtype, self.dtype))

    def _like(self, storage: UntypedStorage) -> TypedStorage:
        if storage is self._untyped_storage:
            return self
        return TypedStorage(wrap_storage=storage, dtype=self.dtype)

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    @property
    def device(self) -> devices.device:
        return self._untyped_storage.device

    def nbytes(self) -> int:
        return self._untyped_storage.nbytes()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def data_ptr(self) -> int:
        return self._untyped_storage.data_ptr()

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise RuntimeError("a TypedStorage has no slices; slice its untyped() storage")
        return self._elements()[index].item()

    def __setitem__(self, index: int | slice, value: float) -> None:
        self._elements()[index] = value

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist()

    def tolist(self) -> Any:
        return self._elements().tolist()

    def fill_(self, value: float) -> Self:
        self[:] = value
        return self

    def copy_(self, source: Any, non_blocking: bool | None = None) -> Self:
        """Overwrite with the bytes of a storage of the same size in bytes."""
        self._untyped_storage.copy_(source)
        return self

    def resize_(self, size: int) -> Self:
        self._untyped_storage.resize_(size * self.dtype.itemsize)
        return self

    def clone(self) -> TypedStorage:
        return self._like(self._untyped_storage.clone())

    __copy__ = clone

    def to(self, *, device: Any, non_blocking: bool = False) -> TypedStorage:
        return self._like(self._untyped_storage.to(device=device))

    def cpu(self) -> TypedStorage:
        return self.to(device=devices.CPU)

    def is_shared(self) -> bool:
        return self._untyped_storage.is_shared()

    def share_memory_(self) -> Self:
        self._untyped_storage.share_memory_()
        return self

    def __repr__(self) -> str:
        label = f"TypedStorage(dtype={self.dtype}, device={self.device})"
        return self._untyped_storage._listing(label, self)


class _StorageType(type):
    """A class for CPU storages of one dtype, to construct them and to test for them."""

    dtype: dtypes.dtype

    def __call__(cls, *size: Any, wrap_storage: UntypedStorage | None = None) -> TypedStorage:
        return TypedStorage(*size, dtype=cls.dtype, wrap_storage=wrap_storage)

    def __instancecheck__(cls, value: object) -> bool:
        is_typed = isinstance(value, TypedStorage) and value.device is devices.CPU
        return is_typed and value.dtype is cls.dtype  # type: ignore[attr-defined]

    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        """The first ``size`` elements of a file, mapped."""
        nbytes = size * cls.dtype.itemsize
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, nbytes))

    def from_buffer(
        cls, buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0
    ) -> TypedStorage:
        """A copy of ``count`` elements of a Python buffer, from byte ``offset`` on."""
        if byte_order not in ("native", "little", "big"):
            raise ValueError(f"byte_order must be 'native', 'little' or 'big', got {byte_order!r}")
        data = np.frombuffer(buffer, cls.dtype._numpy, count, offset)
        storage = UntypedStorage(data.nbytes)
        storage._write(0, data.view(np.uint8))
        if byte_order not in ("native", sys.byteorder):
            storage.byteswap(cls.dtype)
        return cls(wrap_storage=storage)


def _storage_type(stem: str, dtype: dtypes.dtype) -> _StorageType:
    members = {"dtype": dtype, "__module__": "rushlight", "__doc__": f"CPU storages of {dtype}."}
    made = _TYPES[dtype] = _StorageType(f"{stem}Storage", (), members)
    return made


_TYPES: dict[dtypes.dtype, _StorageType] = {}
BoolStorage = _storage_type("Bool", dtypes.bool_)
ByteStorage = _storage_type("Byte", dtypes.uint8)
CharStorage = _storage_type("Char", dtypes.int8)
ShortStorage = _storage_type("Short", dtypes.int16)
IntStorage = _storage_type("Int", dtypes.int32)
LongStorage = _storage_type("Long", dtypes.int64)
HalfStorage = _storage_type("Half", dtypes.float16)
BFloat16Storage = _storage_type("BFloat16", dtypes.bfloat16)
FloatStorage = Storage = _storage_type("Float", dtypes.float32)
DoubleStorage = _storage_type("Double", dtypes.float64)
QInt8Storage = _storage_type("QInt8", dtypes.qint8)
QUInt8Storage = _storage_type("QUInt8", dtypes.quint8)
QInt32Storage = _storage_type("QInt32", dtypes.qint32)
ComplexFloatStorage = _storage_type("ComplexFloat", dtypes.complex64)
ComplexDoubleStorage = _storage_type("ComplexDouble", dtypes.complex128)


def _load_from_bytes(b: bytes) -> Any:
    """What PyTorch's plain pickles of tensors call, with a checkpoint of one storage."""
    return importlib.import_module("rushlight.serialization").load(io.BytesIO(b))


def is_storage(obj: Any, /) -> bool:
    """Whether the object is a storage of either kind."""
    return isinstance(obj, (TypedStorage, UntypedStorage))
