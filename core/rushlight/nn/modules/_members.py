"""The dictionary behind a module's ``_parameters``, ``_buffers`` and ``_modules``."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

_Value = TypeVar("_Value")


class Members(dict[str, _Value]):
    """A dictionary that repeats its entries in its owner's ``__dict__``.

    Python then finds ``layer.weight`` at once. To reach ``__getattr__`` it must first build an
    AttributeError, which costs about a microsecond. Libraries write to these dictionaries directly,
    so it is the dictionary that keeps the copies in step, and not ``Module.__setattr__``.

    The copies are only a short cut: ``Module.__getattr__`` finds any entry that has none.
    """

    __slots__ = ("_owner", "_table")
    _owner: weakref.ref[object]  # a cycle would keep a dropped model's memory in use
    _table: str

    @classmethod
    def install(cls, owner: object, table: str, entries: Any = ()) -> None:
        """Make one the owner's attribute ``table``, in place of any that it has."""
        drop_copies(vars(owner), table)
        self = vars(owner)[table] = cls()
        self._owner, self._table = weakref.ref(owner), table
        self.update(entries)

    def _attributes(self) -> dict[str, Any]:
        """The owner's ``__dict__``, or a spare one if the owner is gone or has replaced this."""
        attributes = getattr(self._owner(), "__dict__", {})
        return attributes if attributes.get(self._table) is self else {}

    def _withdraw(self, name: str) -> None:
        attributes = self._attributes()
        if name in self and attributes.get(name, self) is self[name]:
            del attributes[name]

    def __setitem__(self, name: str, value: _Value) -> None:
        self._withdraw(name)
        super().__setitem__(name, value)
        if not hasattr(type(self._owner()), name):  # ordinary attributes come first
            self._attributes().setdefault(name, value)

    def __delitem__(self, name: str) -> None:
        self._withdraw(name)
        super().__delitem__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no owner, so it is a plain dictionary."""
        return dict, (), None, None, iter(self.items())

    # The other ways to change a dict do not go through the two above unless they are made to.

    def update(self, entries: Any = (), /, **more: _Value) -> None:
        for name, value in dict(entries, **more).items():
            self[name] = value

    def __ior__(self, entries: Any) -> Self:  # type: ignore[override, misc]
        self.update(entries)
        return self

    def setdefault(self, name: str, default: Any = None, /) -> _Value:
        if name not in self:
            self[name] = default
        return self[name]

    def pop(self, name: str, /, *default: Any) -> Any:
        self._withdraw(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, _Value]:
        self._withdraw(next(reversed(self), ""))
        return super().popitem()

    def clear(self) -> None:
        for name in list(self):
            del self[name]


def drop_copies(attributes: dict[str, Any], *tables: str) -> None:
    """Take the copies of those dictionaries' entries out of a module's ``__dict__``."""
    for table in tables:
        for name, value in attributes.get(table, {}).items():
            if name in attributes and attributes[name] is value:
                del attributes[name]


def distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The pairs whose member is not None and has not come before."""
    seen: dict[int, object] = {id(None): None}  # holding the members keeps their ids their own
    for name, member in named:
        if id(member) not in seen:
            seen[id(member)] = member
            yield name, member
