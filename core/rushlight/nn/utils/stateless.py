"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rushlight.nn.modules.module import Module
from rushlight.tensors.tensor import Tensor

__all__ = ["functional_call"]

_ABSENT = object()


def _own_tensors(module: Module) -> dict[str, Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict([*parameters, *module.named_buffers(remove_duplicate=False)])


def _with_ties(module: Module, given: dict[str, Any]) -> dict[str, Any]:
    """The given tensors, each under every path of the one that it replaces."""
    ties, result = defaultdict(list), dict(given)
    for path, tensor in _own_tensors(module).items():
        ties[id(tensor)].append(path)
    for paths in ties.values():
        values = [given[path] for path in paths if path in given]
        if any(value is not values[0] for value in values):
            raise ValueError(
                f"functional_call: {' and '.join(paths)} are tied, but were given different "
                "tensors; give one, or pass tie_weights=False"
            )
        result |= dict.fromkeys(paths, values[0]) if values else {}
    return result


def _check_keys(module: Module, given: dict[str, Any]) -> None:
    own = _own_tensors(module).keys()
    problems = {"Missing": own - given.keys(), "Unexpected": given.keys() - own}
    if lines := [f"{kind} key(s): {sorted(keys)}" for kind, keys in problems.items() if keys]:
        raise RuntimeError("\n  ".join(["functional_call: the tensors do not fit:", *lines]))


def _swap(owner: Module, name: str, value: Any) -> Any:
    """Put a value under a name, whatever kind of tensor belongs there, and return the old one."""
    table: Any
    for table in (owner._parameters, owner._buffers):
        if name in table:
            old, table[name] = table[name], value
            return old
    old = getattr(owner, name, _ABSENT)
    if not (old is _ABSENT or old is None or isinstance(old, Tensor)):
        raise TypeError(f"functional_call: {name!r} is a {type(old).__name__}, and not a tensor")
    if value is _ABSENT:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, value)  # even a Parameter must not be registered
    return old


@contextlib.contextmanager
def _reparametrize_module(
    module: Module,
    parameters_and_buffers: dict[str, Any],
    tie_weights: bool = False,
    strict: bool = False,
) -> Iterator[None]:
    given = parameters_and_buffers
    tensors = _with_ties(module, given) if tie_weights else dict(given)
    if strict:
        _check_keys(module, tensors)

    def restore(path: str, owner: Module, name: str, old: Any) -> None:
        last = _swap(owner, name, old)
        if path in given:  # the forward may have assigned to a buffer
            given[path] = last

    with contextlib.ExitStack() as undo:
        seen = set()
        for path, tensor in tensors.items():
            if not (tensor is None or isinstance(tensor, Tensor)):
                raise TypeError(f"functional_call: {path} is given a {type(tensor).__name__}")
            parent, _, name = path.rpartition(".")
            owner = module.get_submodule(parent)
            old = _swap(owner, name, tensor)
            if (id(owner), name) not in seen:  # a shared submodule is met under several paths
                seen.add((id(owner), name))
                undo.callback(restore, path, owner, name, old)
        yield


def _functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Any],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    if not isinstance(args, tuple):
        args = () if args is None else (args,)
    with _reparametrize_module(module, parameters_and_buffers, tie_weights, strict):
        return module(*args, **(kwargs or {}))


def functional_call(
    module: Module, parameters_and_buffers: dict[str, Any], *args: Any, **kwargs: Any
) -> Any:
    """The older name of ``func.functional_call``."""
    warnings.warn("this is now func.functional_call", FutureWarning, stacklevel=2)
    return _functional_call(module, parameters_and_buffers, *args, **kwargs)
