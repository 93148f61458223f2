"""``rushlight.ops``: every operator, by namespace, name and overload."""

from __future__ import annotations

import importlib
from typing import Any, NoReturn

from rushlight.dispatch.operator import Operator, Unique, load_family, operators
from rushlight.dispatch.overrides import overridable
from rushlight.ops._forms import overloaded

NO_CPP_ABI = (
    "it needs PyTorch's C++ ABI, which rushlight does not have. Build the kernel as a plain "
    "shared library and wrap it with library.custom_op, as examples/custom_op_in_c.py does"
)


class LibraryRefused(NotImplementedError, OSError):
    """Also an ``OSError``, on which libraries go on without their extension."""


class Packet(Unique):
    """``ops.aten.add``: callable, with each overload as an attribute."""

    def __init__(self, namespace: str, name: str) -> None:
        self.__name__, self._namespace = name, namespace
        self._refresh()

    def _refresh(self) -> None:
        wanted = self._namespace, self.__name__
        found = [op for op in operators.values() if (op.schema.namespace, op.name) == wanted]
        for gone in vars(self).get("_overloads", ()):
            del vars(self)[gone]
        self._overloads = {op.schema.overload or "default": op for op in found}
        vars(self).update(self._overloads)
        self._call = found[0] if len(found) == 1 else overloaded(self.__name__, found)

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __getattr__(self, overload: str) -> Operator:
        raise AttributeError(f"{self} has no overload {overload!r}; it has {self.overloads()}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _packet, (self._namespace, self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self._namespace}.{self.__name__}"


class Namespace(Unique):
    """``ops.aten``."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Packet:
        load_family(self.__name__, name)
        packet = Packet(self.__name__, name)
        if not packet.overloads():
            raise AttributeError(f"there is no operator {packet}")
        return vars(self).setdefault(name, packet)  # type: ignore[no-any-return]


class Namespaces(Unique):
    """Every operator: ``ops.aten.add`` picks an overload, and ``ops.aten.add.Tensor`` is one."""

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Namespace(name))  # type: ignore[no-any-return]

    def load_library(self, path: str) -> NoReturn:
        raise LibraryRefused(f"ops.load_library cannot load {path}: {NO_CPP_ABI}")


namespaces = Namespaces()


def _record_function_enter(name: str, args: str | None = None) -> Any:
    """``record_function`` as a pair of calls, which a graph can hold."""
    return importlib.import_module("rushlight.profiler").record_function(name, args).__enter__()


@overridable
def _record_function_exit(handle: Any) -> None:
    handle.__exit__(None, None, None)


vars(namespaces.profiler).update(
    _record_function_enter=_record_function_enter, _record_function_exit=_record_function_exit
)


def refresh(op: Operator) -> None:
    """Take note of an operator that was declared or removed after the import."""
    packets = vars(getattr(namespaces, op.schema.namespace))
    if op.name in packets:
        packets[op.name]._refresh()
        if not packets[op.name].overloads():
            del packets[op.name]


def _packet(namespace: str, name: str) -> Packet:
    return getattr(getattr(namespaces, namespace), name)  # type: ignore[no-any-return]


def _packet_of(op: Operator) -> Packet:
    return _packet(op.schema.namespace, op.name)


Operator.overloadpacket = Operator._overloadpacket = property(_packet_of)  # type: ignore[attr-defined]
