"""What can run a segment: our compiler, with or without fusion, eager mode, or the user's own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import getitem
from typing import Any, Protocol

from rushlight.autograd.grad_mode import set_grad_enabled
from rushlight.compiler import _replay
from rushlight.compiler._decomposition import Untraceable
from rushlight.compiler._program import Program
from rushlight.compiler._steps import ScalarRef, Step, filled, refs_in
from rushlight.dispatch.state import DEFAULT, using
from rushlight.graph.graph import Graph

#: By PyTorch's names: the whole compiler, all of it but fusion, and none of it.
NAMES = ("inductor", "aot_eager", "eager")


class Runner(Protocol):
    #: The positions of the scalars whose values it has built in.
    fixed: list[int]
    #: The microseconds that it is estimated to save.
    saving: float = 0.0

    def __call__(self, values: list[Any], scalars: list[Any]) -> None:
        """Make the pending values that are alive real."""


def captured(
    steps: Sequence[Step], scalars: Sequence[Any], outputs: Sequence[int], varying: Collection[int]
) -> tuple[Graph, list[int]]:
    """The steps as they were called, and the numbers of the values that the graph takes.

    The ``varying`` scalars are inputs too, after those.
    """
    graph, nodes = Graph(), dict[int, Any]()
    for step in steps:
        for number, (_, impl) in enumerate(step.inputs, step.results.start - len(step.inputs)):
            nodes[number] = graph.placeholder(f"v{number}")
            nodes[number].meta["impl"] = impl
    inputs, grad_mode = list(nodes), True
    numbers = list(scalars)
    for position in sorted(varying):
        numbers[position] = graph.placeholder(f"s{position}")
    for step in steps:
        if step.site.state.grad_enabled != grad_mode:
            graph.call_function(set_grad_enabled, (grad_mode := not grad_mode,))
        args, kwargs = step.site.op.as_called(filled(step.args, nodes, numbers))
        node = graph.call_function(step.site.op, args, kwargs)
        for slot, number in enumerate(step.results):
            nodes[number] = node if step.sole else graph.call_function(getitem, (node, slot))
            nodes[number].meta["impl"] = step.made[slot]
    if not grad_mode:
        graph.call_function(set_grad_enabled, (True,))
    graph.output(tuple([nodes[number] for number in outputs]))
    return graph, inputs


class Eager(Runner):
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps, self.fixed = steps, list[int]()

    def __call__(self, values: list[Any], scalars: list[Any]) -> None:
        _replay.replay(self.steps, values, scalars)


class _Custom(Runner):
    """What a user's ``backend(graph_module, example_inputs)`` makes of the captured graph."""

    def __init__(
        self,
        backend: Callable[..., Any],
        steps: Sequence[Step],
        values: Sequence[Any],
        scalars: Sequence[Any],
        alive: Sequence[int],
        varying: Collection[int],
    ) -> None:
        from rushlight.fx import GraphModule

        self.outputs, self.views = _replay.views_behind(steps, alive)
        self.steps, self.varying = steps, sorted(varying)
        used = [position for step in steps for position in refs_in(step.args, ScalarRef)]
        self.fixed = [position for position in used if position not in varying]
        graph, self.inputs = captured(steps, scalars, self.outputs, varying)
        self.state = DEFAULT.including(steps[0].site.state.included)
        with using(self.state):
            self.function = backend(GraphModule({}, graph), self._arguments(values, scalars))
        if not callable(self.function):
            got = type(self.function).__name__
            raise TypeError(f"compile: a backend must return a function, got {got}")

    def _arguments(self, values: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        return [values[number] for number in self.inputs] + [scalars[at] for at in self.varying]

    def __call__(self, values: list[Any], scalars: list[Any]) -> None:
        _replay.uncount_writes(self.steps, values)
        with using(self.state):
            results = self.function(*self._arguments(values, scalars))
        wanted = [(values[number].shape, values[number].dtype) for number in self.outputs]
        is_sequence = isinstance(results, (tuple, list))
        if not is_sequence or [(x.shape, x.dtype) for x in results] != wanted:
            raise RuntimeError(
                f"compile: the backend's function must return a sequence of tensors like {wanted}"
            )
        for number, result in zip(self.outputs, results, strict=True):
            _replay.place(values, number, result)
        _replay.run_steps(self.views, values, scalars)


def prepare(
    backend: Any,
    steps: Sequence[Step],
    values: Sequence[Any],
    scalars: Sequence[Any],
    alive: Sequence[int],
    varying: Collection[int],
) -> Runner:
    """``varying`` are the scalars that have been seen to change."""
    if callable(backend):
        return _Custom(backend, steps, values, scalars, alive, varying)
    if backend == "eager":
        return Eager(steps)
    try:
        return Program(steps, scalars, alive, fuses=backend == "inductor")
    except Untraceable:
        return Eager(steps)
