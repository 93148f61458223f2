"""Overwriting a tensor's diagonal, or its elements by way of a Python function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.ops.creation import tensor
from rushlight.tensors.tensor import Tensor, method


@method
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Fill where all indices are equal. With ``wrap``, a tall matrix skips a row and repeats."""
    shape = self._impl.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix or a cube, got shape {shape}")
    for start in range(0, shape[0], shape[1] + 1) if wrap else (0,):
        line = self[start:]
        while line.ndim > 1:
            line = line.diagonal()
        line.fill_(fill_value)
    return self


def _map(name: str, function: Callable[..., Any], self: Tensor, *others: Tensor) -> Tensor:
    for operand in (self, *others):
        if not operand.is_cpu:
            raise TypeError(f"{name}: expected CPU tensors, got one on {operand.device}")
        if operand.requires_grad:
            raise RuntimeError(f"{name}: a tensor requires grad; call detach() first")
    columns = [operand.expand_as(self).flatten().tolist() for operand in (self, *others)]
    results = tensor(list(map(function, *columns)), dtype=self.dtype, device="cpu")
    return self.copy_(results.view_as(self))


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element of a CPU tensor with a Python function of it. It is slow."""
    return _map("apply_", callable, self)


@method
def map_(self: Tensor, other: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """``apply_`` for a function that also gets the element of ``other``."""
    return _map("map_", callable, self, other)
