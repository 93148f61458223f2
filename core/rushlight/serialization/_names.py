"""Between our classes and functions, and the names of PyTorch's that files know them by."""

from __future__ import annotations

import importlib
import pickle
import sys
import types
from typing import Any

import rushlight
from rushlight import _utils, storage
from rushlight.tensors import dtypes, strides

Name = tuple[str, str]  # a module, and a name in it

_NAMED = (type, types.FunctionType, dtypes.dtype, strides.memory_format, rushlight.qscheme)
# Where a thing may be public, when the module that defines it is not.
_FACADES = ("rushlight", "rushlight.nn", "rushlight.nn.functional", "rushlight.special")
_MOVED_MODULES = {"torch._C._nn": "torch.nn.functional", "torch.tensor": "torch._tensor"}
STORAGE_TYPES = {
    (module, kind.__name__): kind
    for kind in storage._TYPES.values()
    for module in ("torch", "torch.cuda")
}
_ELSEWHERE: dict[Name, Any] = {
    ("torch._tensor", "_rebuild_from_type_v2"): _utils._rebuild_from_type_v2,
    ("torch.serialization", "_get_layout"): _utils._get_layout,
    ("torch._C", "_VariableFunctionsClass"): rushlight,  # torch.tanh is saved as its attribute
    ("torch._C", "TensorBase"): rushlight.Tensor,
    ("torch._C", "Generator"): rushlight.Generator,
    **STORAGE_TYPES,
}
_LACKING = {
    "_rebuild_nested_tensor": "a nested tensor; in PyTorch, save its unbind()",
    **dict.fromkeys(
        ("_rebuild_device_tensor_from_cpu_tensor", "_rebuild_device_tensor_from_numpy"),
        "a tensor of a device without storages, such as XLA; in PyTorch, save its cpu()",
    ),
}


def _is_under(module: Any, package: str) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == package


def in_file(thing: Any) -> Name | None:
    """The name that PyTorch has for one of our globals; None for all else."""
    if not isinstance(thing, _NAMED) or not _is_under(thing.__module__, "rushlight"):
        return None
    name = getattr(thing, "__name__", None) or thing._name  # type: ignore[union-attr]
    for module in ("torch._tensor", "torch.serialization", "torch"):
        if _ELSEWHERE.get((module, name)) is thing:
            return module, name
    home = thing.__module__
    if home != _utils.__name__:
        home = home.partition("._")[0]
    is_internal = home.partition(".")[2].partition(".")[0] in (*rushlight._INTERNAL, "ops")
    for module in _FACADES if is_internal else (home, *_FACADES):
        if getattr(sys.modules.get(module), name, None) is thing:
            return "torch" + module.removeprefix("rushlight"), name
    return None


def current(module: str, name: str) -> Name:
    """A name in a file as it would be written today. One that we cannot have is an error."""
    if _is_under(module, "torch") and name in _LACKING:
        raise NotImplementedError(f"load: the checkpoint holds {_LACKING[name]}")
    return _renamed(module, name)


def _renamed(module: str, name: str) -> Name:
    if module == "__builtin__":  # protocol 2 uses the names of Python 2
        return "builtins", name
    return _MOVED_MODULES.get(module, module), name


def is_pytorchs(module: str) -> bool:
    return _is_under(module, "torch")


def find(module: str, name: str) -> Any:
    """Our counterpart of one of PyTorch's globals, in that module or in a package above it."""
    module, name = current(module, name)
    if (module, name) in _ELSEWHERE:
        return _ELSEWHERE[module, name]
    ours = "rushlight" + module.removeprefix("torch")
    while ours:
        try:
            found: Any = importlib.import_module(ours)
            for part in name.split("."):
                found = getattr(found, part)
            return found
        except (ModuleNotFoundError, AttributeError):
            ours = ours.rpartition(".")[0]
            if ours == "rushlight":  # where the same name may well be another thing
                break
    raise pickle.UnpicklingError(
        f"load: the checkpoint needs {module}.{name}, which rushlight does not have"
    )


def in_pickle(file: Any) -> set[str]:
    """The dotted names of the globals that a pickle looks up, found without running it."""
    import pickletools

    names, memo = set(), dict[int, str | None]()
    pushed: list[str | None] = [None, None]  # the last two things, where they are known strings
    for opcode, arg, _ in pickletools.genops(file):
        if opcode.name in ("GLOBAL", "INST"):
            names.add(".".join(_renamed(*str(arg).split(" ", 1))))
        elif opcode.name == "STACK_GLOBAL":
            names.add(".".join(_renamed(*[part or "?" for part in pushed])))
        if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            memo[len(memo) if arg is None else arg] = pushed[1]
        elif opcode.name.endswith("GET"):
            pushed = [pushed[1], memo.get(arg or 0)]
        elif opcode.name != "FRAME":
            pushed = [pushed[1], arg] if "UNICODE" in opcode.name else [None, None]
    return names
