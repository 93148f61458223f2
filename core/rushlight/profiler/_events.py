"""What a profile holds: events, and their totals by name. Times are in microseconds."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from rushlight.dispatch.profiling import Kind
from rushlight.profiler import _export, _table

_SUMMED = (
    *("count", "cpu_time_total", "self_cpu_time_total", "device_time_total"),
    *("self_device_time_total", "cpu_memory_usage", "self_cpu_memory_usage"),
    *("device_memory_usage", "self_device_memory_usage", "flops"),
)


class DeviceType(enum.Enum):
    """Where an event took place. Every event is a call on the host, with its device's time."""

    CPU = 0
    CUDA = 1


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


@dataclass(eq=False, repr=False, slots=True)
class Figures:
    """The cost of some calls. A figure without ``self_`` includes the calls that they made."""

    key: str
    kind: Kind = "operator"
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    input_shapes: list[Any] = field(default_factory=list)
    stack: list[str] = field(default_factory=list)
    overload_name: str = ""
    #: The type of the device that was timed or allocated on, if not the CPU.
    use_device: str | None = None
    device_type = DeviceType.CPU
    is_async = False

    @property
    def cpu_time(self) -> float:
        """The mean for one call."""
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        """The mean for one call."""
        return self.device_time_total / max(self.count, 1)

    @property
    def is_user_annotation(self) -> bool:
        return self.kind == "annotation"

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.key}: {self.count} in "
            f"{_table.duration(self.cpu_time_total)}>"
        )


@dataclass(eq=False, repr=False, slots=True)
class FunctionEvent(Figures):
    """One call of an operator or a backward node, or one named block."""

    id: int = 0
    thread: int = 0
    #: From the start of the recording; and likewise on the device's clock, if it was timed.
    time_range: Interval = Interval(0.0, 0.0)  # noqa: RUF009
    device_range: Interval | None = None
    device_index: int = 0
    cpu_parent: FunctionEvent | None = None
    cpu_children: list[FunctionEvent] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.key


class FunctionEventAvg(Figures):
    """The total of several events."""

    __slots__ = ()

    def add(self, other: Figures) -> Self:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.use_device = self.use_device or other.use_device
        return self


_Row = TypeVar("_Row", bound=Figures)


class EventList(list[_Row]):
    """Events in the order that they began, or their totals."""

    @property
    def self_cpu_time_total(self) -> float:
        return sum([row.self_cpu_time_total for row in self])

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList[FunctionEventAvg]:
        """A total for each name; or for each name with its shapes, callers or overload."""
        totals: dict[tuple[Any, ...], FunctionEventAvg] = {}
        for row in self:
            name = "ProfilerStep*" if row.key.startswith("ProfilerStep#") else row.key
            shapes = row.input_shapes if group_by_input_shapes else []
            stack = row.stack[:group_by_stack_n]
            overload = row.overload_name if group_by_overload_name else ""
            key = name, row.kind, str(shapes), overload, *stack
            if key not in totals:
                totals[key] = FunctionEventAvg(
                    name, row.kind, input_shapes=shapes, stack=stack, overload_name=overload
                )
            totals[key].add(row)
        return EventList(totals.values())

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg("Total")
        for row in self:
            total.add(row)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """The rows as text, greatest ``sort_by`` first. A negative ``row_limit`` shows them all."""
        rows: list[Figures] = list(self)
        if top_level_events_only:
            rows = [row for row in rows if getattr(row, "cpu_parent", None) is None]
        if sort_by is not None:
            figure = sort_by.replace("cuda", "device").replace("xpu", "device")
            if figure not in (choices := (*_SUMMED, "cpu_time", "device_time")):
                raise AttributeError(f"table: sort_by must be one of {choices}, got {sort_by!r}")
            rows.sort(key=lambda row: getattr(row, figure), reverse=True)
        widths = max_name_column_width, max_shapes_column_width, max_src_column_width
        text = _table.render(self, rows if row_limit < 0 else rows[:row_limit], widths, time_unit)
        return f"{header}\n{text}" if header and text else text

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self: EventList[FunctionEvent], path: str | os.PathLike[str]) -> None:
        """Write a timeline for Perfetto or Chrome. A name that ends in ``.gz`` is compressed."""
        _export.chrome_trace(self, path, {})
