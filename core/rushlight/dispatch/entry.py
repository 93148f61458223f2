"""The function through which an operator is called: build the key, find the plan, run it.

It is generated from the schema, because a loop over ``*args`` would cost more than the rest of a
small call. For ``softmax`` it reads::

    def softmax(self, dim, dtype=None):
        try:
            plan = plans[self._impl, dim, type(dim), dtype, local.state]
        except (KeyError, ...):
            plan = None
        if plan is None:
            return miss(self, dim, dtype)
        return plan(self, dim, dtype)

A list of numbers is found by equality, and is then replaced by the one that the plan was made for,
so that the plan never meets a look-alike such as NumPy integers, whose arithmetic overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

from rushlight.dispatch.schema import DYNAMIC, REQUIRED, Argument, Schema
from rushlight.dispatch.state import local

_TEMPLATE = """\
def {name}({parameters}):
{preparation}
    try:
{checks}
        {stored} = _plans[{key}]
    except (KeyError, TypeError, AttributeError, RuntimeError):  # new, or not in canonical form
        _plan = None
    if _plan is None:
        return _miss({arguments})
    return _plan({arguments})

def _keyed(_plan, {arguments}):
    return ({key}), ({stored})
"""
# Under names that no argument can shadow. gcd is only the quickest way to refuse a float.
_SCOPE = {f"_{each.__name__}": each for each in (getattr, int, list, tuple, type, math.gcd)}


def generate(
    schema: Schema, numbers: frozenset[str], plans: dict[Any, Any], miss: Callable[..., Any]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The entry, and a function from a plan and its canonical arguments to an item of ``plans``."""
    scope: dict[str, Any] = {**_SCOPE, "_plans": plans, "_miss": miss, "_local": local}
    parameters, preparation, checks, key, stored = [], [], [], [], ["_plan"]
    for index, argument in enumerate(schema.arguments):
        name, default = argument.name, f"_default_{index}"
        scope[default] = argument.default
        if argument.keyword_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(name if argument.default is REQUIRED else f"{name}={default}")
        if argument.is_list:
            preparation.append(f"    if _type({name}) is _list: {name} = _tuple({name})")
        if argument.length:
            preparation.append(
                f"    if _type({name}) is _int: {name} = ({name},) * {argument.length}"
            )
        if argument.is_list and argument.type != "Tensor":
            stored.append(name)
            if argument.type in ("int", "SymInt"):
                checks.append(f"        if {name} is not None: _gcd(*{name})")
        key.append(_key_part(argument, default, name in numbers))
    source = _TEMPLATE.format(
        name=schema.name,
        parameters=", ".join(parameters),
        preparation="\n".join(preparation),
        checks="\n".join(checks),
        stored=", ".join(stored),
        key=", ".join([*key, "_local.state"]),
        arguments=", ".join(argument.name for argument in schema.arguments),
    )
    exec(compile(source, f"<rushlight {schema.name}>", "exec"), scope)
    return scope[schema.name], scope["_keyed"]


def with_miss(entry: Callable[..., Any], miss: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of an entry that shares its plans, and calls another function when it finds none."""
    scope = entry.__globals__ | {"_miss": miss}
    copy = FunctionType(entry.__code__.replace(), scope, argdefs=entry.__defaults__)
    copy.__kwdefaults__ = entry.__kwdefaults__
    return copy


def _key_part(argument: Argument, default: str, takes_number: bool) -> str:
    name = argument.name
    if argument.type == "Tensor":
        if argument.is_list:
            return f"_type({name}), _tuple([_getattr(_x, '_impl', _type(_x)) for _x in {name}])"
        if takes_number:
            return f"_getattr({name}, '_impl', _type({name}))"
        return f"None if {name} is None else {name}._impl" if argument.optional else f"{name}._impl"
    if argument.is_list:
        return name
    if argument.type == "Scalar" and argument.default is not REQUIRED:
        return f"{name} is {default} or _type({name})"  # so that alpha=1 can cost nothing
    if argument.type in ("int", "bool"):
        return f"{name}, _type({name})"
    return f"_type({name})" if argument.type in DYNAMIC else name
