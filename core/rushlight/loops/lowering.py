"""Lowering: from a graph of pointwise and reduction primitives to a kernel."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.graph.graph import Graph, Node
from rushlight.loops.fusion import Dataflow
from rushlight.loops.ir import Array, Kernel, Value
from rushlight.loops.renderer import Launch
from rushlight.tensors.dtypes import dtype, int64
from rushlight.tensors.impl import TensorImpl

#: The primitives that combine along a row, each with its instruction and how it combines.
COMBINING = {
    "sum": ("reduce", "add"),
    "prod": ("reduce", "mul"),
    "amax": ("reduce", "maximum"),
    "amin": ("reduce", "minimum"),
    "cumsum": ("scan", "add"),
    "cumprod": ("scan", "mul"),
    "cummax": ("scan", "maximum"),
    "cummin": ("scan", "minimum"),
}
ROW_LENGTH = "<row length>"


@dataclass(frozen=True)
class Lowered:
    """A kernel whose arrays are the graph's results and then ``inputs``."""

    kernel: Kernel
    inputs: tuple[str, ...]  # placeholders' names
    scalars: tuple[str, ...]  # placeholders' names, or ROW_LENGTH
    errors: tuple[tuple[type[Exception], str], ...]  # for each bit of the status
    graph: Graph

    @functools.cached_property
    def results(self) -> tuple[Array, ...]:
        return tuple([array for array in self.kernel.arrays if array.written])

    def arrays(self, operands: Sequence[TensorImpl]) -> Sequence[TensorImpl]:
        """The kernel's arrays, given the results and then ``inputs``."""
        return operands

    def adapted(self, launch: Launch) -> Launch:
        """The kernel's launch, as one that takes the results, ``inputs`` and ``scalars``."""
        return launch


def is_swept(node: Node) -> bool:
    """Whether a value differs along the row, which is the last dimension of a traced graph."""
    return bool(node.meta["impl"].shape[-1:] > (1,))


def lower(graph: Graph, scalars: Collection[str], has_rows: bool) -> Lowered:
    """The placeholders named in ``scalars`` are launch arguments, and the others are arrays."""
    lowering, inputs = Lowering(has_rows), []
    flow, results = lowering.flow, graph.nodes[-1].args[0]
    arrays = [flow.array(result.meta["impl"].dtype, True, is_swept(result)) for result in results]

    def source(node: Node) -> Value:
        if node.target in scalars:
            return lowering.scalar(node.target, node.meta["impl"].dtype)
        inputs.append(node.target)
        return flow.load(flow.array(node.meta["impl"].dtype, False, is_swept(node)))

    for array, value in zip(arrays, lowering.inline(graph, source, has_rows), strict=True):
        flow.store(array, value)
    kernel = flow.fuse()
    return Lowered(kernel, tuple(inputs), tuple(lowering.scalars), tuple(lowering.errors), graph)


class Lowering:
    """Collects one kernel, from one graph or from several that feed each other."""

    def __init__(self, has_rows: bool) -> None:
        self.flow = Dataflow(has_rows)
        self.scalars: list[Any] = []  # what the caller knows each by, or ROW_LENGTH
        self.errors: list[tuple[type[Exception], str]] = []
        self._shared: dict[str, Value] = {}  # the position and the length

    def scalar(self, label: Any, dtype: dtype) -> Value:
        self.scalars.append(label)
        return self.flow.scalar(dtype)

    def inline(self, graph: Graph, source: Callable[[Node], Value], has_rows: bool) -> list[Value]:
        """Add a graph's work, and return its results. ``source`` gives a placeholder's value."""
        values: dict[Node, Value] = {}

        def value(node: Node) -> Value:
            # Inputs are lowered on first use, so that one that gives only its shape is never read.
            if node not in values:
                values[node] = source(node)
            return values[node]

        for node in graph.nodes:
            if node.op == "call_function":
                values[node] = self._call(node, value, (1,) if has_rows else None)
        return [value(result) for result in graph.nodes[-1].args[0]]

    def _call(self, node: Node, value: Callable[[Node], Value], row_dims: Any) -> Value:
        name, args, dtype, flow = node.target.name, node.args, node.meta["impl"].dtype, self.flow
        if name == "full":
            return flow.add("constant", dtype, attribute=args[1])
        along = name in (*COMBINING, "position", "length") and args[0].meta["impl"].shape
        if along and args[1] != row_dims:
            raise RuntimeError(f"prims.{name}: a fused operator can work only along its own dim")
        if name in ("position", "length") and not is_swept(args[0]):
            return flow.add("constant", dtype, attribute=int(name == "length"))
        if name == "position":
            if name not in self._shared:
                self._shared[name] = flow.position()
            return self._shared[name]
        if name == "length":
            if name not in self._shared:
                self._shared[name] = self.scalar(ROW_LENGTH, int64)
            return self._shared[name]
        operands = [value(each) for each in args if isinstance(each, Node)]
        if name in COMBINING:
            op, how = COMBINING[name]
            return (
                flow.add(op, dtype, *operands, attribute=how) if is_swept(args[0]) else operands[0]
            )
        if name == "convert" and operands[0].dtype is dtype:
            return operands[0]
        if name == "check":
            self.errors.append((getattr(builtins, args[2]), args[3]))
            return flow.add(name, dtype, *operands, attribute=len(self.errors) - 1)
        return flow.add(name, dtype, *operands)
