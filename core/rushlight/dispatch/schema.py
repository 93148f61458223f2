"""Operator schemas, in the grammar of PyTorch's ``native_functions.yaml``.

An argument's type also says what a plan may assume of it. Tensors are known by their description,
``Scalar``, ``float`` and ``SymInt`` by their type alone, and everything else by value.
"""

from __future__ import annotations

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rushlight.tensors import dtypes, strides
from rushlight.tensors.devices import device
from rushlight.tensors.runtime import resolve
from rushlight.tensors.tensor import Tensor

REQUIRED: Any = object()
NUMBERS: tuple[type, ...] = (bool, int, float, complex)
_INT = frozenset({int})

_SCHEMA = re.compile(r"\s*(?:(\w+)::)?(\w+)(?:\.(\w+))?\s*\((.*)\)\s*->\s*(.*\S)\s*", re.DOTALL)
_ARGUMENT = re.compile(
    r"""(\w+) \s* (\([^)]*\)|!)?                # the type, and what it aliases
    \s* (\??) \s* (?:\[\s*(\d*)\s*\])? \s* (\??)  # optional items, a list, an optional list
    \s* (\b\w+)? \s* (?:=\s*(.+))?              # the name and the default""",
    re.DOTALL | re.VERBOSE,
)
#: What stands between two commas that are outside all quotes and brackets.
_ITEM = re.compile(r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\[[^\]]*\]|\([^)]*\)|[^,])+""")
_DTYPE_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}


class ArgumentError(TypeError):
    """The arguments do not have the types that a schema asks for."""


class Variable:
    """Marks a subclass of int or float whose instances reach operators as the same objects."""

    __slots__ = ()


def instance_of(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


def as_number(value: Any) -> Any:
    """A Python number from one of those, a NumPy scalar or a one-element tensor."""
    if value.__class__ in NUMBERS or isinstance(value, Variable):
        return value
    if isinstance(value, np.generic) or (
        isinstance(value, Tensor) and value._impl.numel == 1 and not value.requires_grad
    ):
        value = value.item()
    for kind in NUMBERS:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError


def _as_real(value: Any) -> Any:
    if isinstance(number := as_number(value), complex):
        raise TypeError
    return number


def _as_int(value: Any) -> int:
    if value.__class__ is bool:
        raise TypeError
    is_kept = isinstance(value, Variable) and isinstance(value, int)
    return value if is_kept else int(operator.index(value))


def _as_bool(value: Any) -> bool:
    return bool(instance_of(bool)(value.item() if isinstance(value, np.bool_) else value))


def as_dtype(value: Any) -> dtypes.dtype:
    if isinstance(value, dtypes.dtype):
        return value
    if value is float:
        return dtypes.float64
    if value is complex:
        return dtypes.complex128
    if value is int or value is bool:
        return dtypes.of_python_type(value)
    raise TypeError(f"expected a dtype, got {value!r}")


#: For each type, the function that puts a value in its one canonical form or raises TypeError.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Tensor": instance_of(Tensor),
    "Scalar": as_number,
    "float": _as_real,
    "int": _as_int,
    "SymInt": _as_int,
    "bool": _as_bool,
    "str": instance_of(str),
    "ScalarType": as_dtype,
    "Device": lambda value: resolve(device(value)),
    "Layout": instance_of(strides.layout),
    "MemoryFormat": instance_of(strides.memory_format),
}
DYNAMIC = frozenset({"Scalar", "float", "SymInt", "Generator"})


class AliasInfo(NamedTuple):
    is_write: bool


@dataclass(frozen=True)
class Argument:
    """A parameter or a result."""

    name: str
    type: str
    alias: str = ""  # such as "a" for a view, and "a!" for a tensor that is written
    optional: bool = False
    is_list: bool = False
    length: int = 0  # of a list that one number may stand for
    default: Any = REQUIRED
    keyword_only: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.type == "Tensor" and not self.is_list

    @property
    def is_written(self) -> bool:
        return "!" in self.alias

    @property
    def alias_info(self) -> AliasInfo | None:
        """``alias`` under PyTorch's name, for the readers of ``op._schema``."""
        return AliasInfo(self.is_written) if self.alias else None

    @property
    def kwarg_only(self) -> bool:
        """``keyword_only`` under PyTorch's name."""
        return self.keyword_only

    def convert(self, value: Any) -> Any:
        """The value in canonical form: the same object if it is in that form already."""
        if value is None and self.optional and not (self.is_list and self.type == "Tensor"):
            return None
        convert = CONVERTERS[self.type]
        if not self.is_list:
            return convert(value)
        if convert is _as_int and value.__class__ is tuple and _INT.issuperset(map(type, value)):
            return value
        if not isinstance(value, (tuple, list)):
            if not self.length:
                raise TypeError
            return (convert(value),) * self.length
        items = tuple([None if x is None and self.optional else convert(x) for x in value])
        same = isinstance(value, tuple) and all(map(operator.is_, items, value))
        return value if same else items

    def describe_type(self) -> str:
        noun = {"Scalar": "number", "SymInt": "int", "ScalarType": "dtype"}.get(
            self.type, self.type
        )
        return f"a sequence of {noun}" if self.is_list else noun


