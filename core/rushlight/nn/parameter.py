"""The kinds of tensor that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import rushlight
from rushlight.dispatch import overrides
from rushlight.ops.subclasses import _keep_class
from rushlight.tensors.strides import Size
from rushlight.tensors.tensor import Tensor, assemble, settle

if TYPE_CHECKING:
    _Base = Tensor
else:
    _Base = object

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


class _Markable(type):
    """Counts a tensor of any class as an instance, if it has the attribute that ``_mark`` names.

    Not on Tensor, where a metaclass would slow every ``isinstance(x, Tensor)``.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        mark = vars(cls).get("_mark")  # a subclass does not inherit it
        return bool(mark and isinstance(instance, Tensor) and getattr(instance, mark, False))


def _checked(name: str, data: Tensor | None) -> Tensor:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{name}: data must be a tensor, got {type(data).__name__}")
    data = rushlight.empty(0) if data is None else data
    settle(data)  # a deferred tensor is of a private class until then
    return data


class Parameter(Tensor, metaclass=_Markable):
    """A leaf over the memory of ``data``, which a module registers when it is assigned to one.

    Operators on a parameter give plain tensors. If ``data`` is of a subclass of Tensor, the result
    keeps that class and its behaviour, and still counts as an instance of Parameter.
    """

    __torch_function__ = overrides.disabled  # results are plain tensors
    _mark = "_is_param"

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = _checked("Parameter", data)
        source = data.detach()
        if type(data) is Tensor or issubclass(type(data), Parameter):
            self = assemble(source._impl, source._storage, source._offset, source._counter, cls)
        elif type(source) is type(data):
            self = source
            self._is_param, self._view = True, None  # a leaf of its own, however it was detached
        else:
            raise RuntimeError(
                f"Parameter: detach() of a {type(data).__name__} must keep the class, "
                f"but gave a {type(source).__name__}"
            )
        return cast(Self, self.requires_grad_(requires_grad))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A parameter with the same values in memory of its own, and no gradient."""
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor, metaclass=_Markable):
    """A leaf over the memory of ``data``, which a module registers as a buffer when assigned it.

    The result is of the class of ``data``, and only counts as an instance of Buffer.
    """

    __torch_function__ = overrides.disabled
    _mark = "_is_buffer"
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = _checked("Buffer", data)
        self = data.detach().requires_grad_(data.requires_grad)
        self._is_buffer, self.persistent = True, persistent
        return cast(Self, self)


#: What needs no values, and so can be done to a tensor that has none yet.
_WITHOUT_VALUES = {
    *("__hash__", "copy_", "cpu", "cuda", "empty_like", "get_device", "requires_grad_", "to"),
    *("bfloat16", "char", "double", "float", "half", "int", "long", "short", "type"),
}


class UninitializedTensorMixin(_Base):
    """A tensor that has a dtype and a device, and waits for ``materialize`` to give it a shape."""

    cls_to_become: type[Tensor]

    def materialize(
        self, shape: Sequence[int], device: Any = None, dtype: rushlight.dtype | None = None
    ) -> None:
        """Turn this very object into an ordinary parameter or buffer, whose values are unset."""
        data = rushlight.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = cast(Any, self.cls_to_become)
        self.data = data

    # These two are not offered to __torch_function__, and operators read them while it runs one.

    @property
    def shape(self) -> Size:
        if overrides.has_torch_function((self,)):
            raise RuntimeError(_refusal("shape", type(self)))
        return self._impl.size

    def numel(self) -> int:
        if overrides.has_torch_function((self,)):
            raise ValueError(_refusal("numel", type(self)))
        return self._impl.numel

    def share_memory_(self) -> Self:
        raise RuntimeError(_refusal("share_memory_", type(self)))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", str(func))) not in _WITHOUT_VALUES:
            raise ValueError(_refusal(name, cls))
        return _keep_class(cls, func, types, args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        kind, arguments = self.__reduce_ex__(None)
        return cast(Self, kind(*arguments))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def _refusal(what: str, kind: type) -> str:
    return (
        f"{what}: an {kind.__name__} has no shape or values yet; call its module once, or load a "
        "state into it"
    )


def is_lazy(param: Any) -> bool:
    """Whether this is a parameter or a buffer that has not been materialized."""
    return isinstance(param, UninitializedTensorMixin)


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[misc]
    """A parameter whose shape is not known yet."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        data = rushlight.empty(0, device=device, dtype=dtype)
        return cast(Self, Tensor._make_subclass(cls, data, requires_grad))


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer whose shape is not known yet."""

    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: Any = None,
        persistent: bool = True,
    ) -> Self:
        data = rushlight.empty(0, device=device, dtype=dtype)
        self = Tensor._make_subclass(cls, data, requires_grad)
        self._is_buffer, self.persistent = True, persistent
        return cast(Self, self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        kind, arguments = super().__reduce_ex__(protocol)
        return kind, (*arguments, getattr(self, "persistent", True))
