"""A profile as a table of text. A column appears only if some row has a figure for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rushlight.profiler._events import Figures

_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0}
Columns = dict[str, Callable[["Figures"], str]]


def duration(microseconds: float, unit: str | None = None) -> str:
    unit = unit or next((u for u, size in _MICROSECONDS.items() if microseconds >= size), "us")
    return f"{microseconds / _MICROSECONDS[unit]:.3f}{unit}"


def _size(nbytes: int) -> str:
    for unit, size in ("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10):
        if abs(nbytes) >= size:
            return f"{nbytes / size:.2f} {unit}"
    return f"{nbytes} B"


def _cut(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else f"{text[: max(width - 3, 0)]}..."


def _columns(
    rows: Sequence[Figures], device: str, widths: tuple[int, int, int], unit: str | None
) -> Columns:
    def total(figure: str) -> float:
        return float(sum([abs(getattr(row, figure)) for row in rows]))

    def time(figure: str) -> Callable[[Figures], str]:
        return lambda row: duration(getattr(row, figure), unit)

    def share(figure: str, whole: str) -> Callable[[Figures], str]:
        divisor = total(whole) or 1
        return lambda row: f"{getattr(row, figure) / divisor:.2%}"

    def memory(label: str, figure: str) -> Columns:
        found: Columns = {
            f"{label} Mem": lambda row: _size(getattr(row, figure)),
            f"Self {label} Mem": lambda row: _size(getattr(row, f"self_{figure}")),
        }
        return found if total(f"self_{figure}") else {}

    columns: Columns = {"Name": lambda row: _cut(row.key, widths[0])}
    if any(row.overload_name and not hasattr(row, "id") for row in rows):
        columns["Overload Name"] = lambda row: row.overload_name
    columns["Self CPU %"] = share("self_cpu_time_total", "self_cpu_time_total")
    columns["Self CPU"] = time("self_cpu_time_total")
    columns["CPU total %"] = share("cpu_time_total", "self_cpu_time_total")
    columns["CPU total"], columns["CPU time avg"] = time("cpu_time_total"), time("cpu_time")
    if total("self_device_time_total"):
        columns[f"Self {device}"] = time("self_device_time_total")
        columns[f"Self {device} %"] = share("self_device_time_total", "self_device_time_total")
        columns[f"{device} total"] = time("device_time_total")
        columns[f"{device} time avg"] = time("device_time")
    columns |= memory("CPU", "cpu_memory_usage") | memory(device, "device_memory_usage")
    columns["# of Calls"] = lambda row: str(row.count)
    if any(row.input_shapes for row in rows):
        columns["Input Shapes"] = lambda row: _cut(str(row.input_shapes), widths[1])
    if counts := [row.flops for row in rows if row.flops]:
        power = min((len(str(min(counts))) - 1) // 3, 5)
        title = f"Total {['', *'KMGTP'][power]}FLOPs"
        columns[title] = lambda row: f"{row.flops / 1000**power:.3f}" if row.flops else "--"
    if any(row.stack for row in rows):
        columns["Source Location"] = lambda row: _cut(" < ".join(row.stack), widths[2])
    return columns


def render(
    rows: Sequence[Figures],
    shown: Sequence[Figures],
    widths: tuple[int, int, int],
    unit: str | None,
) -> str:
    """Those of the rows that are ``shown``, and the totals of them all."""
    if unit is not None and unit not in _MICROSECONDS:
        raise ValueError(f"table: time_unit must be one of {list(_MICROSECONDS)}, got {unit!r}")
    if not rows:
        return ""
    device = next((row.use_device.upper() for row in rows if row.use_device), "")
    columns = _columns(rows, device, widths, unit)
    cells = [list(columns), *[[cell(row) for cell in columns.values()] for row in shown]]
    sizes = [max(map(len, column)) for column in zip(*cells, strict=True)]
    titles, *body = ["  ".join(map(str.rjust, line, sizes)) for line in cells]
    rule = "  ".join(["-" * size for size in sizes])
    totals = {
        "Self CPU time total": [row.self_cpu_time_total for row in rows],
        f"Self {device} time total": [row.self_device_time_total for row in rows],
        "Of the CPU time, JIT": [row.self_cpu_time_total for row in rows if row.kind == "jit"],
        "Of the CPU time, planning": [r.self_cpu_time_total for r in rows if r.kind == "planning"],
    }
    footer = [f"{name}: {duration(sum(each), unit)}" for name, each in totals.items() if any(each)]
    return "\n".join([rule, titles, rule, *body, rule, *footer, ""])
