"""The Tensor class: a description, a storage, an offset and a place in the autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

from rushlight.tensors import devices, dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.quantizers import QuantizedStorage
from rushlight.tensors.runtime import OutOfMemoryError, device_types
from rushlight.tensors.storage import Storage
from rushlight.tensors.strides import Shape, Size

if TYPE_CHECKING:
    from rushlight.tensors._methods import Methods
else:
    Methods = object

_Function = TypeVar("_Function", bound=Callable[..., Any])
_new = object.__new__


class Tensor(Methods):
    """A strided array of one dtype on one device.

    Only what reads the description is defined here. The methods that compute are generated from
    the operators' schemas, and autograd adds its own.
    """

    __slots__ = (
        *("_impl", "_storage", "_offset", "_counter", "_edge", "_view"),
        *("__dict__", "__weakref__"),
    )
    __module__ = "rushlight"
    __array_priority__ = 1000

    _class_keys: ClassVar[frozenset[Any]] = frozenset()  # those that a subclass's protocols need
    #: For a class that tensors only pass through, the one that ``type(x)(...)`` must make.
    _settled_class: ClassVar[type[Tensor] | None] = None
    _impl: TensorImpl
    _storage: Any  # a Storage; or what a wrapper wraps, or a traced tensor's node
    _offset: int  # in elements
    _counter: list[int]  # the version, in a cell that views share
    _edge: tuple[Any, int] | None  # where this tensor's gradient goes: a node, and a slot of it
    _view: Any  # how it relates to its base, if autograd knows it as a view

    @property
    def shape(self) -> Size:
        return self._impl.size

    @property
    def dtype(self) -> dtypes.dtype:
        return self._impl.dtype

    @property
    def device(self) -> devices.device:
        return self._impl.device

    @property
    def ndim(self) -> int:
        return len(self._impl.shape)

    @property
    def itemsize(self) -> int:
        return self._impl.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._impl.numel * self._impl.dtype.itemsize

    @property
    def is_cpu(self) -> bool:
        return self._impl.device is devices.CPU

    @property
    def is_meta(self) -> bool:
        """Whether the tensor has a shape and a dtype, but no data."""
        return not device_types[self._impl.device._type].runtime.holds_data

    @property
    def _version(self) -> int:
        return self._counter[0]

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of one dimension."""
        return self._impl.size if dim is None else _entry("size", self._impl.shape, dim)

    @overload
    def stride(self, dim: None = None) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        """The steps in elements between neighbours along every dimension, or along one."""
        return self._impl.strides if dim is None else _entry("stride", self._impl.strides, dim)

    def dim(self) -> int:
        return len(self._impl.shape)

    def numel(self) -> int:
        return self._impl.numel

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self._impl.dtype.itemsize

    def storage_offset(self) -> int:
        return self._offset

    def is_floating_point(self) -> bool:
        return self._impl.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self._impl.dtype.is_complex

    def is_contiguous(
        self, memory_format: strides.memory_format = strides.contiguous_format
    ) -> bool:
        impl = self._impl
        if memory_format in (strides.contiguous_format, strides.preserve_format):
            return impl.is_contiguous
        try:
            order = strides.format_order("is_contiguous", len(impl.shape), memory_format)
        except RuntimeError:
            return False
        return strides.is_dense_in(impl.shape, impl.strides, order)

    def untyped_storage(self) -> Storage:
        if isinstance(self._storage, QuantizedStorage):
            return self._storage.memory
        if not isinstance(self._storage, Storage):
            if self.layout is not strides.strided:
                raise NotImplementedError(
                    f"a tensor of layout {self.layout} has no storage; call to_dense() first"
                )
            raise RuntimeError("a wrapper, such as a tensor inside vmap or grad, has no storage")
        return self._storage

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self.untyped_storage().data_ptr() + self._offset * self._impl.dtype.itemsize

    def __len__(self) -> int:
        if not self._impl.shape:
            raise TypeError("len() of a 0-dim tensor")
        return self._impl.shape[0]

    if TYPE_CHECKING:
        layout: strides.layout
        requires_grad: bool
        is_leaf: bool
        grad: Tensor | None
        grad_fn: Any
        data: Tensor
        T: Tensor
        mT: Tensor
        _grad: Tensor | None

        def __setattr__(self, name: str, value: Any) -> None: ...
        @staticmethod
        def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Tensor: ...
        def item(self) -> Any: ...
        def tolist(self) -> Any: ...
        def numpy(self, *, force: bool = False) -> Any: ...
        def unbind(self, dim: int = 0) -> tuple[Tensor, ...]: ...
        def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Tensor | complex) -> None: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __bool__(self) -> bool: ...
        def __dlpack__(self, **options: Any) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Tensor | complex) -> Tensor: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __hash__(self) -> int: ...

        __invert__ = __abs__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __matmul__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


def _entry(name: str, values: Shape, dim: int) -> int:
    if not values:
        raise IndexError(f"{name}: dimension {dim} was asked of a tensor that has none")
    return values[strides.wrap_dim(name, dim, len(values))]


def settle(tensor: Tensor) -> None:
    """Call this before changing what a tensor is: deferred operators may be holding the object."""
    if isinstance(tensor._storage, Storage):
        tensor._storage._settle()


def method(function: _Function) -> _Function:
    """Add a function to Tensor under its own name: how the higher layers extend the class."""
    setattr(Tensor, function.__name__, function)
    return function


def extend(name: str, member: object) -> None:
    """Add a method or a property to Tensor, under a name that a module's function has taken."""
    setattr(Tensor, name, member)


def assemble(
    impl: TensorImpl,
    storage: Any,
    offset: int = 0,
    counter: list[int] | None = None,
    kind: type[Tensor] = Tensor,
) -> Tensor:
    """A tensor with no history, over existing memory."""
    tensor = _new(kind)
    if kind is not Tensor:
        impl = impl.with_keys(impl.keys | kind._class_keys)
    tensor._impl, tensor._storage, tensor._offset = impl, storage, offset
    tensor._counter = counter or [0]
    tensor._edge = tensor._view = None
    return tensor


def allocator(impl: TensorImpl) -> Callable[[], Tensor]:
    """A function that makes uninitialised tensors of one description."""
    device, nbytes = impl.device, impl.span * impl.dtype.itemsize
    owner = device_types[device._type]
    owner.require(impl.dtype)
    if max(nbytes, 0, *impl.shape, *impl.strides) >= 1 << 63:
        raise RuntimeError(f"the size of a tensor of shape {impl.shape} overflows 64 bits")
    allocate = owner.runtime.allocator(nbytes, device._index or 0)

    # Every operator comes through here, so it spells out both constructors to save two calls.
    def make() -> Tensor:
        storage = _new(Storage)
        try:
            storage.buffer = allocate()
        except MemoryError as error:
            raise OutOfMemoryError(
                f"out of memory: {device} cannot allocate {nbytes:,} bytes for a tensor {impl}"
            ) from error
        storage._nbytes = nbytes
        storage.device = device
        tensor = _new(Tensor)
        tensor._impl = impl
        tensor._storage = storage
        tensor._offset = 0
        tensor._counter = [0]
        tensor._edge = tensor._view = None
        return tensor

    return make
