"""The Profile layer of dispatch, which makes an event of each call.

Its key is in the thread's state only while a profile runs, so no other plan has a trace of it.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

from rushlight.accelerator._streams import Stream
from rushlight.dispatch.keys import PROFILE, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, redispatch, tensors_in
from rushlight.dispatch.profiling import Kind, profiling, span
from rushlight.profiler._events import FunctionEvent, Interval
from rushlight.profiler._flops import FORMULAS
from rushlight.tensors import streams
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.runtime import device_types, resolve
from rushlight.tensors.storage import UntypedStorage
from rushlight.tensors.tensor import Tensor

_PACKAGE = (str(Path(__file__).parents[1] / "_")[:-1], "<rushlight")  # how our file names begin


class Options(NamedTuple):
    times_devices: bool
    record_shapes: bool
    profile_memory: bool
    with_stack: bool
    with_flops: bool


class Recorder:
    """The events of one stretch of one thread."""

    def __init__(self, options: Options) -> None:
        self._options, self._thread = options, threading.get_native_id()
        self._origin = perf_counter()
        self._events: list[FunctionEvent] = []
        self._open: list[FunctionEvent] = []
        self._marks: list[tuple[FunctionEvent, streams.Event, streams.Event]] = []
        self._alive: dict[int, weakref.ref[UntypedStorage]] = {}

    def _now(self) -> float:
        return (perf_counter() - self._origin) * 1e6

    def _begin(self, name: str, kind: Kind) -> FunctionEvent:
        event = FunctionEvent(name, kind, 1, id=len(self._events), thread=self._thread)
        if self._open:
            event.cpu_parent = self._open[-1]
            event.cpu_parent.cpu_children.append(event)
        if self._options.with_stack:
            event.stack = _callers()
        self._events.append(event)
        self._open.append(event)
        event.time_range = Interval(self._now(), 0.0)
        return event

    def _end(self, event: FunctionEvent) -> None:
        """Any that began within it and are still open end too, so events always nest."""
        now = self._now()
        while event in self._open:
            last = self._open.pop()
            last.time_range = Interval(last.time_range.start, now)

    @contextmanager
    def span(self, name: str, kind: Kind) -> Iterator[None]:
        event = self._begin(name, kind)
        try:
            yield
        finally:
            self._end(event)

    def call(self, op: Operator, name: str, where: device | None, plan: Plan, args: Any) -> Any:
        options = self._options
        shapes = [*map(_shape, args)] if options.record_shapes else []
        queue = Stream._current(where)._queue if where and options.times_devices else None
        event = self._begin(name, "operator")
        event.input_shapes, event.overload_name = shapes, op.schema.overload
        try:
            if where is None or queue is None:
                result = plan(*args)
            else:
                event.use_device, event.device_index = where.type, where.index or 0
                before = queue.record(True)
                result = plan(*args)
                self._marks.append((event, before, queue.record(True)))
            if options.profile_memory:
                self._note_allocations(args, result)
        finally:
            self._end(event)
        if options.with_flops and name in FORMULAS and isinstance(result, Tensor):
            event.flops = FORMULAS[name](args, result)
        return result

    def _note_allocations(self, args: Sequence[Any], result: Any) -> None:
        """A result's storage is new unless an argument has it, or an inner call made it."""
        given = {id(tensor._storage) for tensor in tensors_in(args)}
        for tensor in tensors_in((result,)):
            storage, key = tensor._storage, id(tensor._storage)
            if isinstance(storage, UntypedStorage) and key not in given and key not in self._alive:
                self._follow(storage)

    def _follow(self, storage: UntypedStorage) -> None:
        key, where, nbytes = id(storage), storage.device, storage.nbytes()

        def freed(_: object) -> None:
            self._alive.pop(key, None)
            if threading.get_native_id() == self._thread:
                self._charge(where, -nbytes)

        if device_types[where.type].runtime.holds_data:
            self._alive[key] = weakref.ref(storage, freed)
            self._charge(where, nbytes)

    def _charge(self, where: device, nbytes: int) -> None:
        if not self._open:
            self._end(self._begin("[memory]", "operator"))
        event = (self._open or self._events)[-1]
        if where is CPU:
            event.self_cpu_memory_usage += nbytes
        else:
            event.self_device_memory_usage += nbytes
            event.use_device = where.type

    def finish(self) -> list[FunctionEvent]:
        """Wait for the devices, and work out each event's own and total figures."""
        self._alive.clear()
        if self._open:
            self._end(self._open[0])
        self._read_clocks()
        covered: set[FunctionEvent | None] = set()  # their FLOPs include those of their parts
        for event in self._events:
            if event.cpu_parent in covered:
                event.flops = 0
            if event.flops or event.cpu_parent in covered:
                covered.add(event)
        for event in reversed(self._events):
            _sum_up(event)
        return self._events

    def _read_clocks(self) -> None:
        """Each device's clock is set by the host's at the first call that it was given."""
        origins: dict[tuple[Any, int], tuple[float, streams.Event]] = {}
        for event, before, after in sorted(self._marks, key=lambda marked: marked[0].id):
            after.synchronize()
            clock = event.use_device, event.device_index
            offset, origin = origins.setdefault(clock, (event.time_range.start, before))
            start = offset + 1000 * origin.milliseconds_until(before)
            event.device_range = Interval(start, start + 1000 * before.milliseconds_until(after))


