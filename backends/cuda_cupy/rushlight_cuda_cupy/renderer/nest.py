"""The source of one kernel: its loops, and the kernel's values within them.

Without sweeps, each thread takes steps of a few lanes, a grid apart. With them, a team of threads
takes each row, and shares the steps of each sweep. All of a block's threads run every loop and
every exchange together; a lane that is past the end loads zeros, and has no effects.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rushlight import plugin
from rushlight_cuda_cupy.renderer import arithmetic
from rushlight_cuda_cupy.renderer.arithmetic import COMBINERS, type_of, wide_type_of


class Variant(NamedTuple):
    """All that the source depends on, apart from the kernel."""

    offsets: str  # their type: uint32 if they all fit
    rank: int  # the most dimensions that a walk can have
    lanes: int


class _Step(NamedTuple):
    """The names, in the source, of one step's walk, its place, and its number of live lanes."""

    walk: str
    place: str
    live: str
    lanes: int


def has_checks(kernel: plugin.Kernel) -> bool:
    return any(value.op == "check" for value in kernel.values())


def _reads_row_values(kernel: plugin.Kernel) -> bool:
    """Whether, in any block, all of a team's threads load one element."""
    loads = [value for value in kernel.values() if value.op == "load"]
    return any(not kernel.arrays[value.attribute].swept for value in loads)


