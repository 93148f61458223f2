"""The tree of a function's traces. An edge is one operator call, and its conditions are guards."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from rushlight.dispatch.operator import Operator, tensors_in
from rushlight.dispatch.schema import DYNAMIC
from rushlight.dispatch.state import State
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

#: In a key, these stand for a tensor that the segment meets for the first time.
PLAIN, TRACKED, INFERENCE = -1, -2, -3
_NEW = {PLAIN: "a new input", TRACKED: "a new input that requires grad"}
_NEW[INFERENCE] = "a new inference tensor"


class Ref:
    """In a step's arguments: the segment's tensor of that number."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


class ScalarRef(Ref):
    """The segment's scalar of that number."""

    __slots__ = ()


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):
        impl = value._impl
        return f"{impl} with strides {impl.strides} on {impl.device}"
    return tuple(map(_described, value)) if type(value) is tuple else value


class Site:
    """An operator, the modes, and all about its arguments that a plan may depend on.

    Equal sites are one object, so that the tree outlives the plans that found them.
    """

    def __init__(self, op: Operator, state: State, args: Sequence[Any], facts: tuple[Any, ...]):
        self.op, self.state, self.facts = op, state, facts
        numbers = [at for at, fact in enumerate(facts) if isinstance(fact, type)]
        #: The positions of the numbers that kernels take as inputs, and of those that are guarded.
        self.scalars = [at for at in numbers if op.loop and facts[at] is not bool]
        self.guarded = [at for at in numbers if at not in self.scalars]
        self.wide = [at for at in self.scalars if facts[at] is int]
        #: Whether a call needs more than its tensors' numbers for a key, and a lookup.
        self.is_special = bool(self.guarded or self.wide or op.schema.written)
        held = [at for at, value in enumerate(args) if tensors_in((value,))]
        self.tensors: Callable[[Any], Sequence[Any]] = tensors_in
        if all(isinstance(args[at], Tensor) for at in held):
            span = slice(held[0], held[0] + 1) if held else slice(0)
            self.tensors = itemgetter(*held) if len(held) > 1 else itemgetter(span)

    @staticmethod
    def of(op: Operator, state: State, args: Sequence[Any]) -> Site:
        facts = []
        for parameter, value in zip(op.schema.arguments, args, strict=True):
            is_open = parameter.type in (*DYNAMIC, "Tensor") and isinstance(value, (int, float))
            is_default = parameter.type == "Scalar" and value is parameter.default
            facts.append(type(value) if is_open and not is_default else _described(value))
        key = op, state, tuple(facts)
        return _sites.get(key) or _sites.setdefault(key, Site(op, state, args, key[2]))


_sites: weakref.WeakValueDictionary[Any, Site] = weakref.WeakValueDictionary()


class Guard(NamedTuple):
    """One condition of an edge."""

    subject: str
    value: str

    def __str__(self) -> str:
        return f"{self.subject} is {self.value}"


def guards(key: tuple[Any, ...]) -> list[Guard]:
    """The conditions that a key stands for: its site, a number for each tensor, and values."""
    site: Site = key[0]
    op, rest = site.op, iter(key[1:])
    modes = sorted(each.name for each in site.state.included - site.state.excluded)
    found = [Guard("the operator", str(op))]
    found.append(Guard("grad mode", "on" if site.state.grad_enabled else "off"))
    found.append(Guard("the set of layers", ", ".join(modes)))
    for parameter, fact in zip(op.schema.arguments, site.facts, strict=True):
        name = f"`{parameter.name}` of {op.name}"
        if parameter.type != "Tensor" or fact is None or isinstance(fact, type):
            found.append(
                Guard(name, f"any {fact.__name__}" if isinstance(fact, type) else repr(fact))
            )
            continue
        for each in filter(None, fact if parameter.is_list else [fact]):
            number = next(rest)
            found.append(Guard(name, each))
            found.append(Guard(f"the source of {name}", _NEW.get(number, f"value {number}")))
    for position, value in zip(site.guarded, rest, strict=True):
        found.append(
            Guard(f"the value of `{op.schema.arguments[position].name}` of {op.name}", value)
        )
    return found


def failure(old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    """Which guard of one edge a call that has another key fails."""
    for before, now in zip(guards(old), guards(new), strict=False):
        if before != now:
            return f"{before.subject} was {before.value}, and now is {now.value}"
    return f"the number of tensors that {new[0].op.name} gets has changed"


class Step:
    """A node of the tree: one operator call, after all those on the way from the root.

    A segment's values, which are its inputs and results, are numbered in the order that it meets
    them. So are its scalars.
    """

    __slots__ = (
        *("parent", "key", "site", "line", "args", "inputs", "made", "returned", "sole"),
        *("count", "tracked", "next", "leaf"),
    )
    site: Site
    line: Line
    args: tuple[Any, ...]
    inputs: list[tuple[int, TensorImpl]]  # those that it is the first to meet, with their codes
    made: list[TensorImpl]
    returned: Any  # what the call returns, with a Ref for each tensor
    sole: TensorImpl | None  # its result, if that is one new tensor

    def __init__(self, parent: Step | None = None, key: tuple[Any, ...] = ()) -> None:
        self.parent, self.key = parent, key
        self.count = 0  # of the values so far
        self.tracked = 0  # a bit for each of those that requires grad
        #: None stands for a call that cannot be deferred.
        self.next: dict[tuple[Any, ...], Step | None] = {}
        self.leaf: Any = None  # what is kept for the segments that end here

    @property
    def results(self) -> range:
        """The numbers of the tensors that it makes."""
        return range(self.count - len(self.made), self.count)

    def path(self) -> list[Step]:
        steps, step = [], self
        while step.parent is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]


def filled(template: Any, values: Any, scalars: Any = ()) -> Any:
    """Arguments or results, with what each ``Ref`` stands for."""
    if isinstance(template, Ref):
        return (scalars if type(template) is ScalarRef else values)[template.number]
    if type(template) is tuple:
        return tuple([filled(item, values, scalars) for item in template])
    return template


def refs_in(template: Any, kind: type[Ref] = Ref) -> Iterator[int]:
    if type(template) is kind:
        yield template.number
    elif type(template) is tuple:
        for item in template:
            yield from refs_in(item, kind)
