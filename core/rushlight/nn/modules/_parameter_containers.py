"""Modules that hold parameters, in order or by name."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any, NoReturn, Self

from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor


class _Holder(Module):
    """Keeps each item as an attribute, where parametrizations and pruning can replace it."""

    def _put(self, name: str, value: Any) -> None:
        is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        setattr(self, name, Parameter(value) if is_plain else value)

    def _listing(self, items: Iterable[tuple[Any, Any]], kind_of: Any) -> str:
        lines = []
        for key, value in items:
            text = f"Object of type: {type(value).__name__}"
            if isinstance(value, Tensor):
                role = "Parameter" if isinstance(value, Parameter) else "Tensor"
                where = "" if value.is_cpu or value.is_meta else f" ({value.device})"
                size = "x".join(map(str, value.size()))
                text = f"{role} containing: [{kind_of(value)} of size {size}{where}]"
            lines.append(f"  ({key}): {text}")
        return "\n".join(lines)

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"a {type(self).__name__} only holds parameters, and cannot be called")


class ParameterList(_Holder):
    """A list whose tensors become parameters. It may hold other values too."""

    __module__ = "rushlight.nn.modules.container"

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def _get_abs_string_index(self, idx: int) -> str:
        if not -len(self) <= (index := operator.index(idx)) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} parameters")
        return str(index % len(self))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)().extend(self[index] for index in range(len(self))[idx])
        return getattr(self, self._get_abs_string_index(idx))

    def __setitem__(self, idx: int, param: Any) -> None:
        self._put(self._get_abs_string_index(idx), param)

    def __iadd__(self, parameters: Iterable[Any]) -> Self:
        return self.extend(parameters)

    def append(self, value: Any) -> Self:
        """Add a value at the end."""
        self._put(str(self._size), value)
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Add several values at the end."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected a list of tensors, and not a single one")
        for value in list(values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return self._listing(enumerate(self), operator.attrgetter("dtype"))


class ParameterDict(_Holder):
    """A dictionary whose tensors become parameters. It may hold other values too."""

    __module__ = "rushlight.nn.modules.container"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ParameterDict: a key must be a string, got {type(key).__name__}")
        self._put(key, value)
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __or__(self, other: ParameterDict) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: ParameterDict) -> ParameterDict:
        result = other.copy()
        result.update(self)
        return result

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((key, self[key]) for key in self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        """Remove and return a value."""
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last key and its value."""
        if not self._keys:
            raise KeyError("popitem: the ParameterDict is empty")
        key = next(reversed(self))
        return key, self.pop(key)

    def clear(self) -> None:
        while self._keys:
            self.popitem()

    def copy(self) -> ParameterDict:
        """Another dictionary of the same parameters."""
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict((key, default) for key in keys)

    def update(self, parameters: Any) -> None:
        """Add or replace values. A mapping other than an OrderedDict is sorted by key."""
        given = dict(parameters)
        is_sorted = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key in sorted(given) if is_sorted else given:
            self[key] = given[key]

    def extra_repr(self) -> str:
        return self._listing(self.items(), operator.methodcaller("type"))