class Nest:
    def __init__(self, kernel: plugin.Kernel, variant: Variant) -> None:
        self._kernel, self._variant = kernel, variant
        self._names = {value: f"v{number}" for number, value in enumerate(kernel.values())}
        self._lines: list[str] = []
        self._depth = 0

    def source(self) -> str:
        kernel, (index, rank, _) = self._kernel, self._variant
        self._write(f"typedef {index} Index;")
        self._write(f"typedef Walk<Index, {rank}, {len(kernel.arrays) + kernel.positions}> Space;")
        parameters = ",\n    ".join(self._parameters())
        with self._braces(
            f'extern "C" __global__ void __launch_bounds__(THREADS) kernel(\n    {parameters})'
        ):
            self._rows() if kernel.sweeps else self._points()
        return "\n".join(["", *self._lines, ""])

    def _write(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._write(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write("}")

    def _parameters(self) -> Iterator[str]:
        kernel = self._kernel
        for number, array in enumerate(kernel.arrays):
            yield f"{'' if array.written else 'const '}{type_of(array.dtype)}* array{number}"
        for number, dtype in enumerate(kernel.scalars):
            yield f"{'float64' if dtype.is_floating_point else 'int64'} scalar{number}"
        yield from ("Space rows", "Space row", "Team team") if kernel.sweeps else ("Space points",)
        if has_checks(kernel):
            yield from ("volatile int64* failure", "int64 ticket")

    def _points(self) -> None:
        first, lanes = "Index(blockIdx.x) * THREADS + threadIdx.x", self._variant.lanes
        with self._braces(
            f"for (Index step = {first}; step < points.steps; step += gridDim.x * THREADS)"
        ):
            self._write("Space::Place at = {};")
            self._write(f"const int count = points.go<{lanes}>(step, at);")
            self._block(list(self._kernel.values()), _Step("points", "at", "count", lanes))

    def _rows(self) -> None:
        first, stride = "blockIdx.x * team.per_block()", "gridDim.x * team.per_block()"
        with self._braces(f"for (Index first = {first}; first < rows.steps; first += {stride})"):
            self._write("Space::Place start = {};")
            self._write("const int exists = rows.go<1>(first + team.number(), start);")
            pending: list[plugin.Value] = []
            for part in (*self._kernel.body, None):
                if isinstance(part, plugin.Value):
                    pending.append(part)
                    continue
                self._block(pending, _Step("rows", "start", "exists", 1))
                pending = []
                if part is not None:
                    self._sweep(part)

    def _sweep(self, sweep: plugin.Sweep) -> None:
        combining = [value for value in sweep.body if value.op in ("reduce", "scan")]
        for value in combining:
            name, start = self._names[value], arithmetic.identity(value.attribute, value.dtype)
            kind = f"Total<{wide_type_of(value.dtype)}, {COMBINERS[value.attribute]}>"
            self._write(f"{_carried(value) if value.op == 'scan' else kind} {name}_total({start});")
        lanes = self._variant.lanes
        with self._braces("for (Index step = 0; step < row.steps; step += team.size)"):
            self._write("Space::Place at = start;")
            self._write(f"const int count = exists * row.go<{lanes}>(step + team.member(), at);")
            self._block(sweep.body, _Step("row", "at", "count", lanes))
        for value in combining:
            if value.op == "reduce":
                how, name = COMBINERS[value.attribute], self._names[value]
                self._define(value, f"team.reduce<{how}>({name}_total.result())")

    def _block(self, body: Sequence[plugin.Value], step: _Step) -> None:
        """Load whole packs, compute lane by lane, and store whole packs."""
        loads = [value for value in body if value.op == "load" and not value.operands]
        stores = [value for value in body if value.op == "store"]
        for value in loads + stores:
            self._write(f"Pack<{type_of(value.dtype)}, {step.lanes}> {self._names[value]}_pack;")
        for value in loads:
            self._move(value, step, step.live)
        if step.lanes == 1:  # with no scope of its own, since sweeps use a row's values
            for value in body:
                self._value(value, step, "0")
        else:
            self._write("#pragma unroll")
            with self._braces(f"for (int lane = 0; lane < {step.lanes}; ++lane)"):
                for value in body:
                    self._value(value, step, "lane")
        is_row = step.walk == "rows"
        if is_row and stores and _reads_row_values(self._kernel):
            self._write("__syncthreads();  // the whole team has read what one of it overwrites")
        for value in stores:
            self._move(value, step, "exists && team.member() == 0" if is_row else step.live)

    def _move(self, value: plugin.Value, step: _Step, count: str) -> None:
        array = value.attribute
        first, stride = f"array{array} + {step.place}.of[{array}]", f"{step.walk}.lane.of[{array}]"
        self._write(f"{self._names[value]}_pack.{value.op}({first}, {stride}, {count});")

    def _define(self, value: plugin.Value, expression: str) -> None:
        self._write(f"const auto {self._names[value]} = {type_of(value.dtype)}({expression});")

    def _value(self, value: plugin.Value, step: _Step, lane: str) -> None:
        op, attribute, name = value.op, value.attribute, self._names[value]
        operands, live = [self._names[each] for each in value.operands], f"{lane} < {step.live}"

        def offset(operand: int) -> str:
            return f"{step.place}.of[{operand}] + {lane} * {step.walk}.lane.of[{operand}]"

        if op == "scalar":
            self._define(value, f"scalar{attribute}")
        elif op == "position":
            self._define(value, offset(len(self._kernel.arrays) + attribute))
        elif op == "load" and not operands:
            self._define(value, f"{name}_pack.at[{lane}]")
        elif op == "load":
            element = f"array{attribute}[{offset(attribute)} + {operands[0]}]"
            zero = f"{type_of(value.dtype)}()"
            self._define(value, f"{live} && widen({operands[1]}) ? {element} : {zero}")
        elif op == "store":
            self._write(f"{name}_pack.at[{lane}] = {operands[0]};")
        elif op == "scatter":
            (array, how), (x, further, ok) = attribute, operands
            element = f"array{array}[{offset(array)} + {further}]"
            effect = (
                f"accumulate(&{element}, {x}, {COMBINERS[how]}())" if how else f"{element} = {x}"
            )
            self._write(f"if ({live} && widen({ok})) {effect};")
        elif op == "reduce":
            self._write(f"if ({live}) {name}_total.take(widen({operands[0]}));")
        elif op == "scan":  # the lanes past the end come last, so they change no result
            term = f"{_carried(value)}(widen({operands[0]}))"
            self._define(value, f"team.scan<{COMBINERS[attribute]}>({term}, {name}_total)")
        elif op == "check":
            self._write(
                f"if ({live} && !widen({operands[1]})) report(failure, ticket + {attribute});"
            )
            self._define(value, operands[0])
        else:
            self._define(value, arithmetic.expression(value, operands))


def _carried(scan: plugin.Value) -> str:
    """The type of a scan's running total, which for floats would drift in fewer bits."""
    return "float64" if scan.dtype.is_floating_point else wide_type_of(scan.dtype)
