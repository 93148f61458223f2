"""A profile as a file for other tools."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rushlight.profiler._events import FunctionEvent

_CATEGORIES = {"operator": "cpu_op", "backward": "cpu_op", "annotation": "user_annotation"}


def _slices(event: FunctionEvent) -> Iterator[dict[str, Any]]:
    details = {
        "Input Dims": event.input_shapes,
        "Call stack": ";".join(event.stack),
        "FLOPs": event.flops,
        "Bytes": event.cpu_memory_usage + event.device_memory_usage,
    }
    tracks = [
        (event.time_range, _CATEGORIES.get(event.kind, event.kind), event.thread),
        (event.device_range, "kernel", f"{event.use_device}:{event.device_index}"),
    ]
    for interval, category, track in tracks:
        if interval is not None:
            yield {
                "ph": "X",
                "name": event.name,
                "cat": category,
                "pid": os.getpid(),
                "tid": track,
                "ts": interval.start,
                "dur": interval.elapsed_us(),
                "args": {name: value for name, value in details.items() if value},
            }


def chrome_trace(
    events: Sequence[FunctionEvent], path: str | os.PathLike[str], metadata: dict[str, Any]
) -> None:
    trace = {**metadata, "traceEvents": [each for event in events for each in _slices(event)]}
    data = json.dumps(trace).encode()
    Path(path).write_bytes(gzip.compress(data) if Path(path).suffix == ".gz" else data)


def folded_stacks(
    events: Sequence[FunctionEvent], path: str | os.PathLike[str], metric: str
) -> None:
    figure = metric.replace("cuda", "device").replace("xpu", "device")
    if figure not in ("self_cpu_time_total", "self_device_time_total"):
        raise ValueError(
            "export_stacks: metric must be 'self_cpu_time_total' or 'self_cuda_time_total', "
            f"got {metric!r}"
        )
    with open(path, "w") as file:
        for event in events:
            if microseconds := int(getattr(event, figure)):
                frames = ["_".join(frame.split()) for frame in (*event.stack[::-1], event.name)]
                print(";".join(frames), microseconds, file=file)
