"""Where a view lies in the memory of its source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, assemble

#: A view's shape and strides, and how far it starts from its source.
Layout = tuple[Shape, Shape, int]
_RECENT = 256


class Placement:
    """The views that one rule makes of tensors with one description.

    Given the arguments, their place is ``fixed``. Without them, the ``recent`` places are kept: an
    index is not in a plan's key, or a loop over rows would make a plan for each.
    """

    __slots__ = ("_keys", "_rule", "fixed", "recent")

    def __init__(
        self, rule: Callable[..., Layout], keys: frozenset[Any], args: tuple[Any, ...] | None
    ) -> None:
        self._rule, self._keys = rule, keys
        self.recent: dict[tuple[Any, ...], tuple[TensorImpl, int]] = {}
        self.fixed = None if args is None else self._locate(*args)

    def _locate(self, source: Tensor, *rest: Any) -> tuple[TensorImpl, int]:
        (shape, strides, skip), impl = self._rule(source, *rest), source._impl
        return TensorImpl.of(shape, strides, impl.dtype, impl.device, self._keys), skip

    def find(self, source: Tensor, rest: tuple[Any, ...]) -> tuple[TensorImpl, int]:
        """A place that is not among the recent ones."""
        if len(self.recent) >= _RECENT:
            self.recent.clear()
        found = self.recent[rest] = self._locate(source, *rest)
        return found

    def view(self, source: Tensor, *rest: Any) -> Tensor:
        impl, skip = self.fixed or self.recent.get(rest) or self.find(source, rest)
        return assemble(impl, source._storage, source._offset + skip, source._counter)
