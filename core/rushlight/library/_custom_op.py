"""Making an operator from an annotated Python function."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from rushlight.dispatch.operator import Unique, find
from rushlight.library import _library
from rushlight.library._kernels import Function
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.tensor import Tensor

Names = str | Iterable[str]

_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    dtype: "ScalarType",
    device: "Device",
}


def _spell(annotation: Any, alias: str = "") -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        rest = [part for part in parts if part is not type(None)]
        suffix = "?" * (len(rest) < len(parts))
        if set(rest) in ({int, float}, {int, float, bool}):
            return "Scalar" + suffix
        if len(rest) == 1:
            return _spell(rest[0], alias) + suffix
    if origin in (list, collections.abc.Sequence) and len(parts) == 1:
        return _spell(parts[0], alias) + "[]"
    if annotation not in _TYPES or (alias and annotation is not Tensor):
        raise ValueError(
            f"{'a mutated' if alias else 'an'} argument or result cannot be {annotation}"
        )
    return _TYPES[annotation] + alias


def _spell_default(value: Any) -> str:
    if isinstance(value, dtype):
        return value._name
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(_spell_default, value))}]"
    return repr(str(value) if isinstance(value, device) else value)


def infer_schema(
    prototype_function: Function,
    /,
    *,
    mutates_args: Names,
    op_name: str | None = None,
) -> str:
    """The schema of an annotated function. ``mutates_args`` may be "unknown", for all tensors."""
    signature, name = inspect.signature(prototype_function), prototype_function.__name__
    hints = typing.get_type_hints(prototype_function, localns={"Tensor": Tensor})
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(f"{name}: mutates_args must be a list of names, or 'unknown'")
    mutated = set() if mutates_args == "unknown" else set(mutates_args)
    if unknown := mutated - set(signature.parameters):
        raise ValueError(f"{name}: mutates_args has {sorted(unknown)}, which are not parameters")
    if bare := [each for each in (*signature.parameters, "return") if each not in hints]:
        raise ValueError(f"{name}: {', '.join(bare)} must be annotated, or a schema be given")
    spelled: list[str] = []
    try:
        for index, (each, parameter) in enumerate(signature.parameters.items()):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ValueError(f"an operator cannot take {parameter}")
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in spelled:
                spelled.append("*")
            writes = each in mutated or (
                mutates_args == "unknown" and "Tensor" in _spell(hints[each])
            )
            default = (
                ""
                if parameter.default is parameter.empty
                else f"={_spell_default(parameter.default)}"
            )
            spelled.append(f"{_spell(hints[each], f'(a{index}!)' * writes)} {each}{default}")
        returned = hints["return"]
        if returned is type(None) or typing.get_origin(returned) is tuple:
            result = f"({', '.join(map(_spell, typing.get_args(returned)))})"
        else:
            result = _spell(returned)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return f"{op_name or ''}({', '.join(spelled)}) -> {result}"


_libraries: dict[str, _library.Library] = {}


class CustomOpDef(Unique):
    """What ``custom_op`` returns. Calling it dispatches, as ``ops.<namespace>.<name>`` does."""

    def __init__(self, name: str, schema: str, function: Function) -> None:
        library = _library._library_for(name, None, "FRAGMENT")
        if name in _libraries:  # defined again, as when a notebook's cell is run twice
            _libraries.pop(name)._destroy()
        library.define(name + schema)
        self._library = _libraries[name] = library
        self._operator = find(name)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._operator(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._operator.schema})>"

    def register_kernel(self, device_types: Names | None, fn: Function | None = None, /) -> Any:
        """See ``library.register_kernel``."""
        return _library.register_kernel(self, device_types, fn, lib=self._library)

    def register_fake(self, fn: Function, /) -> Any:
        """See ``library.register_fake``."""
        return _library.register_fake(self, fn, lib=self._library)

    def register_vmap(self, func: Function | None = None, /) -> Any:
        """See ``library.register_vmap``."""
        return _library.register_vmap(self, func, lib=self._library)

    def register_autograd(
        self, backward: Function, /, *, setup_context: Function | None = None
    ) -> None:
        """See ``library.register_autograd``."""
        _library.register_autograd(self, backward, setup_context=setup_context, lib=self._library)


@typing.overload
def custom_op(
    name: str,
    fn: None = None,
    /,
    *,
    mutates_args: Names,
    device_types: Names | None = None,
    schema: str | None = None,
) -> Callable[[Function], CustomOpDef]: ...
@typing.overload
def custom_op(
    name: str,
    fn: Function,
    /,
    *,
    mutates_args: Names,
    device_types: Names | None = None,
    schema: str | None = None,
) -> CustomOpDef: ...
def custom_op(
    name: str,
    fn: Function | None = None,
    /,
    *,
    mutates_args: Names,
    device_types: Names | None = None,
    schema: str | None = None,
) -> Any:
    """Make a function the operator ``"namespace::name"``, and its kernel on ``device_types``.

    The function is opaque to autograd. It must write only to the arguments in ``mutates_args``, and
    must not return an input or a view of one.
    """

    def decorate(function: Function) -> CustomOpDef:
        definition = CustomOpDef(
            name, schema or infer_schema(function, mutates_args=mutates_args), function
        )
        parsed = definition._operator.schema
        written = {parsed.arguments[position].name for position in parsed.written}
        if schema and mutates_args != "unknown" and written != set(mutates_args):
            _libraries.pop(name)._destroy()
            raise ValueError(
                f"{name}: the schema writes to {sorted(written)}, not to {mutates_args}"
            )
        definition.register_kernel(device_types, function)
        if not parsed.returns:
            definition.register_fake(lambda *args, **kwargs: None)
        return definition

    return decorate if fn is None else decorate(fn)
