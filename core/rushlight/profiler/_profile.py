"""A profile as users drive it: starting, stepping through a schedule, and reading the results."""

from __future__ import annotations

import enum
import json
import os
import platform
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from rushlight.accelerator._choice import accelerator
from rushlight.dispatch.keys import PROFILE
from rushlight.dispatch.profiling import profiling
from rushlight.dispatch.state import local
from rushlight.profiler import _export
from rushlight.profiler._events import EventList, FunctionEvent, FunctionEventAvg
from rushlight.profiler._recorder import Options, Recorder, record_function
from rushlight.profiler._schedule import ProfilerAction

_KEY = frozenset({PROFILE})
_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


class ProfilerActivity(enum.Enum):
    """What to time. The host always is; any other member stands for every other device."""

    CPU = 0
    XPU = 1
    CUDA = 2
    PrivateUse1 = 5


def supported_activities() -> set[ProfilerActivity]:
    """``CPU``, and ``CUDA`` if there is an accelerator of any type."""
    return {ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if accelerator() else [])}


class _Running(threading.local):
    profile: profile | None = None


_running = _Running()


class profile:
    """Record the operators that this thread calls, within ``with`` or from ``start`` to ``stop``.

    With a ``schedule``, call ``step`` after each step of the program. ``on_trace_ready`` gets the
    profile whenever a recording ends, which replaces the last one unless ``acc_events`` is set.
    ``with_modules`` concerns TorchScript alone, as in PyTorch.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[Any], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        self.activities = set(ProfilerActivity if activities is None else activities)
        if not self.activities or not self.activities <= set(ProfilerActivity):
            raise ValueError(f"profile: expected one ProfilerActivity or more, got {activities}")
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num, self.current_action = 0, ProfilerAction.NONE
        times_devices = self.activities != {ProfilerActivity.CPU}
        self._options = Options(
            times_devices, record_shapes or with_flops, profile_memory, with_stack, with_flops
        )
        self._recorder: Recorder | None = None
        self._step: record_function | None = None
        self._events: EventList[FunctionEvent] | None = None
        self._metadata: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if _running.profile is not None:
            raise RuntimeError("profile: another is running in this thread; stop that one first")
        self._begin_step()
        _running.profile, local.state = self, local.state.including(_KEY)

    def stop(self) -> None:
        self._require_running("stop")
        _running.profile, local.state = None, local.state.without(_KEY)
        self._end_step(saves=True)

    def step(self) -> None:
        """Tell the schedule that the program's next step begins."""
        self._require_running("step")
        self.step_num += 1
        if self.schedule is not None:
            goes_on = self.schedule(self.step_num) in _RECORDING
            self._end_step(saves=self.current_action is not ProfilerAction.RECORD or not goes_on)
            self._begin_step()

    def _require_running(self, name: str) -> None:
        if _running.profile is not self:
            raise RuntimeError(f"{name}: this profile is not running in this thread")

    def _begin_step(self) -> None:
        action = self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD
        if not isinstance(action, ProfilerAction):
            raise TypeError(f"profile: schedule must return a ProfilerAction, got {action!r}")
        self.current_action = action
        if action in _RECORDING:
            profiling.listener = self._recorder = self._recorder or Recorder(self._options)
            if self.schedule is not None:
                self._step = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _end_step(self, saves: bool) -> None:
        if self._step is not None:
            self._step.__exit__()
        self._step = None
        if saves and self._recorder is not None:
            recorder, self._recorder, profiling.listener = self._recorder, None, None
            kept = self._events if self.acc_events and self._events else []
            self._events = EventList([*kept, *recorder.finish()])
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def events(self) -> EventList[FunctionEvent]:
        """The events of the last recording that ended, in the order that they began."""
        if self._events is None:
            raise RuntimeError(
                "profile: no recording has ended yet; read it after the with block or in "
                "on_trace_ready, and call step() often enough for the schedule"
            )
        return self._events

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList[FunctionEventAvg]:
        """A total for each name; or for each name with its shapes, callers or overload."""
        events = self.events()
        return events.key_averages(group_by_input_shape, group_by_stack_n, group_by_overload_name)

    def add_metadata(self, key: str, value: str) -> None:
        """Put a string at the top level of the exported trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Put a value, given as JSON, at the top level of the exported trace."""
        self._metadata[key] = json.loads(value)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline for Perfetto or Chrome. A name that ends in ``.gz`` is compressed."""
        _export.chrome_trace(self.events(), path, self._metadata)

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Write the folded stacks that flame graph tools read."""
        if not self._options.with_stack:
            raise RuntimeError("export_stacks: it needs a profile made with with_stack=True")
        _export.folded_stacks(self.events(), path, metric)


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An ``on_trace_ready`` that writes each recording as a new trace in a folder."""

    def write(finished: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{platform.node()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        finished.export_chrome_trace(Path(dir_name, name))

    return write
