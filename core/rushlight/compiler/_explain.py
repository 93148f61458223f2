"""``explain``: what the compiler made of a function, stage by stage."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rushlight.compiler import _backends, _capturing, _replay, _steps
from rushlight.compiler._cache import Cache
from rushlight.compiler._codegen import Executable
from rushlight.compiler._kernels import Fused
from rushlight.compiler._module import OptimizedModule
from rushlight.compiler._passes import base_of
from rushlight.compiler._program import Program
from rushlight.compiler._steps import Guard, Line, Step
from rushlight.graph.graph import Graph
from rushlight.tensors.runtime import device_types


class Event(NamedTuple):
    """A graph break or a recompile."""

    line: Line
    reason: str

    def __str__(self) -> str:
        return f"{self.line}: {self.reason}"


@dataclass
class Kernel:
    """One fused kernel."""

    operators: list[str]
    _fused: Fused = field(repr=False)

    @property
    def loop_ir(self) -> str:
        return self._fused.kernel.text

    @property
    def device_code(self) -> str | None:
        """Assembly on the CPU, CUDA C on a GPU; None if the device's renderer does not tell."""
        kernel, geometry, where = self._fused.kernel, self._fused.geometry, self._fused.device
        renderer = device_types[where.type].renderer  # type: ignore[attr-defined]
        return renderer.source(kernel, geometry, where.index or 0)  # type: ignore[no-any-return]


class Stage:
    """A forward or a backward: its functional graph, its kernels, and the Python that runs them."""

    def __init__(self, name: str, built: Executable) -> None:
        self.name, self.graph, self.code = name, built.graph, built.source
        self.groups = [[*filter(None, [x.head]), *x.nodes] for x, _ in built.schedule]
        self.kernels = [
            Kernel([node.target.name for node in nodes], fused)
            for nodes, (_, fused) in zip(self.groups, built.schedule, strict=True)
            if fused is not None
        ]


@dataclass
class Segment:
    """The operators between two flushes. It has no ``stages`` if it runs eagerly."""

    graph: Graph
    guards: list[Guard]
    stages: list[Stage]


def _titled(title: str, text: object) -> str:
    return f"{title}:\n{textwrap.indent(str(text), '  ')}"


class Explanation:
    """All that has happened in the calls so far. Print it, or read its attributes."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.break_reasons: list[Event] = []
        self.recompiles: list[Event] = []
        self.result: Any = None  # of the last call

    @property
    def graphs(self) -> list[Graph]:
        return [segment.graph for segment in self.segments]

    @property
    def graph_count(self) -> int:
        return len(self.segments)

    @property
    def graph_break_count(self) -> int:
        return len(self.break_reasons)

    @property
    def kernels(self) -> list[Kernel]:
        return [x for segment in self.segments for stage in segment.stages for x in stage.kernels]

    def _parts(self, device_code: bool) -> Iterator[str]:
        yield (
            f"graphs: {self.graph_count}, graph breaks: {self.graph_break_count}, "
            f"recompiles: {len(self.recompiles)}, fused kernels: {len(self.kernels)}"
        )
        yield from [f"break at {event}" for event in self.break_reasons]
        yield from [f"recompile at {event}" for event in self.recompiles]
        for number, segment in enumerate(self.segments):
            yield _titled(f"graph {number}", segment.graph)
            yield _titled(f"guards of graph {number}", "\n".join(map(str, segment.guards)))
            for stage in segment.stages:
                yield _titled(f"{stage.name} of graph {number}", stage.graph)
                for kernel in stage.kernels:
                    yield _titled(f"kernel for {', '.join(kernel.operators)}", kernel.loop_ir)
                    if device_code and (code := kernel.device_code):
                        yield _titled("its device code", code)

    def text(self, device_code: bool = True) -> str:
        """The whole report. ``str`` gives it without the device code, which is long."""
        return "\n".join(self._parts(device_code))

    def __str__(self) -> str:
        return self.text(device_code=False)

    def to_dot(self) -> str:
        """A Graphviz drawing of every forward and backward, with a box around each kernel."""
        lines = ["digraph {", "node [shape=box]"]
        stages = [(n, stage) for n, each in enumerate(self.segments) for stage in each.stages]
        for tag, (number, stage) in enumerate(stages):
            lines.append(f'subgraph cluster_{tag} {{ label="{stage.name} of graph {number}"')
            for index, nodes in enumerate(stage.groups):
                members = " ".join(f'"{tag} {node}"' for node in nodes)
                lines.append(
                    f'subgraph cluster_{tag}_{index} {{ label="" style=filled {members} }}'
                )
            for node in stage.graph.nodes:
                if node is base_of(node):
                    label = f"{node}\\n{node.meta.get('impl', '')}"
                    lines.append(f'"{tag} {node}" [label="{label}"]')
                    lines += [
                        f'"{tag} {base_of(x)}" -> "{tag} {node}"' for x in node.all_input_nodes
                    ]
            lines.append("}")
        return "\n".join([*lines, "}"])


class _Observer:
    def __init__(self, report: Explanation) -> None:
        self.report = report

    def broke(self, line: Line, reason: str) -> None:
        self.report.break_reasons.append(Event(line, reason))

    def recompiled(self, line: Line, reason: str) -> None:
        self.report.recompiles.append(Event(line, reason))

    def compiled(
        self, steps: Sequence[Step], scalars: Sequence[Any], alive: Sequence[int], runner: Any
    ) -> None:
        graph, _ = _backends.captured(steps, scalars, _replay.views_behind(steps, alive)[0], ())
        guards = [guard for step in steps for guard in _steps.guards(step.key)]
        guards += [Guard(f"scalar {at}", repr(scalars[at])) for at in runner.fixed]
        guards.append(Guard("the set of values in use at the end", str(list(alive))))
        stages = []
        if isinstance(runner, Program):
            stages.append(Stage("forward", runner.forward))
            for number, backward in enumerate(runner.joint.backwards):
                built = runner.backward(number, (True,) * len(backward.region.exits))
                stages.append(Stage(f"backward {number}", built))
        self.report.segments.append(Segment(graph, guards, stages))


def explain(fn: Callable[..., Any]) -> Callable[..., Explanation]:
    """A function that calls ``fn`` compiled, and returns a report in place of the result.

    The report has each graph with its guards and kernels, and each graph break and recompile with
    its line and reason. It covers all calls so far, so call again to learn why a call recompiles.
    """
    if not callable(fn):
        raise TypeError(f"explain: expected a function or a module, got {type(fn).__name__}")
    report = Explanation()
    inner = fn._orig_mod if isinstance(fn, OptimizedModule) else fn
    compiled = _capturing(inner, Cache("inductor", False, _Observer(report)))

    def explained(*args: Any, **kwargs: Any) -> Explanation:
        report.result = compiled(*args, **kwargs)
        return report

    return explained
