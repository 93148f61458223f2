"""The importer of the modules that ``_names`` lists, which have no file of their own."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "rushlight."


def table() -> dict[str, dict[str, Any]]:
    """The members of each such module, by its name below ``rushlight``."""
    modules: dict[str, dict[str, Any]] = importlib.import_module(f"{__package__}._names").MODULES
    return modules


def submodule(parent: str, name: str) -> ModuleType:
    """A package's ``__getattr__``, for a listed module in it that has not been imported yet."""
    if not name.startswith("__") and f"{parent}.{name}".removeprefix(_PREFIX) in table():
        return importlib.import_module(f"{parent}.{name}")
    reason = importlib.import_module(f"{__package__}._names").REASONS.get(name)
    why = f": {reason}" if reason else ""
    raise AttributeError(f"module {parent!r} has no attribute {name!r}{why}")


class _Importer:
    """It comes last, so that a real module of the same name always wins."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in table():
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            table()[module.__name__.removeprefix(_PREFIX)],
            __doc__="Names that libraries import. Each answers truthfully, or raises when used.",
            __getattr__=lambda name: submodule(module.__name__, name),
        )


sys.meta_path.append(_Importer())
