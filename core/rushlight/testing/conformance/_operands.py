"""Laying arrays out in memory, and moving them to a device and back through its runtime alone."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.tensors import devices, host
from rushlight.tensors.strides import Shape, dense_strides, span
from rushlight.tensors.tensor import Tensor
from rushlight.testing._table.row import Array

_FILLER = 77  # in the gaps of a view, where it must be neither read nor overwritten


class Layout(enum.Enum):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the first tensor only; all start at an offset
    STRIDED = "strided"  # transposed too, and with gaps


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor to be: all of its memory, and how it is seen."""

    memory: Array
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, array: Array, layout: Layout, is_first: bool = True) -> Operand:
        """An array that is broadcast stays so."""
        repeats = [
            n > 1 and not step and array.size
            for n, step in zip(array.shape, array.strides, strict=True)
        ]
        sizes = tuple([1 if same else n for n, same in zip(array.shape, repeats, strict=True)])
        gap = 2 if layout is Layout.STRIDED else 1
        if layout is Layout.STRIDED or (layout is Layout.TRANSPOSED and is_first):
            steps = dense_strides(sizes[::-1])[::-1]
        else:
            steps = dense_strides(sizes)
        strides = tuple([0 if same else gap * n for n, same in zip(steps, repeats, strict=True)])
        offset = 0 if layout is Layout.CONTIGUOUS else 1
        memory = np.full(span(array.shape, strides) + 2 * offset, _FILLER).astype(array.dtype)
        if array.dtype == bool:
            memory[::3] = False
        operand = cls(memory, array.shape, strides, offset)
        operand.view(memory)[...] = array
        return operand

    @property
    def is_expanded(self) -> bool:
        return any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True))

    def view(self, memory: Array) -> Array:
        """The operand's elements in a copy of its memory, which may have another dtype."""
        steps = [stride * memory.itemsize for stride in self.strides]
        if 0 in self.shape:
            return np.empty(self.shape, memory.dtype)
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * memory.itemsize, steps)

    def upload(self, device: devices.device) -> tuple[Tensor, Tensor]:
        """The tensor, and the whole of its memory."""
        whole = host.from_array(self.memory, device)
        return whole.as_strided(self.shape, self.strides, self.offset), whole


def download(tensor: Tensor) -> Array:
    return host.to_array(tensor).copy()


def is_float(array: Array) -> bool:
    return bool(array.dtype.kind not in "biu")  # bfloat16 is of a kind of its own


def widened(array: Array) -> Array:
    """A copy, in which floats are float64, and complex numbers complex128."""
    if array.dtype.kind == "c":
        return array.astype(np.complex128)
    return array.astype(np.float64 if is_float(array) else array.dtype)


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Change each instance of ``kind`` in nested arguments."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([substitute(item, kind, change) for item in value])
    if isinstance(value, dict):
        return {name: substitute(item, kind, change) for name, item in value.items()}
    return value


def instances(value: Any, kind: type) -> list[Any]:
    """The instances of ``kind`` in nested arguments, in order."""
    found: list[Any] = []
    substitute(value, kind, found.append)
    return found
