"""Replacing a module's tensor with a function of stored ones, computed whenever it is read."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

import rushlight
from rushlight.nn.modules.container import ModuleDict, ModuleList
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

_Module = TypeVar("_Module", bound=Module)
_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrize.cached", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within this, each parametrized tensor is computed only the first time that it is read."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


class ParametrizationList(ModuleList):
    """The functions that compute one tensor, and the tensors that the first of them is given.

    Those are ``original``, or else ``original0`` and so on, if ``right_inverse`` gives several.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not len(modules):
            raise ValueError("a ParametrizationList needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        stored: Any = before
        for module in reversed(list(self)):
            stored = _inverse_or_same(module, stored)
        self.is_tensor = isinstance(stored, Tensor)
        parts = _parts(stored)
        self.ntensors = len(parts)
        if self.is_tensor:
            _check_like("right_inverse", stored, before, "dtype", "device")
        if not unsafe:  # before the original is touched, so that a refusal leaves it as it was
            with rushlight.no_grad():
                _check_like("a parametrization", self._compute(parts), before, "dtype", "shape")
        if self.is_tensor:
            _store(original, stored)
            _register(self, "original", original)
            return
        for name, part in zip(self._names(), parts, strict=True):
            leaf = Parameter(part, False) if isinstance(original, Parameter) else part.detach()
            _register(self, name, leaf.requires_grad_(original.requires_grad))

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _compute(self, originals: Sequence[Tensor]) -> Tensor:
        first, *rest = self
        value: Tensor = first(*originals)
        for module in rest:
            value = module(value)
        return value

    def forward(self) -> Tensor:
        return self._compute([getattr(self, name) for name in self._names()])

    @rushlight.no_grad()
    def right_inverse(self, value: Tensor) -> None:
        """Store the originals from which ``value`` would be computed."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"cannot assign: {type(module).__name__} has no right_inverse")
            value = module.right_inverse(value)
        parts, originals = _parts(value), [getattr(self, name) for name in self._names()]
        if len(parts) != len(originals):
            raise ValueError(f"right_inverse gave {len(parts)} tensors for {len(originals)}")
        for original, part in zip(originals, parts, strict=True):
            _check_like("right_inverse", part, original, "dtype")
        for original, part in zip(originals, parts, strict=True):
            _store(original, part)


@rushlight.no_grad()
def _inverse_or_same(module: Module, value: Any) -> Any:
    with contextlib.suppress(NotImplementedError):
        if hasattr(module, "right_inverse"):
            return module.right_inverse(value)
    return value


def _parts(value: Any) -> Sequence[Tensor]:
    parts = value if isinstance(value, Sequence) else [value]
    if others := [type(part).__name__ for part in parts if not isinstance(part, Tensor)]:
        raise ValueError(f"right_inverse must give a tensor or several, got {others[0]}")
    return parts


def _check_like(source: str, value: Any, original: Tensor, *attributes: str) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{source} must give a tensor, got {type(value).__name__}")
    for name in attributes:
        if (have := getattr(value, name)) != (want := getattr(original, name)):
            raise ValueError(f"{source} must keep the {name} {want}, but gave {have}")


def _store(original: Tensor, value: Tensor) -> None:
    """The original stays the same object, so that an optimizer which has it still works."""
    original.data = value
    if not original.is_inference():
        original._counter[0] += 1  # a graph that saved the old value must not use the new


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _read(name: str, module: Module) -> Tensor:
    functions, cache = module.parametrizations[name], _cache.get()
    cache = {} if cache is None else cache
    if functions not in cache:
        cache[functions] = functions()
    return cache[functions]


def _write(name: str, module: Module, value: Tensor) -> None:
    module.parametrizations[name].right_inverse(value)


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError("a parametrized module cannot be pickled whole; save its state_dict")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    result = memo[id(module)] = type(module).__new__(type(module))
    state = type_before_parametrizations(module).__getstate__(module)
    result.__setstate__(copy.deepcopy(state, memo))
    return result


def _update_class(module: Module, base: type[Module]) -> None:
    """Give the module a subclass of ``base`` with a property for each parametrized tensor.

    It is a new class each time, since copies of the module share the old one.
    """
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = base
        return
    members: dict[str, Any] = {
        name: property(functools.partial(_read, name), functools.partial(_write, name))
        for name in module.parametrizations
    }
    members["__getstate__"] = _refuse_pickling
    members["__deepcopy__"] = getattr(base, "__deepcopy__", _deep_copy)
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members)


def register_parametrization(
    module: _Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Module:
    """Make a parameter or a buffer read as ``parametrization`` of what it was.

    If that has a ``right_inverse``, the tensor keeps its value as far as it can, and may be
    assigned to. Unless ``unsafe``, the function is run once to check that it keeps shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            after = parametrization(before)
            _check_like("a parametrization", after, before, "dtype", "shape")
            inverse = _inverse_or_same(parametrization, after)
            _check_like("right_inverse", inverse, before, "dtype", "shape")
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    functions = ParametrizationList([parametrization], original, unsafe)
    base = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    delattr(module, tensor_name)
    _update_class(module, base)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is parametrized, or else whether any is."""
    table = getattr(module, "parametrizations", None)
    if not isinstance(table, ModuleDict):
        return False
    return bool(table) if tensor_name is None else tensor_name in table


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that the module had, and would have again without its parametrizations."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(
    module: _Module, tensor_name: str, leave_parametrized: bool = True
) -> _Module:
    """Make the tensor an ordinary one again, with its present value or else its stored one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name!r} of {type(module).__name__} is not parametrized")
    functions, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if not (leave_parametrized or functions.is_tensor):
        raise ValueError(f"{tensor_name!r} has several originals, so it needs leave_parametrized")
    originals = [getattr(functions, name) for name in functions._names()]
    tensor = originals[0]
    if leave_parametrized:
        with rushlight.no_grad():
            value = getattr(module, tensor_name)
        if functions.is_tensor:
            _store(tensor, value)
        elif isinstance(tensor, Parameter):
            tensor = Parameter(value, any(each.requires_grad for each in originals))
        else:
            tensor = value
    del module.parametrizations[tensor_name]
    _update_class(module, base)
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _Module, tensor_name: str | None = None
) -> _Module:
    """Have another module share the functions and the originals of one tensor, or of all."""
    if not is_parametrized(from_module):
        return to_module
    for name in from_module.parametrizations if tensor_name is None else [tensor_name]:
        source = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for function in source:
            register_parametrization(to_module, name, function, unsafe=source.unsafe)
        for original in source._names():
            setattr(to_module.parametrizations[name], original, getattr(source, original))
    return to_module
