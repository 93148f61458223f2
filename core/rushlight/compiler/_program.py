"""A compiled segment at run time: its forward, and the nodes that it leaves for the backward."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._node import Gradients, Node, attach, check_version, clock, freed, untracked
from rushlight.autograd._views import edge_of
from rushlight.compiler import _aot, _codegen, _passes, _profit, _regions, _replay
from rushlight.compiler._codegen import BELOW, Executable
from rushlight.compiler._steps import Step
from rushlight.dispatch.keys import AUTOGRAD, PYTHON
from rushlight.dispatch.state import local, using
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import OutOfMemoryError, device_types
from rushlight.tensors.tensor import Tensor, allocator, assemble


class Program:
    """Computes the values that are ``alive`` at the end of some steps."""

    def __init__(
        self, steps: Sequence[Step], scalars: Sequence[Any], alive: Sequence[int], fuses: bool
    ) -> None:
        self.steps, self.fuses = steps, fuses
        # Views are no outputs of the graph. Making them eagerly gives them all that views have.
        self.outputs, self.views = _replay.views_behind(steps, alive)
        tracked = [number for number in alive if steps[-1].tracked >> number & 1]
        self.tracked = set(_replay.views_behind(steps, tracked)[0])
        self.joint = joint = _aot.differentiate(
            steps, scalars, self.outputs, self.tracked, set(tracked) - self.tracked
        )
        self.fixed = joint.fixed
        inputs, results = list(joint.forward.nodes), joint.forward.nodes[-1].args[0]
        last_values = results[len(self.outputs) :]
        updates = {node: inputs[at] for node, at in zip(last_values, joint.written, strict=False)}
        self.forward = _codegen.build(joint.forward, updates, fuses)
        self._savings = {-1: _profit.saving(self.forward)}  # and each region's, once it is built
        self.saving = self._savings[-1]
        self._backwards: dict[tuple[int, tuple[bool, ...] | None], Executable] = {}

    def backward(self, number: int, needs: tuple[bool, ...]) -> Executable:
        """The code of a region for the exits that are needed, which is built when it first is."""
        if (number, needs) not in self._backwards:
            graph = self.joint.backwards[number].graph
            order = {node: rank for rank, node in enumerate(graph.nodes)}
            given = [node for node in order if node.op == "placeholder"]
            pairs = zip(graph.nodes[-1].args[0], needs, strict=True)
            graph = _passes.extract(order, given, [node if need else None for node, need in pairs])
            self._backwards[number, needs] = _codegen.build(graph, fuses=self.fuses)
            self._savings[number] = _profit.saving(self._backwards[number, needs])
            self.saving = sum(self._savings.values())
        return self._backwards[number, needs]

    def restoring(self, number: int) -> Executable:
        """The code that gives what eager mode would have saved for a region."""
        if (number, None) not in self._backwards:
            graph = self.joint.backwards[number].restore
            self._backwards[number, None] = _codegen.build(graph, fuses=self.fuses)
        return self._backwards[number, None]

    def __call__(self, values: list[Any], scalars: list[Any]) -> None:
        joint, outer = self.joint, local.state
        held = [values[number] for number in joint.inputs]
        try:
            local.state = BELOW
            results = self.forward.run(scalars, *held)
        except OutOfMemoryError:
            raise
        except Exception:
            results = None  # no input has changed, so eager mode can find which call it was
        finally:
            local.state = outer
        if results is None:
            _replay.replay(self.steps, values, scalars)
            return
        for result, version in zip(results, joint.versions, strict=False):
            if version is None:
                result._counter = UNVERSIONED
            else:
                result._counter[0] = version
        for number, result in zip(self.outputs, results, strict=False):
            _replay.place(values, number, result)
        nodes = _Record(self, held, scalars).link(values, held + results) if joint.edges else {}
        for step in (None, *self.views):
            if step is not None:
                _replay.run_steps([step], values, scalars)
            for number in self.outputs if step is None else step.results:
                if number in joint.edges:
                    root, slot = joint.edges[number]
                    attach(values[number], nodes[root], slot)


class _Record:
    """What one run keeps of its inputs, so that its backward can itself be differentiated."""

    def __init__(self, program: Program, inputs: list[Tensor], scalars: list[Any]) -> None:
        self.program, self.scalars = program, scalars
        self.inputs = [(x._impl, x._storage, x._offset, x._edge) for x in inputs]
        self.nodes: dict[int, weakref.ref[Node]] = {}

    def link(self, values: list[Any], held: list[Tensor]) -> dict[int, Node]:
        """Make the node of each region, and return them by their roots."""
        joint, nodes = self.program.joint, dict[int, Node]()
        for number, backward in enumerate(joint.backwards):
            region = backward.region
            edges = [
                values[exit]._edge if isinstance(exit, int) else (nodes[exit[0]], exit[1])
                for exit in region.exits
            ]
            node = nodes[region.root] = CompiledFunctionBackward(edges, region.results)
            node.record, node.number = self, number
            node.saved = [held[place] for place in backward.saved]
            node.impls = [tensor._impl for tensor in node.saved]
            node.versions = [(held[at], held[at]._counter[0]) for at in backward.checked]
            self.nodes[region.root] = weakref.ref(node)
        return nodes

    def eager_nodes(self) -> list[Node]:
        """Run the segment again eagerly, and link the nodes of that to the real graph.

        An input may have been written since, so what these nodes have saved is not to be trusted.
        """
        program, start = self.program, next(clock)
        joint, values = program.joint, list[Any]([None] * program.steps[-1].count)
        for place, (impl, storage, offset, edge) in enumerate(self.inputs):
            value = assemble(untracked(impl), storage, offset)
            value = values[joint.inputs[place]] = value.clone() if place in joint.written else value
            if edge is not None:
                attach(value, *edge)
        _replay.run_steps(program.steps, values, self.scalars)
        outputs = [edge_of(values[number]) for number in program.tracked]
        nodes = _regions.ranked(filter(None, outputs), lambda node: node._order > start)
        real = {nodes[rank]: node for rank, found in self.nodes.items() if (node := found())}
        for value in values:  # so that a derivative for an output reaches the output's own node
            if value._edge is not None and value._edge[0] in real:
                value._edge = real[value._edge[0]], value._edge[1]
        for node in nodes:
            node._edges = [edge and (real.get(edge[0], edge[0]), edge[1]) for edge in node._edges]
        return nodes


class CompiledFunctionBackward(Node):
    """One region of a compiled segment."""

    __slots__ = ("impls", "number", "record", "saved", "versions")
    number: int
    record: _Record | None
    saved: list[Tensor]
    impls: list[TensorImpl]  # which they had, and which the graph counts on
    versions: list[tuple[Tensor, int]]

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        if (record := self.record) is None:
            raise freed(self)
        for tensor, version in self.versions:
            if tensor._counter[0] != version:
                check_version(self.name(), tensor, version)
        backward = record.program.joint.backwards[self.number]
        if (
            local.state.grad_enabled
            or PYTHON in local.state.included
            or any(map(_is_special, gradients))
        ):
            return self._apply_eagerly(record, gradients)
        with using(BELOW):
            given = []
            for slot in sorted(backward.region.slots):
                impl, gradient = _aot.gradient_impl(self._results[slot]), gradients[slot]
                if gradient is None:
                    gradient = allocator(impl)().zero_()
                given.append(
                    gradient if gradient._impl is impl else _codegen.laid_out(gradient, impl)
                )
            code = record.program.backward(self.number, tuple(map(bool, needs)))
            return code.run(record.scalars, *self._unpacked(), *given)

    def _unpacked(self) -> list[Tensor]:
        """What is saved. An input may have been given other ``data``, which changes no version."""
        return [
            tensor if tensor._impl is impl else _as_saved(tensor, impl)
            for tensor, impl in zip(self.saved, self.impls, strict=True)
        ]

    def _apply_eagerly(self, record: _Record, gradients: Gradients) -> Sequence[Tensor | None]:
        """The formulas themselves, which autograd and the other layers can follow."""
        program, nodes = record.program, record.eager_nodes()
        region = program.joint.backwards[self.number].region
        with using(BELOW):
            true = program.restoring(self.number).run(record.scalars, *self._unpacked())
        for tensor, value in zip(region.kept(nodes), true, strict=True):
            if value is not None:
                tensor._storage, tensor._offset = value._storage, value._offset
        return region.run(nodes, gradients)

    def _release(self) -> None:
        if self.record is not None and self.record.program.joint.backwards[self.number].frees:
            self.record, self.saved, self.versions = None, [], []


def _as_saved(tensor: Tensor, impl: TensorImpl) -> Tensor:
    now, impl = tensor._impl, untracked(impl)
    if (now.shape, now.device) != (impl.shape, impl.device):
        raise RuntimeError(
            f"a tensor {impl} on {impl.device} that a compiled function saved for backward has "
            f"since been given the data {now} on {now.device}"
        )
    return _codegen.laid_out(tensor.to(impl.dtype), impl)


def _is_special(gradient: Tensor | None) -> bool:
    """Whether it is a wrapper, or of a subclass, whose layer must see each operator."""
    if gradient is None:
        return False
    return gradient._impl.keys - {AUTOGRAD} != device_types[gradient.device.type].keys
