"""CUDA's streams and events, as the core sees them."""

from __future__ import annotations

from typing import Any

from rushlight import plugin
from rushlight_cuda_cupy import devices, driver, failures
from rushlight_cuda_cupy.memory import PooledBuffer


class Event(plugin.Event):
    def __init__(self, event: Any) -> None:
        self.event = event

    def query(self) -> bool:
        return driver.is_complete(self.event)

    def synchronize(self) -> None:
        driver.finish_event(self.event)
        failures.raise_any()

    def milliseconds_until(self, later: plugin.Event) -> float:
        if not isinstance(later, Event):
            raise ValueError("elapsed_time: the other event is not a CUDA device's")
        return driver.milliseconds_between(self.event, later.event)


class Stream(plugin.Stream):
    def __init__(self, index: int, priority: int | None) -> None:
        self._index, self._stream = index, devices.on(index, driver.new_stream)(priority)
        self.handle = driver.stream_handle(self._stream)

    def activate(self) -> None:
        devices.on(self._index, driver.use_stream)(self._stream)

    def record(self, timed: bool) -> Event:
        return Event(devices.on(self._index, driver.record_event)(self._stream, timed))

    def wait(self, event: plugin.Event) -> None:
        if isinstance(event, Event):
            devices.on(self._index, driver.wait_for_event)(self._stream, event.event)
        else:
            event.synchronize()

    def hold(self, buffer: object) -> None:
        if isinstance(buffer, PooledBuffer) and self._stream not in buffer.visitors:
            buffer.visitors += (self._stream,)
