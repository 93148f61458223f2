"""The named tuples that operators with several results return."""

from __future__ import annotations

import inspect
import operator
from typing import Any

from rushlight.tensors.tensor import Tensor

__all__ = [
    "aminmax",
    "cummax",
    "cummin",
    "frexp",
    "histogram",
    "histogramdd",
    "kthvalue",
    "max",
    "median",
    "min",
    "mode",
    "nanmedian",
    "sort",
    "topk",
]


class _Named(tuple[Tensor | Any, ...]):
    """Made from one sequence, as a tuple is. A subclass's annotations are its fields."""

    _fields: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        if fields := tuple(inspect.get_annotations(cls)):
            cls._fields = fields
            for slot, field in enumerate(fields):
                setattr(cls, field, property(operator.itemgetter(slot)))

    def __repr__(self) -> str:
        fields = ",\n".join(
            f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True)
        )
        return f"torch.return_types.{type(self).__name__}(\n{fields})"


class _ValuesAndIndices(_Named):
    values: Tensor
    indices: Tensor


class aminmax(_Named):
    min: Tensor
    max: Tensor


class frexp(_Named):
    mantissa: Tensor
    exponent: Tensor


class histogram(_Named):
    hist: Tensor
    bin_edges: Tensor


class histogramdd(_Named):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


class cummax(_ValuesAndIndices): ...


class cummin(_ValuesAndIndices): ...


class kthvalue(_ValuesAndIndices): ...


class max(_ValuesAndIndices): ...


class median(_ValuesAndIndices): ...


class min(_ValuesAndIndices): ...


class mode(_ValuesAndIndices): ...


class nanmedian(_ValuesAndIndices): ...


class sort(_ValuesAndIndices): ...


class topk(_ValuesAndIndices): ...
