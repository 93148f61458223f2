"""The named tuples that operators with several results return."""

from __future__ import annotations

import operator
from typing import Any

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


class _Named(tuple[Any, ...]):
    """Made from one sequence, as a tuple is."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __repr__(self) -> str:
        fields = ",\n".join(
            f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True)
        )
        return f"torch.return_types.{type(self).__name__}(\n{fields})"


def _named(name: str, fields: tuple[str, ...] = ("values", "indices")) -> type[Any]:
    getters = {field: property(operator.itemgetter(slot)) for slot, field in enumerate(fields)}
    members = {"__slots__": (), "__module__": __name__, "_fields": fields, **getters}
    return type(name, (_Named,), members)


aminmax = _named("aminmax", ("min", "max"))
cummax = _named("cummax")
cummin = _named("cummin")
frexp = _named("frexp", ("mantissa", "exponent"))
histogram = _named("histogram", ("hist", "bin_edges"))
histogramdd = _named("histogramdd", ("hist", "bin_edges"))
kthvalue = _named("kthvalue")
max = _named("max")
median = _named("median")
min = _named("min")
mode = _named("mode")
nanmedian = _named("nanmedian")
sort = _named("sort")
topk = _named("topk")
