"""Running a segment's steps on symbols, through the same layers as eager calls.

From the top they are Autograd, ADInplaceOrView, Decompose, Functionalize and Stage. So views,
versions and histories behave just as they would, and the graph that comes out is free of writes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._views import Origin
from rushlight.compiler._decomposition import Untraceable
from rushlight.compiler._scalars import Scalar, variable
from rushlight.compiler._staging import node_of, staging, symbol
from rushlight.compiler._steps import INFERENCE, TRACKED, Ref, ScalarRef, Step, filled, refs_in
from rushlight.dispatch.keys import DECOMPOSE, FUNCTIONALIZE, STAGE
from rushlight.dispatch.operator import map_tensors, tensors_in
from rushlight.dispatch.state import DEFAULT, State, using
from rushlight.func._functionalize import is_wrapper, read, wrap
from rushlight.graph.graph import Graph, Node
from rushlight.tensors.tensor import Tensor

_LAYERS = frozenset({DECOMPOSE, FUNCTIONALIZE, STAGE})
_STAGING = DEFAULT.including(frozenset({STAGE})).with_grad[False]


class Trace:
    """The graph of some steps so far, and a stand-in for each of their values."""

    def __init__(self) -> None:
        self.graph, self.last = Graph(), None
        self.values: list[Tensor] = []
        self.scalars: list[Scalar] = []
        self.inputs: dict[int, Node] = {}
        #: For each value, the one whose memory it shows: itself, unless it is a view.
        self.roots: list[int] = []
        self._aliases: dict[int, list[int]] = defaultdict(list)
        self._memories: set[Any] = set()

    @classmethod
    def of(cls, steps: Sequence[Step], scalars: Sequence[Any]) -> Trace:
        trace = cls()
        for step in steps:
            trace.run(step, scalars)
        return trace

    @contextmanager
    def active(self, state: State, line: Any = None) -> Iterator[None]:
        with staging(self.graph, line), using(state.including(_LAYERS)):
            yield

    def input(self, name: str, impl: Any) -> tuple[Node, Tensor]:
        node = self.graph.placeholder(name)
        return node, wrap(symbol(node, impl))

    def node(self, value: Tensor) -> Node:
        """The node that has a stand-in's present value."""
        with staging(self.graph, None), using(_STAGING):
            return node_of(read(value))

    def _add(self, value: Tensor, root: int | None = None) -> Ref:
        number = len(self.values)
        self.values.append(value)
        self.roots.append(number if root is None else root)
        self._aliases[self.roots[-1]].append(number)
        self._memories.add(value._storage)
        return Ref(number)

    def run(self, step: Step, scalars: Sequence[Any]) -> Any:
        """Add a step. Returns what its call does, with a ``Ref`` for each tensor."""
        op, self.last = step.site.op, step  # type: ignore[assignment]
        for code, impl in step.inputs:
            self.inputs[len(self.values)], value = self.input(f"v{len(self.values)}", impl)
            if code == INFERENCE:
                value._counter = UNVERSIONED
            self._add(value.requires_grad_(code == TRACKED))
        self.scalars += [variable(scalars[at], at) for at in refs_in(step.args, ScalarRef)]
        args = filled(step.args, self.values, self.scalars)
        for position in op.schema.written:
            self._check_target(step, step.args[position].number, args)
        with self.active(step.site.state, step.line):
            returned = op.apply(args)
        targets = {id(args[position]): step.args[position] for position in op.schema.written}

        def place(result: Tensor) -> Ref:
            if id(result) in targets:
                return targets[id(result)]  # type: ignore[no-any-return]
            if op.schema.returns_view:
                return self._add(result, self.roots[step.args[0].number])
            if not is_wrapper(result) or result._storage in self._memories:
                raise Untraceable(f"{op} returns memory that is not its own")
            return self._add(result)

        return map_tensors(place, returned)

    def _check_target(self, step: Step, number: int, args: tuple[Any, ...]) -> None:
        """Refuse the writes that a graph would get wrong, or would make slow."""
        target, root = self.values[number], self.roots[number]
        is_recorded = step.site.state.grad_enabled and any(
            x.requires_grad for x in tensors_in(args)
        )
        if is_recorded or self.values[root].requires_grad:
            links = [self.values[each]._view for each in self._aliases[root]]
            if any(link is not None and link[2] is Origin.NO_GRAD for link in links):
                raise Untraceable("a view that was made in no_grad mode would go stale")
        if root in self.inputs:
            if is_recorded or step.site.op.loop is None or not target._impl.is_dense:
                raise Untraceable("an input is written in a way that is left to eager mode")
        elif is_recorded and (target._base if target._view else target) is not self.values[root]:
            raise Untraceable("a tensor that shares memory but no history is given a history")

    def tracked(self, step: Step, before: int) -> int:
        """A bit for each value that requires grad after the last step, given those before it."""
        changed = list(step.results)
        for position in step.site.op.schema.written if step.site.state.grad_enabled else ():
            changed += self._aliases[self.roots[step.args[position].number]]
        for number in changed:
            before |= self.values[number].requires_grad << number
        return before
