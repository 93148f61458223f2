"""Lowering: from a graph of pointwise and reduction primitives to a kernel."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Collection
from dataclasses import dataclass

from rushlight.graph.graph import Graph, Node
from rushlight.loops.fusion import Dataflow
from rushlight.loops.ir import Array, Kernel, Value
from rushlight.tensors.dtypes import int64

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

    @functools.cached_property
    def results(self) -> tuple[Array, ...]:
        return tuple([array for array in self.kernel.arrays if array.written])


def is_swept(node: Node) -> bool:
    """Whether a value differs along the row, which is the last dimension of a traced graph."""
    return bool(node.meta["impl"].shape[-1:] > (1,))


def lower(graph: Graph, scalars: Collection[str], has_rows: bool) -> Lowered:
    """The placeholders named in ``scalars`` are launch arguments, and the others are arrays."""
    return _Lowering(scalars, has_rows).run(graph)


class _Lowering:
    def __init__(self, scalars: Collection[str], has_rows: bool) -> None:
        self.flow, self.scalar_names = Dataflow(has_rows), scalars
        self.row_dims = (1,) if has_rows else None
        self.values: dict[Node | str, Value] = {}
        self.inputs: list[str] = []
        self.scalars: list[str] = []
        self.errors: list[tuple[type[Exception], str]] = []

    def run(self, graph: Graph) -> Lowered:
        results = graph.nodes[-1].args[0]
        arrays = [self.flow.array(r.meta["impl"].dtype, True, is_swept(r)) for r in results]
        for node in graph.nodes:
            if node.op == "call_function":
                self.values[node] = self.call(node)
        for array, result in zip(arrays, results, strict=True):
            self.flow.store(array, self.value(result))
        return Lowered(
            self.flow.fuse(), tuple(self.inputs), tuple(self.scalars), tuple(self.errors)
        )

    def value(self, node: Node) -> Value:
        """Inputs are lowered on first use, so that one that gives only its shape is never read."""
        if node not in self.values:
            dtype = node.meta["impl"].dtype
            if node.target in self.scalar_names:
                self.scalars.append(node.target)
                self.values[node] = self.flow.scalar(dtype)
            else:
                self.inputs.append(node.target)
                self.values[node] = self.flow.load(self.flow.array(dtype, False, is_swept(node)))
        return self.values[node]

    def call(self, node: Node) -> Value:
        name, args, dtype, flow = node.target.name, node.args, node.meta["impl"].dtype, self.flow
        if name == "full":
            return flow.add("constant", dtype, attribute=args[1])
        along = name in (*COMBINING, "position", "length") and args[0].meta["impl"].shape
        if along and args[1] != self.row_dims:
            raise RuntimeError(f"prims.{name}: a fused operator can work only along its own dim")
        if name in ("position", "length") and not is_swept(args[0]):
            return flow.add("constant", dtype, attribute=int(name == "length"))
        if name == "position":
            if name not in self.values:
                self.values[name] = flow.position()
            return self.values[name]
        if name == "length":
            if name not in self.values:
                self.scalars.append(ROW_LENGTH)
                self.values[name] = flow.scalar(int64)
            return self.values[name]
        operands = [self.value(each) for each in args if isinstance(each, Node)]
        if name in COMBINING:
            op, how = COMBINING[name]
            return (
                flow.add(op, dtype, *operands, attribute=how) if is_swept(args[0]) else operands[0]
            )
        if name == "check":
            self.errors.append((getattr(builtins, args[2]), args[3]))
            return flow.add(name, dtype, *operands, attribute=len(self.errors) - 1)
        return flow.add(name, dtype, *operands)
