"""The named tuples that operators with several results return."""

from __future__ import annotations

from typing import Any

__all__ = ["max", "min", "sort", "topk"]


class _ValuesAndIndices(tuple[Any, ...]):
    """Made from one sequence, as a tuple is."""

    __slots__ = ()
    _fields = ("values", "indices")

    @property
    def values(self) -> Any:
        return self[0]

    @property
    def indices(self) -> Any:
        return self[1]

    def __repr__(self) -> str:
        fields = ",\n".join(
            f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True)
        )
        return f"torch.return_types.{type(self).__name__}(\n{fields})"


max, min, sort, topk = (
    type(name, (_ValuesAndIndices,), {"__slots__": (), "__module__": __name__}) for name in __all__
)
