"""From a functional graph to a Python function that does nothing but allocate and launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.compiler import _fusion, _kernels
from rushlight.compiler._buffers import Buffers
from rushlight.compiler._fusion import Group, examples, offset_of, results_of
from rushlight.compiler._kernels import Fused
from rushlight.compiler._passes import base_of
from rushlight.compiler._scalars import Scalar
from rushlight.compiler._staging import BLANK, VIEW
from rushlight.dispatch.keys import ABOVE_DEVICES
from rushlight.dispatch.operator import keys_of, redispatch
from rushlight.dispatch.state import DEFAULT, using
from rushlight.graph.graph import Graph, Node
from rushlight.loops import binding, splitting
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor, allocator, assemble

#: The state in which generated functions run.
BELOW = DEFAULT.excluding(ABOVE_DEVICES).with_grad[False]


@dataclass
class Executable:
    """``run`` takes the segment's scalars and then the graph's inputs, and returns a list."""

    graph: Graph
    schedule: list[tuple[Group, Fused | None]]
    source: str
    run: Callable[..., list[Any]]


def laid_out(tensor: Tensor, impl: TensorImpl) -> Tensor:
    """The tensor if it has the strides that the graph counts on, and else a copy that does."""
    pairs = zip(impl.shape, impl.strides, tensor._impl.strides, strict=True)
    if any(size > 1 and ours != theirs for size, ours, theirs in pairs):
        return allocator(impl)().copy_(tensor)
    return assemble(impl, tensor._storage, tensor._offset)


def _explain(errors: Sequence[tuple[type[Exception], str]], status: int) -> Exception:
    kind, message = errors[(status & -status).bit_length() - 1]
    return kind(message)


class _Writer:
    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.lines = buffers, list[str]()
        self.scope: dict[str, Any] = {"assemble": assemble, "laid_out": laid_out}
        self.defined: set[Node] = set()
        self.scope["_origins"] = {}

    def checked(self, line: str, nodes: Sequence[Node]) -> None:
        """Add a line, and note whose checks it makes, for a device that fails only later."""
        self.lines.append(line)
        raising = [node for node in nodes if node.meta["raises"]]
        if len(places := {node.meta["line"] for node in raising}) == 1 and None not in places:
            name = (raising[0].target.mutating or raising[0].target).name.lstrip("_")
            self.scope["_origins"][len(self.lines) + 1] = name, *places.pop()

    def constant(self, stem: str, value: Any) -> str:
        self.scope[name := f"_{stem}{len(self.scope)}"] = value
        return name

    def define(self, node: Node, expression: str) -> None:
        self.lines.append(f"{node.name}_ = {expression}")
        self.defined.add(node)

    def allocate(self, node: Node) -> None:
        self.define(node, f"{self.constant('new', allocator(node.meta['impl']))}()")

    def value(self, value: Any) -> str:
        """An expression for an argument."""
        if isinstance(value, Scalar):
            return f"scalars[{value.position}]"
        if type(value) is tuple and any(isinstance(item, Node) for item in value):
            return f"({', '.join(map(self.value, value))},)"
        if not isinstance(value, Node):
            return self.constant("c", value)
        if value.target is VIEW:
            base, impl = self.value(base_of(value)), self.constant("impl", value.meta["impl"])
            place = f"{base}._storage, {base}._offset + {offset_of(value)}, {base}._counter"
            return f"assemble({impl}, {place})"
        if value.op == "get_attr":
            return self.constant("c", value.meta["value"])
        if value.target is BLANK and value not in self.defined:
            self.allocate(value)
        return f"{value.name}_"

    def memory(self, base: Node, offset: int) -> str:
        name = self.value(base)
        return f"{name}._storage.buffer, {name}._offset" + f" + {offset}" * bool(offset)

    def launch(self, time: int, fused: Fused, nodes: Sequence[Node]) -> None:
        renderer = device_types[fused.device.type].renderer  # type: ignore[attr-defined]
        accesses, launch, arrays = [*fused.results, *fused.reads], None, []
        if (head := fused.head) is not None:
            name, strides = head.target.qualified_name, [each.strides for each in accesses]
            if launch := renderer.render_after(name, examples(head), fused.kernel, strides):
                self.allocate(head)
                operands = [head, *[each for each in head.args if isinstance(each, Node)]]
                arrays = [self.memory(base_of(each), offset_of(each)) for each in operands]
            else:
                self.call(time, head)
        launch = launch or splitting.render(renderer, fused.kernel, fused.geometry, fused.device)
        for result, taken in zip(fused.results, self.buffers.for_kernel(time, fused), strict=True):
            if taken is None:
                self.allocate(result.base)
            else:
                self.define(result.base, self.value(taken))
        arrays += [self.memory(each.base, each.offset) for each in accesses]
        given = ", ".join([*arrays, *map(self.value, fused.scalars)])
        call = f"{self.constant('kernel', launch)}({given})"
        if fused.errors:
            explain = functools.partial(_explain, fused.errors)
            fail = self.constant("fail", functools.partial(binding.fail, "compile", explain))
            call = f"if status := {call}: {fail}(status)"
        self.checked(call, nodes)

    def call(self, time: int, node: Node) -> None:
        op, args = node.target, examples(node)
        if op.mutating is not None and self.buffers.can_write(time, node):
            op = op.mutating
        with using(BELOW):
            plan = self.constant(op.name.strip("_"), redispatch(op, keys_of(args), args))
        results = results_of(node)
        names = ", ".join(["_" if each is None else f"{each.name}_" for each in results])
        names += "," * isinstance(node.meta["impl"], tuple)
        given = ", ".join(map(self.value, node.args))
        self.checked(f"{names} = {plan}({given})", [node])
        for result in filter(None, results):
            name, impl = f"{result.name}_", self.constant("impl", result.meta["impl"])
            self.lines.append(f"if {name}._impl is not {impl}: {name} = laid_out({name}, {impl})")
            self.defined.add(result)


def build(graph: Graph, updates: dict[Node, Node] | None = None, fuses: bool = True) -> Executable:
    """``updates`` maps results to the inputs that they are to be written to."""
    groups = _fusion.fuse(graph, fuses)
    schedule = [(group, _kernels.lower(group) if group.members else None) for group in groups]
    writer = _Writer(Buffers(graph, schedule, updates or {}))
    for time, (group, fused) in enumerate(schedule):
        if fused is None:
            writer.call(time, group.nodes[0])
        else:
            writer.launch(time, fused, group.nodes)
        if dead := [f"{x.name}_" for x in writer.buffers.dropped(time) if x in writer.defined]:
            writer.lines.append(f"del {', '.join(dead)}")
    for result, input in (updates or {}).items():
        if result not in writer.buffers.in_place:
            writer.lines.append(f"{writer.value(input)}.copy_({writer.value(result)})")
    results = ", ".join(map(writer.value, graph.nodes[-1].args[0]))
    inputs = [f"{node.name}_" for node in graph.nodes if node.op == "placeholder"]
    lines = [f"def run({', '.join(['scalars', *inputs])}):", *writer.lines, f"return [{results}]"]
    source = "\n    ".join(lines)
    exec(compile(source, "<rushlight compiled>", "exec"), writer.scope)
    return Executable(graph, schedule, source, writer.scope["run"])
