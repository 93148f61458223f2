"""A device's queues of work, and marks in them. These defaults suit one that has no queue."""

from __future__ import annotations

import time


class Event:
    """A point in a stream. It is complete when all that was launched before it has run."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        """Whether it is complete."""
        return True

    def synchronize(self) -> None:
        """Wait until it is."""

    def milliseconds_until(self, later: Event) -> float:
        """The time between two complete events that were recorded as ``timed``."""
        return 1000 * (later._time - self._time)


class Stream:
    """Work on one device that runs in the order of its launch."""

    #: The number by which other libraries know it.
    handle = 0

    def activate(self) -> None:
        """Send here what this thread launches on this stream's device from now on."""

    def record(self, timed: bool) -> Event:
        """An event after all that has been launched so far."""
        return Event()

    def wait(self, event: Event) -> None:
        """Hold back what is launched from now on until the event is complete."""
        event.synchronize()

    def hold(self, buffer: object) -> None:
        """Once this buffer is freed, keep its memory from reuse until this stream has caught up."""
