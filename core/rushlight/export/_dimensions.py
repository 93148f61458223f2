"""``dynamic_shapes``: the sizes that an exported program is to accept."""

from __future__ import annotations

import copy
import enum
import operator
from typing import Any

from rushlight.export._numbers import Number
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves

_WHY = "by dynamic_shapes"


class _Hint(enum.Enum):
    AUTO, DYNAMIC, STATIC = range(3)


class Dim:
    """A size that may vary from ``min`` to ``max``. The dimensions that share one must be equal.

    ``2 * dim + 1`` is a size that follows it. ``Dim.AUTO`` and ``Dim.DYNAMIC`` set no bounds.
    """

    AUTO, DYNAMIC, STATIC = _Hint

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not name.isidentifier() or (max is not None and max <= (min or 0)):
            raise ValueError(f"Dim: needs an identifier and min < max, got {name!r}, {min}, {max}")
        self.__name__, self.min, self.max = name, min or 0, max
        self._scale, self._shift = 1, 0

    def _derived(self, scale: int, shift: int) -> Dim:
        if type(scale) is not int or type(shift) is not int or scale < 1:
            raise NotImplementedError(
                "a Dim can only be shifted by an int, or scaled by one above 0"
            )
        derived = copy.copy(self)
        derived._scale, derived._shift = self._scale * scale, self._shift * scale + shift
        return derived

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r}, min={self.min}, max={self.max})"


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A ``Dim`` for each name."""
    return tuple([Dim(name, min=min, max=max) for name in names])


def _require(size: Number, relation: Any, other: Any) -> None:
    outcome = size.apply(relation, size, other)
    if not outcome.value:
        raise ValueError(
            f"export: the example does not fit dynamic_shapes: {outcome.text} is false"
        )
    outcome.pin(_WHY)


def _constrain(size: Any, wanted: Any, named: dict[str, Number]) -> None:
    if wanted is None or wanted is Dim.STATIC:
        size.pin(_WHY)
    elif isinstance(wanted, int):
        _require(size, operator.eq, wanted)
    elif isinstance(wanted, Dim):
        if (wanted._scale, wanted._shift) != (1, 0):
            _require((size - wanted._shift) % wanted._scale, operator.eq, 0)
            size = (size - wanted._shift) // wanted._scale
        if (first := named.setdefault(wanted.__name__, size)) is not size:
            _require(size, operator.eq, first)
        for relation, bound in ((operator.ge, wanted.min), (operator.le, wanted.max)):
            if bound:
                _require(size, relation, bound)
    elif not isinstance(wanted, _Hint):
        raise TypeError(f"export: dynamic_shapes must give a Dim, an int or None, got {wanted!r}")


def constrain(value: Any, wanted: Any, named: dict[str, Number]) -> None:
    """Within a trace, add the guards that ``wanted``, of the same structure, asks of a value."""
    if isinstance(value, Tensor):
        sizes = value.shape
        if not isinstance(wanted, dict):
            wanted = [None] * len(sizes) if wanted is None else wanted
            is_whole = isinstance(wanted, (tuple, list)) and len(wanted) == len(sizes)
            wanted = dict(enumerate(wanted)) if is_whole else {len(sizes): None}
        if any(dim not in range(-len(sizes), len(sizes)) for dim in wanted):
            raise ValueError(
                f"export: dynamic_shapes does not fit a tensor of shape {tuple(sizes)}"
            )
        for dim, size in enumerate(sizes):
            _constrain(size, wanted.get(dim, wanted.get(dim - len(sizes))), named)
    elif wanted is None:
        for leaf in tree_leaves(value):
            if isinstance(leaf, Tensor):
                constrain(leaf, None, named)
    elif isinstance(value, dict) and isinstance(wanted, dict) and wanted.keys() <= value.keys():
        for key, item in value.items():
            constrain(item, wanted.get(key), named)
    elif isinstance(value, (dict, tuple, list)) and isinstance(wanted, (tuple, list)):
        if len(value) != len(wanted):
            raise ValueError(f"export: dynamic_shapes has {len(wanted)} entries for {len(value)}")
        items = value.values() if isinstance(value, dict) else value
        for item, each in zip(items, wanted, strict=True):
            constrain(item, each, named)
    else:
        has = f"the keys {list(value)}" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise ValueError(f"export: dynamic_shapes gives {wanted!r} for {has}")
