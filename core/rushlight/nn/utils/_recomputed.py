"""Forward pre-hooks that compute one of a module's tensors: the way before ``parametrize``."""

from __future__ import annotations

from typing import Any

from rushlight.nn.modules.module import Module
from rushlight.nn.utils._norms import weight_of
from rushlight.tensors.tensor import Tensor


def find(module: Module, kind: type, name: str, attribute: str = "name") -> int | None:
    """The id of the hook of that class which computes the tensor ``name``."""
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and getattr(hook, attribute) == name:
            return key
    return None


def parameter_for(module: Module, kind: type, name: str) -> Tensor:
    """The parameter that a new hook is to replace."""
    if find(module, kind, name) is not None:
        raise RuntimeError(f"{name!r} already has a {kind.__name__}")
    weight = weight_of(module, name)
    if name not in module._parameters:
        raise ValueError(f"{name!r} is not a parameter of {type(module).__name__}")
    return weight


def remove(module: Module, kind: type, name: str, attribute: str = "name") -> Any:
    """Have the hook leave a plain parameter behind, take it off the module, and return it."""
    if (key := find(module, kind, name, attribute)) is None:
        raise ValueError(f"{name!r} of {type(module).__name__} has no {kind.__name__} to remove")
    hook: Any = module._forward_pre_hooks[key]
    hook.remove(module)
    return module._forward_pre_hooks.pop(key)
