"""An operator's derivative: formulas whose parameter names say what is saved for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from rushlight.autograd._node import Gradients, Node, attach, check_version, detached, freed
from rushlight.autograd._saved import Packed
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.schema import Schema
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor

Formula = Callable[..., Any]
Picker = Callable[[list[Any]], Sequence[Any]]
_GIVEN = ("grad", "grads", "needs")  # come before the saved values when a formula is called


class Derivative:
    """A formula for each input that has a gradient: ``Derivative(self=lambda grad, other: ...)``.

    A formula may take, by name:

    - ``grad``, the gradient of the first result; or ``grads``, a list with None for unused results,
      which also makes every result differentiable;
    - any argument, and ``result`` or any named result;
    - ``<argument>_impl``, a tensor's description, which keeps no memory alive.

    It may return a gradient that is still broadcast, or of another dtype or device. A formula for a
    list of tensors returns a list. If the inputs' gradients share work, ``joint`` is their names
    and one formula for all, which can take ``needs`` to learn which are wanted.
    """

    def __init__(
        self,
        node: str | None = None,
        joint: tuple[tuple[str, ...], Formula] | None = None,
        /,
        **formulas: Formula,
    ) -> None:
        self.node_name = node
        self.groups: list[tuple[tuple[str, ...], Formula]] = [
            ((name,), formula) for name, formula in formulas.items()
        ]
        if joint is not None:
            self.groups.append(joint)
        self.inputs = [name for names, _ in self.groups for name in names]

    @functools.cached_property
    def covers_all_results(self) -> bool:
        return any("grads" in _parameters(formula) for _, formula in self.groups)


class Wirtinger(Derivative):
    """Formulas that hold for complex tensors as they stand, with their own conjugations.

    Those of a plain Derivative are taken to be holomorphic, and written as for real numbers.
    """


#: For operators whose results never need a gradient.
CONSTANT = Derivative()


def _parameters(formula: Formula) -> tuple[str, ...]:
    if isinstance(formula, Operator):
        return tuple(formula.schema.positions)
    return formula.__code__.co_varnames[: formula.__code__.co_argcount]


@dataclass(frozen=True)
class Recipe:
    """What one call must save, and the formulas to run, given which inputs need gradients."""

    node_type: type[OperatorNode]
    arguments: tuple[int, ...]  # the positions of those saved whole,
    impls: tuple[int, ...]  # and of those saved as descriptions
    results: tuple[int, ...]
    tensors: tuple[int, ...]  # the places among the saved values that may hold a tensor
    # The formula, what picks its arguments, its edges, and whether it returns a sequence.
    steps: tuple[tuple[Formula, Picker, slice, bool], ...]


@functools.cache
def _node_type(name: str) -> type[OperatorNode]:
    return type(name, (OperatorNode,), {"__slots__": ()})


@functools.lru_cache(maxsize=4096)
def recipe(
    schema: Schema,
    derivative: Derivative,
    widths: tuple[int, ...],
    needed: tuple[bool, ...],
    conjugates: bool,
) -> Recipe:
    """``widths`` is the number of edges for each input, and ``needed`` has a flag for each edge."""
    active, start, remaining = [], 0, iter(widths)
    for names, formula in derivative.groups:
        edges = slice(start, start := start + sum(next(remaining) for _ in names))
        if any(needed[edges]):
            is_list = schema.arguments[schema.positions[names[0]]].is_list
            active.append((getattr(formula, "entry", formula), edges, is_list or len(names) > 1))
    wanted = {name for formula, _, _ in active for name in _parameters(formula)}
    named = {each.name: slot for slot, each in enumerate(schema.returns)} | {"result": 0}
    arguments = [each for each in schema.arguments if each.name in wanted]
    impls = [name for name in schema.positions if f"{name}_impl" in wanted]
    results = [name for name in named if name in wanted]
    layout = [*_GIVEN, *[each.name for each in arguments], *[f"{n}_impl" for n in impls], *results]
    tensors = [each.name for each in arguments if each.type == "Tensor"] + results
    default_name = schema.name.title().replace("_", "") + "Backward0"
    return Recipe(
        _node_type(derivative.node_name or default_name),
        tuple(schema.positions[each.name] for each in arguments),
        tuple(schema.positions[name] for name in impls),
        tuple(named[name] for name in results),
        tuple(layout.index(name) - len(_GIVEN) for name in tensors),
        tuple(
            (_conjugating(f) if conjugates else f, _picker(f, layout), edges, many)
            for f, edges, many in active
        ),
    )


def _conjugate(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_conjugate, value))
    return value.conj() if isinstance(value, Tensor) else value


def _conjugating(formula: Formula) -> Formula:
    """A holomorphic formula gives ``grad * f'``, and the gradient is ``grad * conj(f')``."""
    given = [name in ("grad", "grads") for name in _parameters(formula)]

    def run(*values: Any) -> Any:
        marked = list(zip(values, given, strict=True))
        if not complex_dtype_in(tuple([x for x, is_given in marked if not is_given])):
            return formula(*values)
        return _conjugate(formula(*[_conjugate(x) if is_given else x for x, is_given in marked]))

    return run


def _picker(formula: Formula, layout: list[str]) -> Picker:
    places = [layout.index(name) for name in _parameters(formula)]
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class OperatorNode(Node):
    """The node of any operator with a Derivative. Each has a subclass, only for its name."""

    __slots__ = ("recipe", "saved", "versions")
    recipe: Recipe
    saved: list[Any] | Packed | None
    versions: list[tuple[Tensor, int]]

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        if self.saved is None:
            raise freed(self)
        for tensor, version in self.versions:
            if tensor._counter[0] != version:
                check_version(self.name(), tensor, version)
        values: list[Any] = [gradients[0], gradients, None, *self.saved]
        if self.recipe.results and local.state.grad_enabled:
            self._reattach_results(values)
        computed: list[Tensor | None] = [None] * len(needs)
        for formula, pick, edges, returns_many in self.recipe.steps:
            if returns_many:
                values[2] = needs[edges]
                if any(values[2]):
                    computed[edges] = formula(*pick(values))
            elif needs[edges.start]:
                computed[edges.start] = formula(*pick(values))
        return computed

    def _reattach_results(self, values: list[Any]) -> None:
        """Results are saved without their history, which would be a cycle; restore it."""
        for place, slot in enumerate(self.recipe.results, len(values) - len(self.recipe.results)):
            if slot < len(self._results):
                values[place] = detached(values[place])
                attach(values[place], self, slot)

    def _release(self) -> None:
        if self.versions or self.saved.__class__ is Packed:
            self.saved, self.versions = None, []
