"""The module that ``compile`` returns for a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight.nn.modules.module import Module


class OptimizedModule(Module):
    """Stands for ``_orig_mod``, whose name is therefore in front of every key of the state."""

    _orig_mod: Module

    def __init__(self, module: Module, compiled: Callable[..., Any]) -> None:
        """``compiled`` calls the module that is its first argument."""
        super().__init__()
        self.add_module("_orig_mod", module)
        vars(self).update(training=module.training, _compiled=compiled)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._orig_mod, *args, **kwargs)

    def _inner(self, name: str) -> Module | None:
        """The module, if the attribute is its own and not this wrapper's."""
        is_own = name == "_orig_mod" or name in vars(self) or hasattr(type(self), name)
        return None if is_own else vars(self).get("_modules", {}).get("_orig_mod")

    def __getattr__(self, name: str) -> Any:
        inner = self._inner(name)
        return super().__getattr__(name) if inner is None else getattr(inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if (inner := self._inner(name)) is None:
            super().__setattr__(name, value)
        else:
            setattr(inner, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A copy is compiled anew, with the same options."""
        return _recompiled, (self._orig_mod, self._compiled._compile_options)


def _recompiled(module: Module, options: dict[str, Any]) -> Any:
    """Pickles name this function, so it must stay here."""
    return rushlight.compile(module, **options)
