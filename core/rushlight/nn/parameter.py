"""The kind of tensor that a module registers as one of its weights."""

from __future__ import annotations

from typing import Any, Self, cast

import rushlight
from rushlight.dispatch import overrides
from rushlight.tensors.tensor import Tensor, assemble

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf over the memory of ``data``, which a module registers when it is assigned to one.

    Operators on a parameter give plain tensors.
    """

    __torch_function__ = overrides.disabled  # results are plain tensors

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = rushlight.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a tensor, got {type(data).__name__}")
        source = data.detach()
        self = assemble(source._impl, source._storage, source._offset, source._counter, kind=cls)
        return cast(Self, self.requires_grad_(requires_grad))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A parameter with the same values in memory of its own, and no gradient."""
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
