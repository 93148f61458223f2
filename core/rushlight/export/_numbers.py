"""Sizes during a trace: numbers whose arithmetic is recorded, and guards for what escapes that.

They are not subclasses of int, because Python reads the value of one of those without asking. So
every way to a plain number goes through ``pin``, and no stale size can be built into a graph.
"""

from __future__ import annotations

import math
import operator
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.fx.proxy import is_ours
from rushlight.graph.codegen import BINARY, COMPARISONS
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node, has_side_effect

_LONGEST_TEXT = 60
_SIGNS = BINARY | COMPARISONS
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_UNARY = (operator.neg, operator.pos, operator.abs, math.floor, math.ceil, math.trunc)
#: Every function that a graph may apply to numbers.
FUNCTIONS = (*(getattr(operator, name) for name in (*_ARITHMETIC, *COMPARISONS)), *_UNARY)


@has_side_effect
def guard(value: Any, expected: Any, what: str) -> None:
    """Raise unless something that the traced Python depended on is as it was then."""
    if value != expected:
        raise RuntimeError(
            f"the traced model does not fit these inputs: {what} must be {expected}, and is "
            f"{value}; trace it again with inputs like these"
        )


def users_line() -> tuple[str, int]:
    """The innermost file and line that are not rushlight's own."""
    frames = traceback.walk_stack(sys._getframe())
    return next(((f.f_code.co_filename, line) for f, line in frames if not is_ours(f)), ("", 0))


class Facts:
    """Adds to a graph the nodes that ask about tensors and compute with the answers, each once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.is_open = graph, True
        self._nodes: dict[Any, Node] = {}

    def node(self, target: Any, *args: Any) -> Node:
        key = target, args, tuple(map(type, args))
        if key not in self._nodes:
            kind = "call_method" if isinstance(target, str) else "call_function"
            name = args[1] if target is getattr else None
            self._nodes[key] = self.graph.create_node(kind, target, args, name=name)
        return self._nodes[key]

    def guard(self, node: Node, expected: Any, text: str, why: str = "") -> None:
        if not any(user.target is guard and user.args[1] == expected for user in node.users):
            file, line = users_line()
            why = why or f"which {os.path.basename(file)}:{line} depends on"
            self.graph.call_function(guard, (node, expected, f"{text}, {why},"))

    def close(self) -> None:
        """Remove the nodes that nothing came to use."""
        self.is_open, ours = False, set(self._nodes.values())
        self.graph.eliminate_dead_code(lambda node: node not in ours)


class _Int(int):
    """What a traced int claims to be: ``isinstance`` agrees, and no exact test is misled."""


class _Float(float):
    """As ``_Int``."""


class Number:
    """An int or a float that derives from a size. After the trace it is only its value."""

    __slots__ = ("facts", "node", "text", "value")

    def __init__(self, facts: Facts, node: Node, value: Any, text: str) -> None:
        self.facts, self.node, self.value = facts, node, value
        self.text = text if len(text) <= _LONGEST_TEXT else "a number computed from sizes"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _Float if isinstance(self.value, float) else _Int

    def pin(self, why: str = "") -> Any:
        """The plain value, which the graph then requires."""
        if self.facts.is_open:
            self.facts.guard(self.node, self.value, self.text, why)
        return self.value

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """``function`` of numbers, of which this is one."""
        if not all(isinstance(x, (int, float)) for x in operands):
            return NotImplemented
        value = function(*map(plain, operands))
        if not self.facts.is_open:
            return value
        texts = [x.text if is_traced(x) else repr(x) for x in operands]
        sign = _SIGNS.get(function.__name__)
        text = f"({f' {sign} '.join(texts)})" if sign else f"{function.__name__}({texts[0]})"
        node = self.facts.node(function, *[x.node if is_traced(x) else plain(x) for x in operands])
        return Number(self.facts, node, value, text)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> Any:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.pin(), ndigits)

    def __divmod__(self, other: Any) -> Any:
        return self.apply(operator.floordiv, self, other), self.apply(operator.mod, self, other)

    def __hash__(self) -> int:
        return hash(self.pin())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (self.pin(),)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # so that a failed probe pins nothing
        return getattr(self.pin(), name)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


def is_traced(value: Any) -> bool:
    return type(value) is Number and value.facts.is_open


def plain(value: Any) -> Any:
    """The value of a traced number, with no guard; and anything else as it is."""
    return value.value if type(value) is Number else value


def _define(name: str, how: Callable[..., Any]) -> None:
    setattr(Number, f"__{name}__", how)


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def compare(self: Number, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if type(other) is Number and other.node is self.node:
            return function(self.value, self.value)
        outcome = self.apply(function, self, other)
        return outcome.pin() if type(outcome) is Number else outcome

    return compare


def _binary(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    def compute(self: Number, other: Any) -> Any:
        other = other.item() if isinstance(other, np.generic) else other
        return self.apply(function, *((other, self) if reflected else (self, other)))

    return compute


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self.apply(function, self)


def _on_bits(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    return lambda self, other: function(*(self.pin(), other)[:: -1 if reflected else 1])


for _name in COMPARISONS:
    _define(_name, _comparison(getattr(operator, _name)))
for _name in (*_ARITHMETIC, "and_", "or_", "xor", "lshift", "rshift"):
    _make = _binary if _name in _ARITHMETIC else _on_bits
    _define(_name.rstrip("_"), _make(getattr(operator, _name), False))
    _define(f"r{_name.rstrip('_')}", _make(getattr(operator, _name), True))
for _function in _UNARY:
    _define(_function.__name__, _unary(_function))