class Schema:
    """A parsed signature. The arguments are parsed on first use, to keep the import short."""

    def __init__(self, text: str) -> None:
        match = _SCHEMA.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} is not a schema such as 'neg(Tensor self) -> Tensor'")
        self.text = text
        self.namespace, self.name, self.overload = match[1] or "aten", match[2], match[3] or ""
        self._arguments, self._returns = match[4], match[5]

    def __str__(self) -> str:
        return self.text

    @functools.cached_property
    def arguments(self) -> tuple[Argument, ...]:
        return self._parse(self._arguments)

    @functools.cached_property
    def returns(self) -> tuple[Argument, ...]:
        return self._parse(self._returns[1:-1] if self._returns[0] == "(" else self._returns)

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {argument.name: index for index, argument in enumerate(self.arguments)}

    @functools.cached_property
    def written(self) -> tuple[int, ...]:
        """The positions of the tensors that the operator changes."""
        return tuple(index for index, each in enumerate(self.arguments) if each.is_written)

    @functools.cached_property
    def written_results(self) -> dict[int, int]:
        """For each result that is a written argument, the position of that argument."""
        positions = {self.arguments[position].alias: position for position in self.written}
        return {i: positions[x.alias] for i, x in enumerate(self.returns) if x.alias in positions}

    @functools.cached_property
    def returns_view(self) -> bool:
        return any(each.alias and not each.is_written for each in self.returns)

    @functools.cached_property
    def is_dynamic(self) -> bool:
        """Whether it has arguments whose values are no part of a plan's key."""
        return any(each.type in DYNAMIC for each in self.arguments)

    @property
    def takes_self(self) -> bool:
        return re.match(r"\s*Tensor(\s*\([^)]*\)|!)?\s+self\b", self._arguments) is not None

    def validate(self) -> None:
        """Raise ValueError unless a Python function can have this signature."""
        names = [each.name for each in self.arguments]
        legal = all(name and name[0] != "_" and not keyword.iskeyword(name) for name in names)
        required = [each.default is REQUIRED for each in self.arguments if not each.keyword_only]
        if not legal or len(set(names)) < len(names) or required != sorted(required, reverse=True):
            raise ValueError(
                f"in {self.text!r}, the arguments need distinct names that are not private or "
                "keywords, and those with defaults must come last"
            )
        if self.returns_view and not (self.arguments and self.arguments[0].alias):
            raise ValueError(f"in {self.text!r}, only the first argument can be viewed")

    def in_place(self) -> Schema:
        """The schema of the form that writes the result into ``self``."""
        overload = f".{self.overload}" if self.overload else ""
        arguments = self._arguments.replace("Tensor self", "Tensor(a!) self", 1)
        return Schema(f"{self.namespace}::{self.name}_{overload}({arguments}) -> Tensor(a!)")

    def _parse(self, text: str) -> tuple[Argument, ...]:
        parsed, keyword_only = [], False
        for item in filter(None, map(str.strip, _ITEM.findall(text))):
            if item == "*":
                keyword_only = True
                continue
            match = _ARGUMENT.fullmatch(item)
            if match is None or match[1] not in CONVERTERS:
                raise ValueError(f"cannot read {item!r} in the schema {self.text!r}")
            type, alias, inner_optional, length, outer_optional, name, default = match.groups()
            parsed.append(
                Argument(
                    name or "",
                    type,
                    (alias or "").strip("()"),
                    optional=bool(inner_optional or outer_optional),
                    is_list=length is not None,
                    length=int(length or 0),
                    default=REQUIRED if default is None else _default(default),
                    keyword_only=keyword_only,
                )
            )
        return tuple(parsed)


class FunctionSchema:
    """A schema as PyTorch's ``op._schema`` shows it, where the name has its namespace."""

    def __init__(self, schema: Schema) -> None:
        self.name, self.overload_name = f"{schema.namespace}::{schema.name}", schema.overload
        self.arguments, self.returns = list(schema.arguments), list(schema.returns)
        self.is_mutable = bool(schema.written)
        self._text = schema.text.strip().removeprefix(f"{schema.namespace}::")

    def __repr__(self) -> str:
        return f"{self.name.partition('::')[0]}::{self._text}"


def _default(text: str) -> Any:
    if isinstance(format := getattr(strides, text, None), strides.memory_format):
        return format
    if (name := _DTYPE_ALIASES.get(text, text)) in dtypes.BY_NAME:
        return dtypes.BY_NAME[name]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"cannot read the default value {text!r} in a schema") from None
    return tuple(value) if isinstance(value, list) else value
