"""The kind of tensor that a module registers as one of its weights."""

from __future__ import annotations

from typing import Any, Self, cast

import rushlight
from rushlight.dispatch import overrides
from rushlight.tensors.tensor import Tensor, assemble

__all__ = ["Parameter"]


class _ParameterType(type):
    """On Parameter alone: a metaclass on Tensor would slow every ``isinstance(x, Tensor)``."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        is_marked = isinstance(instance, Tensor) and getattr(instance, "_is_param", False)
        return cls is Parameter and is_marked


class Parameter(Tensor, metaclass=_ParameterType):
    """A leaf over the memory of ``data``, which a module registers when it is assigned to one.

    Operators on a parameter give plain tensors. If ``data`` is of a subclass of Tensor, the result
    keeps that class and its behaviour, and still counts as an instance of Parameter.
    """

    __torch_function__ = overrides.disabled  # results are plain tensors

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = rushlight.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a tensor, got {type(data).__name__}")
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
