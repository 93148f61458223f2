"""Streams and events as users see them, over those of a device's runtime."""

from __future__ import annotations

import threading
from typing import Any, ClassVar, Self

from rushlight.accelerator._choice import indexed, required
from rushlight.dispatch import deferral
from rushlight.tensors import devices, streams
from rushlight.tensors.runtime import device_types


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[devices.device, Stream] = {}
        self.left: list[tuple[Stream, int]] = []  # what each open ``with`` goes back to


_current = _Current()
_defaults: dict[devices.device, Stream] = {}


class Stream:
    """A queue of work on one device. Within ``with stream:``, this thread's operators go to it."""

    _type: ClassVar[str | None] = None
    _queue: streams.Stream

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device, self.priority = indexed(self._type, device), priority
        self._queue = device_types[self.device.type].runtime.stream(self.device_index, priority)

    @classmethod
    def _default(cls, device: devices.device) -> Stream:
        if device not in _defaults:
            made = object.__new__(cls)
            made.device, made.priority = device, 0
            made._queue = device_types[device.type].runtime.stream(made.device_index, None)
            _defaults.setdefault(device, made)
        return _defaults[device]

    @classmethod
    def _current(cls, device: devices.device) -> Stream:
        return _current.streams.get(device) or cls._default(device)

    def _activate(self) -> None:
        deferral.flush()
        device_types[self.device.type].runtime.set_current(self.device_index)
        self._queue.activate()
        _current.streams[self.device] = self

    @property
    def device_index(self) -> int:
        return self.device.index or 0

    @property
    def stream_id(self) -> int:
        """The number by which other libraries know it."""
        return self._queue.handle

    cuda_stream = stream_id

    def record_event(self, event: Event | None = None) -> Event:
        """Mark the present end of the queue, with that event or a new one."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold back later work until the event is complete."""
        if event._mark is not None:
            self._queue.wait(event._mark)

    def wait_stream(self, stream: Stream) -> None:
        """Hold back later work until all that is now in the other stream has run."""
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        """Whether all of its work has run."""
        return self.record_event().query()

    def synchronize(self) -> None:
        """Wait for all of its work."""
        self.record_event().synchronize()

    def __enter__(self) -> Self:
        before = self._current(self.device), device_types[self.device.type].runtime.current()
        self._activate()
        _current.left.append(before)
        return self

    def __exit__(self, *exception: object) -> None:
        stream, index = _current.left.pop()
        stream._activate()
        device_types[self.device.type].runtime.set_current(index)

    def __repr__(self) -> str:
        return f"<Stream device={self.device} stream_id={self.stream_id:#x}>"


class Event:
    """A mark in a stream, to wait for or to time. ``blocking`` is a hint."""

    _type: ClassVar[str | None] = None

    def __init__(
        self,
        device: Any = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: events cannot be shared between processes")
        self.device = None if device is None else indexed(self._type, device)
        self._timed, self._mark = enable_timing, None

    _mark: streams.Event | None

    def _stream(self, stream: Stream | None) -> Stream:
        return stream or Stream._current(self.device or indexed(self._type or required(), None))

    def record(self, stream: Stream | None = None) -> None:
        """Put the mark at the present end of a stream; by default, of the current one."""
        stream = self._stream(stream)
        deferral.flush()
        self.device, self._mark = stream.device, stream._queue.record(self._timed)

    def wait(self, stream: Stream | None = None) -> None:
        """Hold back a stream's later work until this is complete."""
        self._stream(stream).wait_event(self)

    def query(self) -> bool:
        """Whether all the work before the mark has run."""
        return self._mark is None or self._mark.query()

    def synchronize(self) -> None:
        """Wait for all the work before the mark."""
        if self._mark is not None:
            self._mark.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one."""
        if not (self._timed and end_event._timed):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True")
        if self._mark is None or end_event._mark is None:
            raise ValueError("elapsed_time: both events must have been recorded")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: both events must be complete; synchronize first")
        return self._mark.milliseconds_until(end_event._mark)
