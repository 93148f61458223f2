"""The function through which an operator is called: build the key, find the plan, run it.

It is generated from the schema, because a loop over ``*args`` would cost more than the rest of a
small call. For ``add`` it reads::

    def add(self, other, *, alpha=default_2):
        try:
            plan = plans[
                getattr(self, "_impl", type(self)),
                getattr(other, "_impl", type(other)),
                alpha is default_2 or type(alpha),
                local.state,
            ]
        except (KeyError, TypeError, AttributeError, RuntimeError):
            plan = None
        ...
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.dispatch.schema import DYNAMIC, REQUIRED, Argument, Schema
from rushlight.dispatch.state import local

_TEMPLATE = """\
def {name}({parameters}):
{preparation}
    try:
        _plan = _plans[{key}]
    except (KeyError, TypeError, AttributeError, RuntimeError):  # new, or not in canonical form
        _plan = None
    if _plan is None:
        return _miss({arguments})
    return _plan({arguments})

def _key({arguments}):
    return {key}
"""


def generate(
    schema: Schema, plans: dict[Any, Any], miss: Callable[..., Any]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The entry, and the function that gives the key for canonical arguments."""
    scope: dict[str, Any] = {"_plans": plans, "_miss": miss, "_local": local, "_type": type}
    parameters, preparation, key = [], [], []
    for index, argument in enumerate(schema.arguments):
        name, default = argument.name, f"_default_{index}"
        scope[default] = argument.default
        if argument.keyword_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(name if argument.default is REQUIRED else f"{name}={default}")
        if argument.is_list:
            preparation.append(f"    if _type({name}) is list: {name} = tuple({name})")
        if argument.length:
            preparation.append(
                f"    if _type({name}) is int: {name} = ({name},) * {argument.length}"
            )
        key.append(_key_part(argument, default))
    source = _TEMPLATE.format(
        name=schema.name,
        parameters=", ".join(parameters),
        preparation="\n".join(preparation),
        key=", ".join([*key, "_local.state"]),
        arguments=", ".join(argument.name for argument in schema.arguments),
    )
    exec(compile(source, f"<rushlight {schema.name}>", "exec"), scope)
    return scope[schema.name], scope["_key"]


def _key_part(argument: Argument, default: str) -> str:
    name = argument.name
    if argument.type == "Tensor":
        if argument.is_list:
            return f"_type({name}), tuple([getattr(_x, '_impl', _type(_x)) for _x in {name}])"
        return f"getattr({name}, '_impl', _type({name}))"
    if argument.type == "Scalar" and argument.default is not REQUIRED:
        return f"{name} is {default} or _type({name})"  # so that alpha=1 can cost nothing
    return f"_type({name})" if argument.type in DYNAMIC else name