def _sum_up(event: FunctionEvent) -> None:
    event.cpu_time_total = event.self_cpu_time_total = event.time_range.elapsed_us()
    event.cpu_memory_usage = event.self_cpu_memory_usage
    event.device_memory_usage = event.self_device_memory_usage
    for child in event.cpu_children:
        event.self_cpu_time_total -= child.cpu_time_total
        event.device_time_total += child.device_time_total
        event.cpu_memory_usage += child.cpu_memory_usage
        event.device_memory_usage += child.device_memory_usage
        event.use_device = event.use_device or child.use_device
    if event.device_range is not None:
        # While the host plans a part of the call, the device has nothing of it to run.
        waits = sum([x.cpu_time_total for x in event.cpu_children if x.kind in ("planning", "jit")])
        own = event.device_range.elapsed_us() - event.device_time_total - waits
        event.self_device_time_total = max(own, 0.0)
        event.device_time_total += event.self_device_time_total


def _shape(value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return list(value._impl.shape)
    return [*map(_shape, tensors_in((value,)))]


def _callers() -> list[str]:
    """The frames outside rushlight, innermost first."""
    found = []
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE) and code.co_name != "__enter__":
            found.append(f"{code.co_filename}({frame.f_lineno}): {code.co_name}")
        frame = frame.f_back
    return found


def _device_to_time(op: Operator, args: tuple[Any, ...]) -> device | None:
    named = [resolve(value) for value in args if isinstance(value, device)]
    for each in () if op.is_view else [*named, *[x._impl.device for x in tensors_in(args)]]:
        if each is not CPU and device_types[each.type].runtime.holds_data:
            return each
    return None


@PROFILE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    name = f"{op.namespace}::{op.name}"
    with span("[planning]", "planning"):
        below, where = redispatch(op, keys, args), _device_to_time(op, args)

    def run(*args: Any) -> Any:
        recorder: Any = profiling.listener
        # A planner may call operators on symbols, and those compute nothing.
        if recorder is None or (recorder._open and recorder._open[-1].kind == "planning"):
            return below(*args)
        return recorder.call(op, name, where, below, args)

    return run


class record_function(ContextDecorator):
    """Make a block or a function an event of its own in any profile that is running."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function: name must be a string, got {type(name).__name__}")
        self.name, self.args = name, args
        self._spans: list[AbstractContextManager[object]] = []

    def _recreate_cm(self) -> Self:
        return type(self)(self.name, self.args)  # a decorated function may run in several threads

    def __enter__(self) -> Self:
        self._spans.append(span(self.name))
        self._spans[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._spans.pop().__exit__(None, None, None)
