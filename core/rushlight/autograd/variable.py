"""The name that tensors with a history had in early PyTorch, for code that still uses it."""

from __future__ import annotations

import warnings
from types import SimpleNamespace
from typing import Any

from rushlight.autograd._engine import queue_callback
from rushlight.tensors.tensor import Tensor

__all__ = ["Variable"]


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """``Variable(data)`` is a leaf over the same memory. Every tensor counts as an instance."""

    _execution_engine = SimpleNamespace(queue_callback=queue_callback)

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("Variable: volatile has no effect; use no_grad", stacklevel=2)
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: data must be a tensor, got {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)
