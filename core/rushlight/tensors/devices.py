"""The name of a device, and the one that new tensors go to by default."""

from __future__ import annotations

import importlib
import re
import threading
from typing import Self

_NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::(0|[1-9][0-9]*))?")
_known: dict[tuple[str, int | None], device] = {}


class device:
    """A device type with an optional index: ``device("cpu")``, ``device("cuda", 1)``.

    Naming a device loads nothing. As a context manager it is this thread's default device.
    """

    __slots__ = ("_index", "_type")
    __module__ = "rushlight"
    _index: int | None
    _type: str

    def __new__(cls, type: str | device | int, index: int | None = None) -> device:
        if isinstance(type, device) and index is None:
            return type
        if type.__class__ is int and index is None:  # one of the accelerator's
            return device(importlib.import_module("rushlight.accelerator._choice").required(), type)
        if not isinstance(type, str) or not (index is None or isinstance(index, int)):
            raise TypeError(f"device: expected a name such as 'cpu' or 'cuda:0', got {type!r}")
        if (match := _NAME.fullmatch(type)) is None:
            raise RuntimeError(f"device: {type!r} is not a name such as 'cpu' or 'cuda:0'")
        if match[2] is not None:
            if index is not None:
                raise RuntimeError(f"device: {type!r} has an index already, and {index} was given")
            index = int(match[2])
        if index is not None and index < 0:
            raise RuntimeError(f"device: the index must not be negative, got {index}")
        self = object.__new__(cls)
        self._type, self._index = match[1], index
        # One object for each device makes equality an identity test.
        return _known.setdefault((self._type, index), self)

    @property
    def type(self) -> str:
        return self._type

    @property
    def index(self) -> int | None:
        return self._index

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        index = "" if self._index is None else f", index={self._index}"
        return f"device(type={self._type!r}{index})"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)

    def __enter__(self) -> Self:
        defaults.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        defaults.stack.pop()


CPU = device("cpu")


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.stack = [CPU]


defaults = _Defaults()


def get_default_device() -> device:
    """The device that factories use in this thread when none is named."""
    return defaults.stack[-1]


def set_default_device(name: str | device | None) -> None:
    """Choose this thread's default device; ``None`` restores the CPU."""
    defaults.stack[0] = CPU if name is None else device(name)
